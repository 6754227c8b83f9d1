"""What people have said about a model's answers: in the label stores, and in `true_label` cells."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from lastlayer.cache.errors import InputError
from lastlayer.cache.label_store import Chosen, Kind, LabelStore, Record
from lastlayer.serve_min.answer_log import DIGITS_IN_PATH, NOT_KEPT
from lastlayer.study.rows.label_cells import read_label
from lastlayer.study.rows.names import ClassIndex, key

from .answer_files import AnswerFiles, as_written, file_digest, read_answers

_IDS_A_STORE = 10**9


class CheckStores(LabelStore):
    """The stores beside several files of answers, as one.

    A record goes beside the first file that lists its photo, and its id says which that is.
    """

    def __init__(self, answers: AnswerFiles) -> None:
        self._answers, self._stores = answers, list(map(LabelStore.beside, answers.files))
        super().__init__(self._stores[0].file)

    def add(self, records: Iterable[Record]) -> list[int]:
        """Each store takes all of its records or none."""
        by_store, ids = defaultdict[int, dict[int, Record]](dict), {}
        for place, record in enumerate(records):
            number, undoes = divmod(record.undoes, _IDS_A_STORE)
            if record.kind != Kind.UNDO:
                number = self._answers.first_file(record.digest)
            if number not in range(len(self._stores)):
                raise InputError("that label was given to other answers, so it cannot be undone")
            by_store[number][place] = record._replace(undoes=undoes)
        for number, own in by_store.items():
            for place, id_ in zip(own, self._stores[number].add(own.values()), strict=True):
                ids[place] = number * _IDS_A_STORE + id_
        return [ids[place] for place in sorted(ids)]

    def read(self) -> list[Record]:
        records = [
            record._replace(id=number * _IDS_A_STORE + record.id)
            for number, store in enumerate(self._stores)
            for record in store.read()
        ]
        return sorted(records, key=lambda record: record.time)


def checks_in_cells(answers: AnswerFiles, rows: pd.DataFrame, classes: ClassIndex) -> list[Record]:
    """The `true_label` of each photo among `rows` that has one. `?` or `#N/A` is no check."""
    first: dict[str, tuple[int, Record]] = {}
    filled = rows.loc[rows["true_label"] != "", ["true_label", "digest", "path", "file"]]
    readings = {cell: read_label(cell, classes) for cell in filled["true_label"].unique()}
    for number, cell, digest, path, file in filled.itertuples():
        kind, label = readings[cell]
        if kind == Kind.SKIP:
            continue
        path, origin = as_written(path), str(answers.files[file])
        record = Record(kind, digest, label, Chosen.PICKED, path=path, file=origin)
        earlier_number, earlier = first.setdefault(digest, (number, record))
        if key(earlier.label) != key(label):
            places = answers.places(rows.loc[[earlier_number, number]])
            raise InputError(f"{path} has two true labels: see {' and '.join(places)}")
    return [record for _, record in first.values()]


def with_photos(rows: pd.DataFrame) -> pd.DataFrame:
    """Without the uploads that a server did not keep, where it has kept others.

    Only the time of an upload decides that, so the rest can be audited by themselves.
    """
    not_kept = rows["path"].str.startswith(NOT_KEPT)
    if not not_kept.any():
        return rows
    others = rows.loc[~not_kept, ["digest", "path"]].itertuples(index=False)
    return rows[~not_kept] if any(d[:DIGITS_IN_PATH] in path for d, path in others) else rows


def in_order(rows: pd.DataFrame) -> pd.DataFrame:
    """Each photo once, in the order of checking: `drawing_order`, where the rows have digests."""
    return rows.loc[rows["draw"].drop_duplicates(keep="last").sort_values().index]


@dataclass(frozen=True)
class AnsweredPhoto:
    """digest: empty if the file of answers has none and the photo is not found.

    path: as the file of answers gives it. file: where the photo now is.
    decision, label: those of its latest answer. A refused photo's label is empty.
    records: what people said, oldest first. The RANDOM ones are a fair sample of all the answers.
    """

    digest: str
    path: str
    file: Path | None
    decision: str
    label: str
    records: list[Record]


def answered_photos(files: Sequence[Path], classes: Sequence[str]) -> list[AnsweredPhoto]:
    """Each distinct photo in files of answers. Labels are spelt as `classes` spells them."""
    answers, index = read_answers(files), ClassIndex(classes)
    rows, records = answers.rows, defaultdict[str, list[Record]](list)
    for record in (*checks_in_cells(answers, rows, index), *CheckStores(answers).read()):
        records[record.digest].append(record)

    # A photo that was checked for another reason is in the sample once the order has reached it.
    sample = set[str]()
    for _, own in rows.groupby(["file", "model"]):
        order = in_order(with_photos(own))["digest"]
        sample.update(order[order.isin(records.keys()).cummin()])

    latest = rows.sort_values("time", kind="stable", na_position="first")
    latest = latest.drop_duplicates("digest", keep="last").sort_index()
    shared_paths = set(latest["path"][latest["path"].duplicated()])
    columns, photos = ["digest", "has_digest", "path", "decision", "label"], []
    for number, digest, has_digest, path, decision, label in latest[columns].itertuples():
        file = answers.find_photo(digest)
        said = [one for one in records[digest] if not is_passed_over(one)]
        if digest in sample:
            said = [one._replace(chosen=Chosen.RANDOM) if one.chosen else one for one in said]
        if not (file or has_digest):  # only its whole path tells which photo it was
            places = [] if path in shared_paths else answers.candidates(number)[:2]
            file = next(filter(file_digest, places), None)
            digest = (file and file_digest(file)) or ""
            said = [one._replace(digest=digest) for one in said]
        label = read_label(label, index)[1]
        photos.append(AnsweredPhoto(digest, as_written(path), file, decision, label, said))
    return photos


def is_passed_over(record: Record) -> bool:
    """`review` reached this photo in the order, and could not or need not ask about it."""
    return record.kind == Kind.SKIP and record.chosen == Chosen.UNPROMPTED
