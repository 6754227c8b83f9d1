"""The `predict` and `drift` commands: answers to many files, in memory that does not grow."""

import contextlib
import csv
import json
import sys
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from .answer_table import COLUMNS, digest_of, drift_of_rows, row_of
from .copies import class_folders, save_copy
from .errors import ServingError
from .finding import counted_by_suffix, files_under, named_like_a_photo
from .formats import read_photo_bytes
from .model import BLOCK_ROWS, Answer, Decision, Model, reading_npy
from .outputs import writing_file
from .spreadsheets import defused
from .threads import in_parallel, usable_cpus

_PROGRESS_SECONDS = 5


class Outcome(NamedTuple):
    """answer: or the reason why the input has none. Then it has no digest either."""

    path: str
    digest: str
    answer: Answer | str


class Batch:
    """The answers to the files under `paths`, with a tally of their decisions.

    sort: where `predict --sort` puts its copies, which are not answered again.
    """

    def __init__(
        self, folder: Path, paths: list[Path], progress: bool, sort: Path | None = None
    ) -> None:
        # One photo on each core is faster than all cores on each photo.
        self.model, self._progress = Model(folder, threads=1), progress
        self._sorted = [sort.resolve() / decision for decision in get_args(Decision) if sort]
        self._files = [file for path in paths for file in self._inputs(path)]
        self.tally = Counter[str]()

    def _inputs(self, path: Path) -> list[Path]:
        if not path.is_dir():
            return [path]
        wanted = named_like_a_photo if self.model.spec else lambda file: file.suffix == ".npy"
        root, kind = path.resolve(), "photos" if self.model.spec else ".npy files"
        copies = [path / one.relative_to(root) for one in self._sorted if root in one.parents]
        files = list(files_under(path, written=frozenset(copies)))
        if others := counted_by_suffix(file for file in files if not wanted(file)):
            print(f"{path}: passed over files not named like {kind} ({others})", file=sys.stderr)
        if not (found := list(filter(wanted, files))):
            raise ServingError(f"{path} holds no {kind}")
        return found

    def __iter__(self) -> Iterator[Outcome]:
        if self.model.spec:
            cpus, unit = usable_cpus(), f"of {len(self._files):,} files"
            outcomes = in_parallel(lambda file: self._try(file, file), self._files, cpus, 4 * cpus)
        else:
            outcomes, unit = chain.from_iterable(map(self._rows, self._files)), "rows"
        last_report = time.monotonic()
        for name, digest, answer in outcomes:
            if isinstance(answer, str):
                print(f"{name}: {answer}", file=sys.stderr)
            self.tally["unreadable" if isinstance(answer, str) else answer["decision"]] += 1
            if self._progress and time.monotonic() - last_report >= _PROGRESS_SECONDS:
                last_report = time.monotonic()
                print(f"{self.tally.total():,} {unit}", file=sys.stderr)
            yield Outcome(name, digest, answer)

    def _try(self, name: str | Path, given: Path | np.ndarray) -> Outcome:
        try:
            content = read_photo_bytes(given) if isinstance(given, Path) else given
            answer = self.model.answer(content)
        except ServingError as error:
            return Outcome(str(name), "", str(error))
        return Outcome(str(name), digest_of(content), answer)

    def _rows(self, file: Path) -> Iterator[Outcome]:
        def mapped() -> np.ndarray:  # afresh for each block, or every page read would stay resident
            with reading_npy():
                features = np.lib.format.open_memmap(file, "r")
            return self.model.feature_rows(features)

        try:
            for start in range(0, len(mapped()), BLOCK_ROWS):
                block = mapped()[start : start + BLOCK_ROWS]
                names = [f"{file}[{start + row}]" for row in range(len(block))]
                try:
                    answers = self.model.answer_features(block)
                    yield from map(Outcome, names, map(digest_of, block), answers)
                except ServingError:  # one bad row must not cost the others
                    yield from map(self._try, names, block)
        except ServingError as error:
            yield Outcome(str(file), "", str(error))


def predict(arguments: Namespace) -> int:
    """Answer every input that can be read; the exit code is 1 if any could not."""
    table, as_json, sort = arguments.csv, arguments.json, arguments.sort
    written = " and ".join(str(output) for output in (table, sort) if output)
    batch = Batch(arguments.model, arguments.photos, progress=bool(written), sort=sort)
    if sort and not batch.model.spec:
        raise ServingError("this model takes features, so --sort has no photos to sort")
    folders = class_folders(batch.model.classes)
    with contextlib.ExitStack() as stack:
        if table:
            draft = stack.enter_context(writing_file(table, "predict"))
            file = draft.open("w", encoding="utf-8", errors="backslashreplace", newline="")
            writer = csv.DictWriter(stack.enter_context(file), COLUMNS)
            writer.writeheader()
        for name, digest, answer in batch:
            if table:
                row = row_of(name, digest, answer) | {"model": batch.model.id}
                writer.writerow({column: defused(cell) for column, cell in row.items()})
            if sort and not isinstance(answer, str):
                folder = sort / answer["decision"] / folders.get(answer["label"] or "", "")
                save_copy(Path(name).read_bytes(), folder / Path(name).name)
            if as_json:
                fields = {"error": answer} if isinstance(answer, str) else answer
                print(json.dumps({**fields, "path": name}))
            elif not (written or isinstance(answer, str)):
                print(f"{name}: {_in_words(answer)}")
    if written and not as_json:
        counts = (f"{count:,} {decision}" for decision, count in sorted(batch.tally.items()))
        print(f"Wrote {written}: {', '.join(counts)}")
    if batch.model.reviews_everything:
        print("This model gives no automatic answers: a person checks each.", file=sys.stderr)
    return int("unreadable" in batch.tally)


def _in_words(answer: Answer) -> str:
    if not answer["accepted"]:
        gate = answer["gate"]
        return f"refused (gate score {gate['score']:.3g}, above {gate['threshold']:.3g})"
    top, others = answer["top"], answer["prediction_set"][1:]
    confidence = min(top[0]["probability"], 0.999)  # never print a rounded 100%
    return (
        top[0]["label"]
        + (f" {confidence:.1%}" if len(top) > 1 else "")  # the only class always has 100%
        + (f" (or {', '.join(others)})" if others else "")
        + (", for review" if answer["decision"] == "review" else "")
    )


def drift(arguments: Namespace) -> int:
    """The exit code is 1 if any input could not be read, whatever the verdict."""
    batch = Batch(arguments.model, arguments.photos, progress=True)
    rows = (row_of(*outcome) for outcome in batch)
    verdict, label_first = drift_of_rows(batch.model.metadata, rows)
    if arguments.json:
        print(json.dumps(verdict.to_json() | {"label_first": label_first}))
    else:
        print(verdict.in_words())
        if verdict.drifted:
            print("Label these first, the least familiar and least sure:", *label_first, sep="\n  ")
    return int("unreadable" in batch.tally)
