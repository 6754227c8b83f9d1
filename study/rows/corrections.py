"""A file of `path,label` lines, applied after splitting so that no other photo changes its role."""

import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Ints, Mask
from lastlayer.cache.errors import InputError
from lastlayer.cache.tables import check_filled, read_table, read_text

from ..settings import unknown
from .home_splits import SPLIT_ROLES, Corrections
from .names import ClassIndex
from .photo_names import public_paths, with_source
from .split import Role, Split

LEFT_OUT = -1
_HOME_ROLES = (Role.TRAIN, Role.VALIDATION, Role.TEST)


def read_corrections(file: Path, rows: pd.DataFrame, class_labels: list[str]) -> dict[int, int]:
    """The new class of each row that `file` names, or LEFT_OUT."""
    if read_text(file).split() == ["path,label"]:  # the report's, once every correction is undone
        return {}
    table = read_table(file, "path")
    if "label" not in table:
        raise InputError(f"{file} needs the columns path and label")
    check_filled(table, "path", file)
    paths = table["path"]
    if "source" in table:
        paths = (table["source"] + "/" + paths).where(table["source"] != "", paths)
    photos, classes = _Photos(rows), ClassIndex(class_labels)
    found: dict[int, int] = {}
    for line, path, label in zip(table.index, paths, table["label"], strict=True):
        try:
            row, number = photos.find(path), _class_number(label, classes)
            if found.setdefault(row, number) != number:
                raise InputError(f"{path} is listed a second time, with another label")
        except InputError as error:
            raise InputError(f"{file}, line {line}: {error}") from error
    return found


def _readings(cell: str) -> list[str]:
    """Our CSV files put an apostrophe before text that a spreadsheet would run as a formula."""
    return [cell, cell.removeprefix("'").strip()]


def _class_number(label: str, classes: ClassIndex) -> int:
    if not label:
        return LEFT_OUT
    for reading in _readings(label):
        if (number := classes.find(reading)) is not None:
            return number
    raise InputError(
        f"{unknown('class', label, classes.names)}. To leave the photo out, give no label"
    )


class _Photos:
    """Finds a row by its path as the report or the cache gives it, with or without its source."""

    def __init__(self, rows: pd.DataFrame) -> None:
        self._rows = np.arange(len(rows))
        self._sources = rows["source"].astype(str)
        stored = rows["path"].astype(str)
        spellings = [public_paths(rows), with_source(rows), stored, self._sources + "/" + stored]
        if not spellings[0].is_unique:  # then the report gives sources
            spellings[:2] = spellings[1], spellings[0]
        self._indexes = [
            pd.Index(paths.str.strip().str.replace("\\", "/").str.normalize("NFC"))
            for paths in spellings
        ]

    def find(self, path: str) -> int:
        for reading in _readings(unicodedata.normalize("NFC", path)):
            for index in self._indexes:
                if reading not in index:
                    continue
                if len(rows := self._rows[index.get_loc(reading)].ravel()) > 1:
                    raise InputError(
                        f"{path} fits {len(rows)} photos. Put the source first, as in "
                        f"{self._sources.iat[rows[0]]}/{path}"
                    )
                return int(rows[0])
        raise InputError(
            f"the cache has no photo {path!r}. Give paths as the report does, such as "
            f"{self._indexes[0][0]!r}, and remove the lines of photos that are gone"
        )


def apply_corrections(
    split: Split, wanted: dict[int, int], at_home: Mask, splits: pd.Series
) -> tuple[Split, Corrections]:
    rows = np.array(sorted(wanted), np.intp)
    rows = rows[split.roles[rows] != Role.IGNORED]
    new_labels = np.array([wanted[row] for row in rows.tolist()], np.intp)
    changed = (new_labels != split.labels[rows]) | (new_labels == LEFT_OUT)
    rows, new_labels = rows[changed], new_labels[changed]
    before = Corrections(rows, split.labels[rows], split.roles[rows])
    labels, roles, places = split.labels.copy(), split.roles.copy(), split.positions.copy()
    labels[rows] = new_labels
    roles[rows[new_labels == LEFT_OUT]] = Role.IGNORED
    first_of_unit = _first_at_home(split)
    fitting = np.isin(split.groups, split.groups[split.roles <= Role.VALIDATION])
    # Photos that had no class, or a foreign one, join as they would have with this label.
    for row in rows[(before.labels < 0) & (new_labels >= 0)]:
        if not at_home[row]:
            roles[row] = Role.LEAKED if fitting[row] else Role.SHIFTED
        elif (mate := first_of_unit[split.groups[row]]) >= 0:
            roles[row], places[row] = split.roles[mate], split.positions[mate]
        else:
            roles[row] = _role_at_home(split, splits.iat[row])
    corrected = replace(split, labels=labels, roles=roles, positions=places)
    _check_enough_is_left(split, corrected)
    return corrected, before


def _check_enough_is_left(before: Split, after: Split) -> None:
    for role in _HOME_ROLES:
        if role in before.roles and role not in after.roles:
            raise InputError(f"the corrections leave out every {role.word} photo")
    home = np.isin(after.roles, _HOME_ROLES)
    units = pd.Series(after.groups[home]).groupby(after.labels[home]).nunique()
    if len(units) < 2 or (after.cross_validated and units.max() < 2):
        raise InputError(
            "the corrections leave too few photos: a study needs two classes, and several "
            "different photos of one"
        )


def _first_at_home(split: Split) -> Ints:
    """By unit, a row of it that has a home split, or -1."""
    rows = np.flatnonzero(np.isin(split.roles, _HOME_ROLES))[::-1]
    first = np.full(split.groups.max() + 1, -1)
    first[split.groups[rows]] = rows
    return first


def _role_at_home(split: Split, given: str) -> Role:
    """That of its split, unless the study has no such photos."""
    wanted = (SPLIT_ROLES.get(given, Role.TRAIN), *_HOME_ROLES)
    return next(role for role in wanted if role in split.roles)
