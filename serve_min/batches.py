"""The `predict` and `drift` commands: answers to many files, in memory that does not grow."""

import contextlib
import json
import sys
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from .answer_table import appending, drift_of_rows, row_of
from .errors import ServingError
from .finding import files_under, named_like_a_photo
from .model import BLOCK_ROWS, Answer, Input, Model, reading_npy
from .outputs import writing_file
from .threads import in_parallel, usable_cpus

_PROGRESS_SECONDS = 5

# An input's name, and its answer or the reason why it has none.
Outcome = tuple[str, Answer | str]


class Batch:
    """The answers to the files under `paths`, with a tally of their decisions."""

    def __init__(self, folder: Path, paths: list[Path], progress: bool) -> None:
        # One photo on each core is faster than all cores on each photo.
        self.model, self._progress = Model(folder, threads=1), progress
        self._files = [file for path in paths for file in self._inputs(path)]
        self.tally = Counter[str]()

    def _inputs(self, path: Path) -> list[Path]:
        if not path.is_dir():
            return [path]
        wanted = named_like_a_photo if self.model.spec else lambda file: file.suffix == ".npy"
        if not (found := list(filter(wanted, files_under(path)))):
            raise ServingError(f"{path} holds no {'photos' if self.model.spec else '.npy files'}")
        return found

    def __iter__(self) -> Iterator[Outcome]:
        if self.model.spec:
            cpus, unit = usable_cpus(), f"of {len(self._files):,} files"
            outcomes = in_parallel(lambda file: self._try(file, file), self._files, cpus, 4 * cpus)
        else:
            outcomes, unit = chain.from_iterable(map(self._rows, self._files)), "rows"
        last_report = time.monotonic()
        for name, answer in outcomes:
            if isinstance(answer, str):
                print(f"{name}: {answer}", file=sys.stderr)
            self.tally["unreadable" if isinstance(answer, str) else answer["decision"]] += 1
            if self._progress and time.monotonic() - last_report >= _PROGRESS_SECONDS:
                last_report = time.monotonic()
                print(f"{self.tally.total():,} {unit}", file=sys.stderr)
            yield name, answer

    def _try(self, name: str | Path, given: Input) -> Outcome:
        try:
            return str(name), self.model.answer(given)
        except ServingError as error:
            return str(name), str(error)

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
                    yield from zip(names, self.model.answer_features(block), strict=True)
                except ServingError:  # one bad row must not cost the others
                    yield from map(self._try, names, block)
        except ServingError as error:
            yield str(file), str(error)


def predict(arguments: Namespace) -> int:
    """Answer every input that can be read; the exit code is 1 if any could not."""
    table, as_json = arguments.csv, arguments.json
    batch = Batch(arguments.model, arguments.photos, progress=table is not None)
    with contextlib.ExitStack() as stack:
        if table:
            draft = stack.enter_context(writing_file(table, "predict"))
            add_row = stack.enter_context(appending(draft))
        for name, answer in batch:
            if table:
                add_row(row_of(name, answer) | {"model": batch.model.id})
            if as_json:
                fields = {"error": answer} if isinstance(answer, str) else answer
                print(json.dumps({**fields, "path": name}))
            elif not (table or isinstance(answer, str)):
                print(f"{name}: {_in_words(answer)}")
    if table and not as_json:
        counts = (f"{count:,} {decision}" for decision, count in sorted(batch.tally.items()))
        print(f"Wrote {table}: {', '.join(counts)}")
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
    rows = (row_of(name, answer) for name, answer in batch)
    verdict, label_first = drift_of_rows(batch.model, rows)
    if arguments.json:
        print(json.dumps(verdict.to_json() | {"label_first": label_first}))
    else:
        print(verdict.in_words())
        if verdict.drifted:
            print("Label these first, the least familiar and least sure:", *label_first, sep="\n  ")
    return int("unreadable" in batch.tally)
