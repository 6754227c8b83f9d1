"""A user's file of `path,label` lines: corrections, checked answers or a filled-in sheet."""

import re
import sys
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from lastlayer.cache.errors import InputError
from lastlayer.cache.label_history import NO_CLASS
from lastlayer.cache.label_store import Chosen, Kind, Record
from lastlayer.cache.tables import check_filled, read_table, read_text

from ..settings import unknown
from .label_cells import read_label
from .names import ClassIndex, misspellings

_ONLY_A_HEADER = re.compile(r"\s*[^.\n]*path[^.\n]*\s*", re.IGNORECASE)
_DIGEST = re.compile(r"[0-9a-f]{64}")


class Line(NamedTuple):
    """cell: the label as it was typed. Empty, it drops the photo.

    is_check: it is the `true_label` of a model's answer, and may name a class that the model lacks.
    digest: of the photo, where the file gives it. place: the file and line, for messages.
    """

    path: str
    cell: str
    chosen: Chosen
    is_check: bool
    digest: str
    place: str

    def record(self, digest: str, classes: ClassIndex) -> Record:
        """A file's word is taken for it that a `random` or `again` label was given blind."""
        kind, label = read_label(self.cell, classes) if self.cell else (Kind.DROP, "")
        is_blind = self.chosen in (Chosen.RANDOM, Chosen.AGAIN)
        return Record(kind, digest, label, self.chosen, not is_blind, self.path)

    def check_new_class(self, label: str, classes: ClassIndex) -> None:
        """Where the classes are settled, only a checked answer may name another one."""
        counts = {label: 1} | dict.fromkeys(classes.names, sys.maxsize)
        if not self.is_check or classes.nearly(label) or label in misspellings(counts):
            raise InputError(
                f"{self.place}: {unknown('class', label, classes.names)}. For a photo of no class "
                f"write {NO_CLASS}, and ? to skip it"
            )


def names_a_new_class(record: Record, classes: ClassIndex) -> bool:
    return record.kind == Kind.LABEL and classes.find(record.label) is None


def read_label_table(file: Path) -> pd.DataFrame:
    """The cells as they are written, by line number."""
    if not (text := read_text(file)).strip():
        raise InputError(f"{file} is empty: it needs the columns path and label")
    if _ONLY_A_HEADER.fullmatch(text):
        return pd.DataFrame(columns=["path", "label"], dtype=str)
    table = read_table(file, "path")
    if "true_label" not in table and "decision" in table:
        raise InputError(
            f"{file} holds a model's answers: write the checked classes in a column true_label"
        )
    if "true_label" not in table and "label" not in table:
        raise InputError(f"{file} needs the columns path and label")
    check_filled(table, "path", file)
    return table


def read_lines(file: Path) -> list[Line]:
    """Those that say something. A row that was offered for labelling and left empty does not."""
    table = read_label_table(file)
    # Beside a true_label, `label` is the model's answer, except in a sheet of ours.
    is_sheet = "chosen" in table and "decision" not in table
    are_checks = "true_label" in table and not is_sheet
    columns = ["source", "path", "label", "true_label", "chosen", "digest"]
    cells = table.reindex(columns=columns, fill_value="")
    lines = []
    for number, source, path, label, true_label, why, digest in cells.itertuples():
        place, cell = f"{file}, line {number}", true_label if are_checks else true_label or label
        try:
            chosen = Chosen(why.casefold())
        except ValueError:
            known = [one.value for one in Chosen if one]
            raise InputError(f"{place}: {unknown('value of chosen', why, known)}") from None
        if cell or not (chosen or are_checks):
            path = f"{source}/{path}" if source else path
            digest = digest if _DIGEST.fullmatch(digest) else ""
            lines.append(Line(path, cell, chosen, are_checks, digest, place))
    return lines
