"""A study's labels to and from a plain `path,label,chosen` table."""

import contextlib
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from lastlayer.cache.errors import InputError
from lastlayer.cache.label_history import Standing
from lastlayer.cache.label_store import Chosen, Kind, Record
from lastlayer.serve_min.outputs import writing_file
from lastlayer.serve_min.spreadsheets import defused
from lastlayer.study import Study
from lastlayer.study.rows.corrections import Line, names_a_new_class, read_lines
from lastlayer.study.rows.photo_finder import PhotoFinder
from lastlayer.study.rows.photo_names import unique_paths
from lastlayer.study.rows.split import Role
from lastlayer.study.rows.testimony import as_declared

from .photo_keys import PhotoKey
from .pile import Pile


def export_labels(study: Study, file: Path) -> int:
    """What people have said, as a corrections file that makes the same study. Counts the photos.

    A photo that was corrected or dropped has two lines: the label that measures, then the change.
    """
    paths, digests = unique_paths(study.cache.rows).to_numpy(), study.cache.rows["digest"]
    names = dict(zip(study.split.class_labels, study.split.classes, strict=True))
    measures, lines = ~study.split.has(Role.PICKED, Role.UNLABELLED, Role.IGNORED), []
    for row, one in sorted(study.notes.standings.items()):
        scored = one.blind_label if measures[row] else ""
        if scored and not (one.is_as_given and scored == one.looks[0] and not one.majority):
            lines.append((row, scored, Chosen.RANDOM))
        if one.is_dropped:
            lines.append((row, "", Chosen.UNPROMPTED))
        elif one.label not in ("", scored):
            # Without a reason, labels for a whole pile would count as random.
            lines.append(
                (row, one.label, Chosen.PICKED if study.notes.pile[row] else Chosen.UNPROMPTED)
            )
    cells = [(paths[row], names.get(label, label), chosen) for row, label, chosen in lines]
    key = PhotoKey({paths[row]: digests.iat[row] for row, _, _ in lines})
    with writing_file(file, "label --export") as draft:
        table = pd.DataFrame(cells, columns=["path", "label", "chosen"])
        table.map(defused).to_csv(draft, index=False)
        key.save(file)
    return len(key.digests)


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
    study, lines, index = pile.study(), read_lines(file), pile.class_index()
    rows, finder, key = study.cache.rows, LineFinder(study, file), PhotoKey.of(file)
    row_of = dict(zip(rows["digest"], range(len(rows)), strict=True))
    # Another backbone's imported rows have other digests, and are then found by their paths.
    if not study.cache.provenance.recipe.from_photos and not row_of.keys() & key.digests.values():
        key = PhotoKey()
    digests = [line.digest or key.digest(line.path) or finder.digest(line) for line in lines]
    found = [[row_of[digest]] if digest in row_of else [] for digest in digests]
    given = rows["label"].mask(study.notes.pile, "").tolist()
    standings = {rows["digest"].iat[row]: one for row, one in study.notes.standings.items()}
    saved = datetime.fromtimestamp(file.stat().st_mtime, UTC).isoformat()
    records = []
    for line, digest in zip(as_declared(lines, found, given, rows["source"]), digests, strict=True):
        record, standing = line.record(digest, index), standings.get(digest, Standing())
        if names_a_new_class(record, index) and study.notes.home_has_labels:
            line.check_new_class(record.label, index)
        if record.chosen == Chosen.AGAIN:  # only its file's time tells a third look from the second
            record = record._replace(time=saved)
        elif standing.is_blind:  # as in an export that was edited: a correction, whatever it says
            record = record._replace(chosen=Chosen.UNPROMPTED, saw_answer=True)
        records.append(record)
    return add_new(pile, records)


def add_new(pile: Pile, records: Iterable[Record]) -> int:
    """Store those that the store lacks, so that adding a file twice changes nothing."""
    index, stored, drawn = pile.class_index(), set(), set()

    def respelt(record: Record) -> Record:
        number = index.find(record.label) if record.kind == Kind.LABEL else None
        return record if number is None else record._replace(label=index.names[number])

    for one in map(respelt, pile.store.read()):
        # A line of a file has no time, and is known by what it says.
        stored |= {(one.digest, one.kind, one.label, time) for time in (one.time, "")}
        drawn |= {one.digest} if one.chosen == Chosen.RANDOM else set()
    new = [
        one
        for one in map(respelt, records)
        if one.kind != Kind.SKIP
        and (
            (one.digest, one.kind, one.label, one.time) not in stored
            or (one.chosen == Chosen.RANDOM and one.digest not in drawn)
        )
    ]
    return len(pile.store.add(new))
