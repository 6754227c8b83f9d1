"""A file of `path,label` lines that label, relabel or drop photos.

A label that was chosen by looking at the model's answer may teach the model, but must not measure
it. So only the lines marked `chosen = random` change what a photo is scored against.
"""

import functools
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.cache import Cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.records import photo_files
from lastlayer.cache.tables import check_filled, read_table, read_text

from ..settings import unknown
from .names import ClassIndex, as_displayed, key, placeholders
from .photo_names import public_paths, unique_paths, with_source

NO_CLASS = "(none of these)"
RANDOM, PICKED = "random", "picked"
COLUMNS = ["path", "label", "suggested", "chosen"]
_ONLY_A_HEADER = re.compile(r"\s*[^.\n]*path[^.\n]*\s*", re.IGNORECASE)
# How a path may be written: as the report gives it, or as the cache stores it.
_SPELLINGS: list[Callable[[pd.DataFrame], pd.Series]] = [
    *(unique_paths, with_source, public_paths),
    *(lambda rows: rows["path"], lambda rows: rows["source"] + "/" + rows["path"]),
]


@dataclass(frozen=True)
class Correction:
    """label: empty to drop the photo. chosen: RANDOM, PICKED or empty.

    checked: it is a `true_label`, which may name a class that the model lacks.
    """

    label: str
    chosen: str
    checked: bool
    place: str


def read_lines(file: Path) -> pd.DataFrame:
    """The cells as they are written, by line number. The `COLUMNS` come first."""
    if _ONLY_A_HEADER.fullmatch(read_text(file)):
        return pd.DataFrame(columns=COLUMNS, dtype=str)
    table = read_table(file, "path")
    if "true_label" not in table and "decision" in table:
        raise InputError(
            f"{file} holds a model's answers: write the checked classes in a column true_label"
        )
    if label_column(table) not in table:
        raise InputError(f"{file} needs the columns path and label")
    check_filled(table, "path", file)
    return table.reindex(columns=pd.Index(COLUMNS).union(table.columns, False), fill_value="")


def label_column(lines: pd.DataFrame) -> str:
    """In an audit's answers, `label` is the model's."""
    return "true_label" if "true_label" in lines else "label"


def read_corrections(file: Path, cache: Cache) -> dict[int, Correction]:
    """By row of the cache."""
    lines = read_lines(file)
    checked, labels = "true_label" in lines, lines[label_column(lines)]
    if checked:  # as audit does, take `?` or `#N/A` for a photo that is not checked yet
        labels = labels.mask(labels.isin(placeholders(set(labels))), "")
    lines = lines.assign(label=labels, chosen=lines["chosen"].str.casefold())
    was_offered = (lines["chosen"] != "") | checked
    lines = lines[(labels != "") | ~was_offered]  # offered and left empty is not dropped
    rows, found = PhotoFinder(cache).rows_of(lines, file), dict[int, Correction]()
    for line, path, label, chosen in lines[["path", "label", "chosen"]].itertuples():
        one = Correction(as_displayed(label), chosen, checked, f"{file}, line {line}")
        if chosen not in ("", RANDOM, PICKED):
            raise InputError(f"{one.place}: {unknown('value of chosen', chosen, [RANDOM, PICKED])}")
        if key(found.setdefault(rows[line], one).label) != key(one.label):
            raise InputError(f"{one.place}: {path} is listed a second time, with another label")
    return found


def named_classes(corrections: dict[int, Correction]) -> Counter[str]:
    """The classes that the corrections name, each as it is first spelt, and how often."""
    labels = [_readings(one.label)[-1] for one in corrections.values()]
    spelling = {key(label): label for label in reversed(labels)}
    return Counter(spelling[key(label)] for label in labels if key(label) not in ("", NO_CLASS))


def class_number(correction: Correction, classes: ClassIndex) -> int:
    """-1 for a photo that is dropped, or of none of the classes."""
    for reading in _readings(correction.label):
        if (number := classes.find(reading)) is not None:
            return number
    is_other_class = correction.checked and not classes.nearly(correction.label)
    if is_other_class or key(correction.label) in ("", NO_CLASS):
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

    def __init__(self, cache: Cache) -> None:
        self._cache, self._numbers = cache, np.arange(len(cache.rows))
        self._index = functools.cache(self._new_index)  # most files need only the first spelling

    def _new_index(self, spelling: Callable[[pd.DataFrame], pd.Series]) -> pd.Index:
        paths = spelling(self._cache.rows)
        return pd.Index(paths.str.strip().str.replace("\\", "/").str.normalize("NFC"))

    @functools.cached_property
    def _by_file(self) -> dict[str, int]:
        files = photo_files(self._cache.rows, self._cache.sources)
        return {os.path.realpath(file): row for row, file in enumerate(files)}

    def find(self, path: str, folder: Path = Path()) -> int:
        """folder: where a path to the photo's file may start, besides the working folder."""
        for reading in _readings(unicodedata.normalize("NFC", path)):
            for index in map(self._index, _SPELLINGS):
                if reading not in index:
                    continue
                if len(rows := self._numbers[index.get_loc(reading)].ravel()) > 1:
                    raise InputError(
                        f"{path} fits {len(rows)} photos. Put the source first, as in "
                        f"{self._cache.rows['source'].iat[rows[0]]}/{path}"
                    )
                return int(rows[0])
        for start in (folder, Path()):
            if (file := os.path.realpath(start / _readings(path)[-1])) in self._by_file:
                return self._by_file[file]
        raise InputError(
            f"the cache has no photo {path!r}. Give paths as the report does, such as "
            f"{self._index(unique_paths)[0]!r}, and remove the lines of photos that are gone"
        )

    def rows_of(self, lines: pd.DataFrame, file: Path) -> dict[Hashable, int]:
        """The row of each line that `read_lines` gave."""
        paths, rows = lines["path"], {}
        if "source" in lines:
            paths = (lines["source"] + "/" + paths).where(lines["source"] != "", paths)
        for line, path in paths.items():
            try:
                rows[line] = self.find(path, file.parent)
            except InputError as error:
                raise InputError(f"{file}, line {line}: {error}") from error
        return rows
