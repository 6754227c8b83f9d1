"""A study's labels to and from a plain `path,label,chosen` table."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from lastlayer.cache.errors import InputError
from lastlayer.cache.label_store import Chosen, Kind, Record
from lastlayer.serve_min.outputs import writing_file
from lastlayer.serve_min.spreadsheets import defused
from lastlayer.study import Study
from lastlayer.study.rows.corrections import Line, names_a_new_class, read_lines
from lastlayer.study.rows.names import ClassIndex
from lastlayer.study.rows.photo_finder import PhotoFinder
from lastlayer.study.rows.photo_names import unique_paths
from lastlayer.study.rows.split import Role
from lastlayer.study.rows.testimony import as_declared

from .pile import Pile


def export_labels(study: Study, file: Path) -> int:
    """What people have said, as a corrections file that teaches the same. Returns its length."""
    paths, cells = unique_paths(study.cache.rows).to_numpy(), []
    is_picked, index = (
        study.split.has(Role.PICKED, Role.UNLABELLED),
        ClassIndex(study.split.class_labels),
    )
    for row, one in sorted(study.notes.standings.items()):
        number = index.find(one.label)
        label = one.label if number is None else index.names[number]
        if one.is_dropped:
            cells.append((paths[row], "", Chosen.UNPROMPTED))
        elif one.label:
            measures = one.label == one.blind_label and not is_picked[row]
            # An unlabelled photo's line needs a reason, or a complete file would count as random.
            otherwise = Chosen.PICKED if study.notes.pile[row] else Chosen.UNPROMPTED
            cells.append((paths[row], label, Chosen.RANDOM if measures else otherwise))
    with writing_file(file, "label --export") as draft:
        table = pd.DataFrame(cells, columns=["path", "label", "chosen"])
        table.map(defused).to_csv(draft, index=False)
    return len(cells)


class LineFinder:
    """Finds the photos of a file's lines in a study."""

    def __init__(self, study: Study, file: Path) -> None:
        self._finder, self._folder = PhotoFinder(study.cache), file.parent
        self._digests = study.cache.rows["digest"]

    def row(self, line: Line) -> int:
        try:
            return self._finder.find(line.path, self._folder)
        except InputError as error:
            raise InputError(f"{line.place}: {error}") from error

    def row_of_path(self, path: str) -> int | None:
        with contextlib.suppress(InputError):
            return self._finder.find(path, self._folder)
        return None

    def digest(self, line: Line) -> str:
        return str(self._digests.iat[self.row(line)])


def import_labels(pile: Pile, file: Path) -> int:
    """Copy a corrections file into the store. Returns how many of its lines were new."""
    study, lines, index = pile.study(), read_lines(file), ClassIndex(pile.classes())
    finder, rows = LineFinder(study, file), study.cache.rows
    found = [[finder.row(line)] for line in lines]
    given = rows["label"].mask(study.notes.pile, "").tolist()
    records = []
    for line, (row,) in zip(as_declared(lines, found, given, rows["source"]), found, strict=True):
        record = line.record(rows["digest"].iat[row], index)
        if names_a_new_class(record, index) and study.notes.home_has_labels:
            line.check_new_class(record.label, index)
        records.append(record)
    return add_new(pile, records)


def add_new(pile: Pile, records: Iterable[Record]) -> int:
    """Store those that the store lacks, so that adding a file twice changes nothing."""

    stored, drawn = set(), set()
    for one in pile.store.read():
        # A line of a file has no time, and is known by what it says.
        stored |= {(one.digest, one.kind, one.label, time) for time in (one.time, "")}
        drawn |= {one.digest} if one.chosen == Chosen.RANDOM else set()
    new = [
        one
        for one in records
        if one.kind != Kind.SKIP
        and (
            (one.digest, one.kind, one.label, one.time) not in stored
            or (one.chosen == Chosen.RANDOM and one.digest not in drawn)
        )
    ]
    return len(pile.store.add(new))
