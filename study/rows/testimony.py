"""All that people have said about a cache's photos: its label store and its corrections file.

The file names photos by path, and a path may come to mean another photo. So the store notes which
photo each line meant when it was first read. That also dates the line among the store's records.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.analysis.core.arrays import Mask
from lastlayer.cache import Cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.label_history import Standing
from lastlayer.cache.label_store import Chosen, Kind, LabelStore, Record

from ..settings import Settings
from .corrections import Line, names_a_new_class, read_label_table, read_lines
from .names import ClassIndex, key, short_name
from .photo_finder import PhotoFinder

_LATEST = sys.maxsize  # the id of a line that the store has not seen yet
Notes = dict[tuple[str, str], Record]  # of one file's lines, by their path and label


class Testimony:
    def __init__(self, cache: Cache, settings: Settings) -> None:
        self._cache, self._finder, self._file = cache, PhotoFinder(cache), settings.corrections
        self._store = settings.labels and LabelStore(settings.labels)
        stored = self._store.read() if self._store else []
        self.records = [one for one in stored if one.digest and one.kind != Kind.LINE]
        self.lines = read_lines(self._file) if self._file else []
        self._renames = [one for one in stored if one.kind == Kind.RENAME]
        notes: dict[str, Notes] = defaultdict(dict)
        for one in stored:
            if one.kind == Kind.LINE:
                notes[one.file][one.path, one.label] = one
        self._file_name = self._name_in_store(notes, settings.labels)
        self._noted = notes[self._file_name]
        self._edited = self._edited_lines()
        targets = set(map(_class_key, settings.aliases.values()))
        self._aliases = {  # an alias follows its class through renames
            _class_key(name): self._after_renames(target, since=0)
            for name, target in settings.aliases.items()
            if _class_key(name) not in targets
        }

    def _name_in_store(self, notes: dict[str, Notes], store: Path | None) -> str:
        """A file that was renamed or moved keeps its first name, and so its lines their photos."""
        name = relative_path(self._file, store)
        if store and name not in notes:
            lines = {(one.path, one.cell) for one in self.lines}
            for former, noted in notes.items():
                has_most_lines = 2 * len(lines & noted.keys()) > len(noted)
                if has_most_lines and not (store.parent / former).exists():
                    return former
        return name

    def _edited_lines(self) -> list[Line]:
        """Random lines whose label was since changed or emptied. That label still measures."""
        current = {(line.path, line.cell) for line in self.lines}
        gone = [note for line, note in self._noted.items() if line not in current]
        if not (self._file and (drawn := [note for note in gone if note.chosen == Chosen.RANDOM])):
            return []
        listed = set(read_label_table(self._file)["path"])
        return [
            Line(note.path, note.label, note.chosen, False, note.digest, str(self._file))
            for note in drawn
            if note.path in listed
        ]

    @property
    def names(self) -> set[str]:
        """Every label that it mentions."""
        labels = {one.label for one in (*self.records, *self._renames)}
        return labels | {line.cell for line in self.lines}

    @property
    def former_names(self) -> dict[str, str]:
        """For each name that a rename or an alias has replaced, the current one."""
        names = [*self._aliases, *(rename.former_label for rename in self._renames)]
        return {name: self.current_name(name) for name in names}

    def current_name(self, label: str, since: int = 0) -> str:
        """A label after the study file's aliases, and the renames that follow record `since`."""
        label = self._aliases.get(_class_key(label), self._after_renames(label, since))
        return self._aliases.get(_class_key(label), label)

    def _after_renames(self, label: str, since: int) -> str:
        for rename in self._renames:
            if rename.id > since and _class_key(rename.former_label) == _class_key(label):
                label = rename.label
        return label

    def note_new_lines(self) -> None:
        """Tie the file's new lines to their photos, and forget the lines that it has lost."""
        current = {(line.path, line.cell): line for line in (*self._edited, *self.lines)}
        notes = [
            Record(
                Kind.LINE, self._digest_of(line), cell, line.chosen, path=path, file=self._file_name
            )
            for (path, cell), line in current.items()
            if (path, cell) not in self._noted
        ]
        lost = [note for line, note in self._noted.items() if line not in current]
        if self._store:
            self._store.add([*notes, *(Record(Kind.UNDO, undoes=note.id) for note in lost)])

    def rows_of(self, digest: str) -> list[int]:
        return self._rows_by_digest.get(digest, [])

    @cached_property
    def _rows_by_digest(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, digest in enumerate(self._cache.rows["digest"].tolist()):
            rows[digest].append(row)
        return rows

    @cached_property
    def _digests(self) -> list[str]:
        return list(self._cache.rows["digest"].tolist())

    def _digest_of(self, line: Line) -> str:
        """Of the photo that a line meant when it was first read."""
        if note := self._noted.get((line.path, line.cell)):
            return note.digest
        if line.digest:
            return line.digest
        try:
            return self._digests[self._find(line)]
        except InputError as error:
            # A line whose label was edited after its photo moved still means that photo.
            for note in self._noted.values():
                if note.path == line.path:
                    return note.digest
            raise InputError(f"{line.place}: {error}") from error

    def _find(self, line: Line) -> int:
        return self._finder.find(line.path, self._file.parent if self._file else Path())

    def _rows_of_line(self, line: Line) -> list[int]:
        """Of identical files, a line means only the one at its path: it may drop a duplicate."""
        if len(rows := self.rows_of(self._digest_of(line))) < 2:
            return rows
        try:
            return [row] if (row := self._find(line)) in rows else rows
        except InputError:
            return rows

    def absent_photos(self) -> int:
        """How many photos have a label, and are not in the cache."""
        said = {one.digest for one in self.records if one.kind == Kind.LABEL}
        said |= {self._digest_of(line) for line in self.lines if line.cell}
        return sum(not self.rows_of(digest) for digest in said)

    def standings(
        self, given: Sequence[str], classes: Sequence[str], takes_new_classes: bool
    ) -> dict[int, Standing]:
        """By row, for the photos that anything was said about. Each class has one spelling.

        given: the label that each row came with. classes: those that are known without testimony.
        takes_new_classes: from the corrections file. The store's were confirmed by a person.
        """
        spelling = _Spelling(classes)
        heard = [(one, self.rows_of(one.digest)) for one in self.records]
        heard = [(self._renamed(one, spelling), rows) for one, rows in heard if rows]
        heard += self._heard_from_lines(given, spelling, takes_new_classes)
        standings: dict[int, Standing] = {}
        for record, rows in sorted(heard, key=lambda pair: pair[0].id):
            for row in rows:
                if row not in standings:
                    standings[row] = Standing.given(spelling.of_given(given[row]))
                standing = standings[row]
                # Whatever a file says of itself, changing an earlier blind label is a correction.
                is_edit = record.file and standing.is_blind and not standing.is_as_given
                if is_edit and record.chosen == Chosen.RANDOM:
                    standing.hear(record._replace(saw_answer=True))
                else:
                    standing.hear(record)
        return standings

    def _renamed(self, record: Record, spelling: "_Spelling") -> Record:
        if record.kind != Kind.LABEL:
            return record
        if not (label := spelling.of(self.current_name(record.label, record.id))):
            return record._replace(kind=Kind.SKIP)  # an alias took the label away
        return record if label == record.label else record._replace(label=label)

    def _heard_from_lines(
        self, given: Sequence[str], spelling: "_Spelling", takes_new_classes: bool
    ) -> Iterator[tuple[Record, list[int]]]:
        edited = set(self._edited)
        known, first = ClassIndex(spelling.classes), dict[tuple[int, bool], Record]()
        lines = [*self._edited, *self.lines]
        rows_of_lines = [self._rows_of_line(line) for line in lines]
        lines = as_declared(lines, rows_of_lines, given, self._cache.rows["source"])
        for line, rows in zip(lines, rows_of_lines, strict=True):
            if not rows:
                continue
            note = self._noted.get((line.path, line.cell))
            record = line.record(self._digests[rows[0]], known)._replace(file=line.place)
            record = self._renamed(record._replace(id=note.id if note else _LATEST), spelling)
            if names_a_new_class(record, known) and not takes_new_classes:
                line.check_new_class(record.label, known)
                record = record._replace(kind=Kind.NO_CLASS, label="")
            if record.kind != Kind.SKIP and record.chosen != Chosen.AGAIN and line not in edited:
                # A photo may have a line that measures, and after it a correction.
                earlier = first.setdefault((rows[0], record.chosen == Chosen.RANDOM), record)
                if (earlier.kind, earlier.label) != (record.kind, record.label):
                    raise InputError(
                        f"{line.place}: {line.path} is listed a second time, with another label"
                    )
            yield record, rows


def as_declared(
    lines: Sequence[Line],
    rows_of_lines: Sequence[list[int]],
    given: Sequence[str],
    sources: pd.Series,
) -> list[Line]:
    """Mark as RANDOM the first labels that nobody chose by looking at the model's mistakes.

    Those are checked answers, and the labels of a source whose every unlabelled photo got one.
    """
    if not lines:
        return []
    waiting: Mask = np.asarray(given) == ""
    for line, rows in zip(lines, rows_of_lines, strict=True):
        waiting[rows] &= not line.cell
    is_complete = ~sources.isin(sources[waiting].unique()).to_numpy()
    declared = []
    for line, rows in zip(lines, rows_of_lines, strict=True):
        is_first_label = bool(rows and line.cell and not line.chosen) and not given[rows[0]]
        is_unchosen = is_first_label and (line.is_check or is_complete[rows[0]])
        declared.append(line._replace(chosen=Chosen.RANDOM) if is_unchosen else line)
    return declared


class _Spelling:
    """Spells each class as the study does, or else as it was first seen."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._index, self._known, self._new = ClassIndex(classes), classes, dict[str, str]()
        self._found = {"": ""}

    @property
    def classes(self) -> list[str]:
        return [*self._known, *self._new.values()]

    def of(self, label: str) -> str:
        if label not in self._found:
            self._found[label] = self._as_known(label) or self._new.setdefault(key(label), label)
        return self._found[label]

    def of_given(self, label: str) -> str:
        """A label that came with a photo does not make a class: it may name an outside kind."""
        return self._as_known(label) or self._new.get(key(label), label)

    def _as_known(self, label: str) -> str:
        number = self._index.find(label)
        return "" if number is None else self._known[number]


def _class_key(label: str) -> str:
    return key(short_name(label))


def relative_path(file: Path | None, beside: Path | None) -> str:
    """From the folder of `beside`, so that the two can be moved together."""
    if not (file and beside):
        return ""
    try:
        return Path(os.path.relpath(file, beside.parent)).as_posix()
    except ValueError:  # on Windows, another drive
        return file.resolve().as_posix()
