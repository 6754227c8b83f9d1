"""A file of `path,label` lines that label, relabel or drop photos.

A label that was chosen by looking at the model's answer may teach the model, but must not measure
it. So only the lines marked `chosen = random` change what a photo is scored against.
"""

import os
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.cache import Cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.records import photo_files
from lastlayer.cache.tables import check_filled, read_table, read_text

from ..settings import unknown
from .names import ClassIndex, as_displayed, key, placeholders
from .photo_names import public_paths, with_source

NO_CLASS = "(none of these)"
RANDOM, PICKED = "random", "picked"


@dataclass(frozen=True)
class Correction:
    """label: empty to drop the photo. chosen: RANDOM, PICKED or empty.

    checked: it is a `true_label`, which may name a class that the model lacks.
    """

    label: str
    chosen: str
    checked: bool
    place: str


def read_corrections(file: Path, cache: Cache) -> dict[int, Correction]:
    """By row of the cache."""
    if len(read_text(file).split()) == 1 and "path" in read_text(file):  # only the header is left
        return {}
    table = read_table(file, "path")
    checked = "true_label" in table
    if not checked and "decision" in table:
        raise InputError(
            f"{file} holds a model's answers: write the checked classes in a column true_label"
        )
    if not checked and "label" not in table:
        raise InputError(f"{file} needs the columns path and label")
    check_filled(table, "path", file)
    paths, labels = table["path"], table["true_label" if checked else "label"]
    if checked:  # as audit does, take `?` or `#N/A` for a photo that is not checked yet
        labels = labels.mask(labels.isin(placeholders(set(labels))), "")
    if "source" in table:
        paths = (table["source"] + "/" + paths).where(table["source"] != "", paths)
    chosen = table["chosen"].str.casefold() if "chosen" in table else [""] * len(table)
    photos, found = PhotoFinder(cache, file), dict[int, Correction]()
    for line, path, label, how in zip(table.index, paths, labels, chosen, strict=True):
        if not label and (checked or how):  # it was offered for labelling, and left empty
            continue
        one = Correction(as_displayed(label), how, checked, f"{file}, line {line}")
        try:
            if how not in ("", RANDOM, PICKED):
                raise unknown("value of chosen", how, [RANDOM, PICKED])
            if key(found.setdefault(photos.find(path), one).label) != key(one.label):
                raise InputError(f"{path} is listed a second time, with another label")
        except InputError as error:
            raise InputError(f"{one.place}: {error}") from error
    return found


def named_classes(corrections: dict[int, Correction]) -> list[str]:
    """The classes that the corrections name, each as it is first spelt."""
    labels = [_readings(one.label)[-1] for one in reversed(corrections.values())]
    return [*{key(label): label for label in labels if label and key(label) != NO_CLASS}.values()]


def class_number(correction: Correction, classes: ClassIndex) -> int:
    """-1 for a photo that is dropped, or of none of the classes."""
    for reading in _readings(correction.label):
        if (number := classes.find(reading)) is not None:
            return number
    if correction.checked and not classes.nearly(correction.label):
        return -1
    if key(correction.label) in ("", NO_CLASS):
        return -1
    raise InputError(
        f"{correction.place}: {unknown('class', correction.label, classes.names)}. For a photo of "
        f"no class write {NO_CLASS}, and to leave it out give no label"
    )


def _readings(cell: str) -> list[str]:
    """Our CSV files put an apostrophe before text that a spreadsheet would run as a formula."""
    return [cell, cell.removeprefix("'").strip()]


class PhotoFinder:
    """Finds a row by its path as the report, the cache or `predict` gives it."""

    def __init__(self, cache: Cache, file: Path) -> None:
        rows, self._cache, self._folder = cache.rows, cache, file.parent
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

    @cached_property
    def _by_file(self) -> dict[str, int]:
        files = photo_files(self._cache.rows, self._cache.sources)
        return {os.path.realpath(file): row for row, file in enumerate(files)}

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
        for folder in (self._folder, Path()):
            if (
                row := self._by_file.get(os.path.realpath(folder / _readings(path)[-1]))
            ) is not None:
                return row
        raise InputError(
            f"the cache has no photo {path!r}. Give paths as the report does, such as "
            f"{self._indexes[0][0]!r}, and remove the lines of photos that are gone"
        )
