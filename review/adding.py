"""Make a model's answers, and what people said about them, part of the next version."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lastlayer.analysis.core.arrays import Mask
from lastlayer.analysis.statistics.intervals import Estimate, rate
from lastlayer.analysis.statistics.significance import PairedTest, paired_tests
from lastlayer.cache import Cache
from lastlayer.cache.label_store import Chosen, LabelStore, Record
from lastlayer.cache.records import ADDED
from lastlayer.extract.options import Say
from lastlayer.study.results.words import counted
from lastlayer.study.rows.corrections import Line, names_a_new_class
from lastlayer.study.rows.names import ClassIndex
from lastlayer.study.rows.split import Role
from lastlayer.study.rows.study import named_cache

from .answer_files import file_digest
from .checks import AnsweredPhoto, answered_photos
from .label_tables import LineFinder, add_new
from .pile import Pile

_MEASURED = Role.TRAIN, Role.VALIDATION, Role.TEST, Role.SHIFTED


@dataclass(frozen=True)
class Performance:
    """wrong: among the automatic answers."""

    accuracy: Estimate | None
    automatic: Estimate | None
    wrong: Estimate | None


@dataclass(frozen=True)
class Versions:
    """The answers as they were given, and the next version's held out, on the same photos."""

    last: Performance
    next: Performance
    test: PairedTest


def add_answers(pile: Pile, file: Path, say: Say) -> Versions | None:
    """Extract the photos that the cache lacks, and store their labels. None if none can measure."""
    photos = answered_photos([file], pile.classes())
    photos += _checked_earlier(file, {photo.digest for photo in photos})
    _check_spelling(photos, pile.class_index(), file)
    _extract_new(pile, photos, file, say)
    study = pile.study()
    row_of = dict(zip(study.cache.rows["digest"], study.split.all_rows.tolist(), strict=True))
    finder, by_row = LineFinder(study, file), {}
    for photo in photos:
        # An imported row has no file, and an older CSV no digest: then only the path is left.
        row = row_of.get(photo.digest) if photo.digest else finder.row_of_path(photo.path)
        if row is not None:
            by_row[row] = photo
    digests, has_label = study.cache.rows["digest"], study.split.has(*_MEASURED)
    records = [
        _for_the_study(record, digests.iat[row], bool(has_label[row]))
        for row, photo in by_row.items()
        for record in photo.records
    ]
    # The labels of photos that were not found wait in the store until those are extracted.
    lost = [photo for photo in photos if photo.digest and photo.digest not in row_of]
    records += [_for_the_study(one, photo.digest, False) for photo in lost for one in photo.records]
    say(f"Took {counted(add_new(pile, records), 'new label')} from {file} into {pile.store.file}.")
    if missing := len(photos) - len(by_row):
        say(f"Cannot find {missing:,} of its photos. Run this where `predict` ran.")
    return _compare(
        pile, {row: photo for row, photo in by_row.items() if photo.records and photo.decision}
    )


def _checked_earlier(file: Path, listed: set[str]) -> list[AnsweredPhoto]:
    """Photos that only the file's store knows, since a later `predict` wrote over the file."""
    records = defaultdict(list)
    for record in LabelStore.beside(file).read():
        if record.digest and record.digest not in listed:
            records[record.digest].append(record)
    photos = []
    for digest, said in records.items():
        places = Path(said[-1].path), file.parent / said[-1].path
        found = next((place for place in places if file_digest(place) == digest), None)
        photos.append(AnsweredPhoto(digest, said[-1].path, found, "", "", said))
    return photos


def _check_spelling(photos: list[AnsweredPhoto], classes: ClassIndex, file: Path) -> None:
    """Nobody confirmed a new class in a cell, as the page asks people to."""
    for record in (one for photo in photos for one in photo.records):
        if record.file and names_a_new_class(record, classes):
            line = Line(
                record.path, record.label, record.chosen, True, "", f"{file}, {record.path}"
            )
            line.check_new_class(record.label, classes)


def _extract_new(pile: Pile, photos: list[AnsweredPhoto], file: Path, say: Say) -> None:
    study = pile.study()
    known = set(study.cache.rows["digest"])
    new = [photo.file for photo in photos if photo.file and photo.digest not in known]
    if new and study.cache.provenance.recipe.from_photos:
        from lastlayer.extract.adding import add_photos  # it needs an extra

        name = _source_name(study.cache, file)
        say(f"Extracting {counted(len(new), 'new photo')} as the source {name}.")
        pile.close()
        add_photos(named_cache(pile.study_file, study.settings), new, name, say)


def _source_name(cache: Cache, file: Path) -> str:
    listed = {source.name for source in cache.sources if source.layout != ADDED}
    return file.name if file.stem in listed else file.stem


def _for_the_study(record: Record, digest: str, has_label: bool) -> Record:
    """A file's own checks are taken at their word. No check replaces a label that measures."""
    chosen = Chosen.RANDOM if record.file else record.chosen
    chosen = Chosen.UNPROMPTED if has_label else chosen
    return record._replace(digest=digest, chosen=chosen, file="")


def _compare(pile: Pile, by_row: dict[int, AnsweredPhoto]) -> Versions | None:
    now = pile.snapshot()
    split = now.study.split
    measured = split.has(*_MEASURED) & now.study.notes.pile
    rows = np.array([row for row in by_row if measured[row]], int)
    if now.fitted is None or not len(rows):
        return None
    index, groups = ClassIndex(split.class_labels, now.study.notes.former_names), split.groups[rows]
    given = [by_row[row] for row in rows]
    was_right = np.array([index.find(photo.label) for photo in given]) == split.labels[rows]
    was_automatic = np.array([photo.decision == "answer" for photo in given])
    # A refused photo has no label in a file of answers, so it counts as wrong for both.
    is_right = (now.predicted[rows] == split.labels[rows]) & now.accepted[rows]

    def performance(right: Mask, automatic: Mask) -> Performance:
        wrong = rate(~right[automatic], groups[automatic])
        return Performance(rate(right, groups), rate(automatic, groups), wrong)

    return Versions(
        performance(was_right, was_automatic),
        performance(is_right, now.automatic[rows]),
        paired_tests([(is_right, was_right, groups)])[0],
    )
