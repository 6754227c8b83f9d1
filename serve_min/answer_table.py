"""Answers as rows of a CSV file: what `predict --csv` and `serve --log` write, and drift reads."""

import contextlib
import csv
import hashlib
import random
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .drift import Drift, Readings, Reference, detect_drift
from .errors import OutputError, ServingError
from .model import Answer, Model
from .spreadsheets import defused

COLUMNS = (
    *("path", "decision", "label", "confidence", "prediction_set", "gate_score", "error"),
    *("model", "top_label", "top_probability"),
)
# The reference has at most 2,000 answers, so a larger sample would not sharpen the verdict.
_DRIFT_SAMPLE = 50_000

Row = Mapping[str, Any]


def row_of(path: str, answer: Answer | str) -> dict[str, Any]:
    """`answer` is text for an input that could not be read."""
    if isinstance(answer, str):
        return {"path": path, "error": answer}
    return {
        "path": path,
        "decision": answer["decision"],
        "label": answer["label"],
        "confidence": answer["confidence"],
        "prediction_set": " | ".join(answer["prediction_set"]),
        "gate_score": answer["gate"]["score"],
        "model": answer["model"],
        "top_label": answer["top"][0]["label"],
        "top_probability": answer["top"][0]["probability"],
    }


@contextlib.contextmanager
def appending(table: Path) -> Iterator[Callable[[Row], None]]:
    """Yields a function that adds a row. A new file gets the header."""
    with table.open("a", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS)
        if not file.tell():
            writer.writeheader()
        yield lambda row: writer.writerow({name: defused(cell) for name, cell in row.items()})


class AnswerLog:
    """A table that threads add to. It is opened for each row, so it can be moved away any time."""

    def __init__(self, table: Path) -> None:
        self._table, self._lock = table, threading.Lock()
        with appending(table), table.open("rb+") as file:
            if header := file.readline(1000).decode("utf-8-sig", "replace"):
                if tuple(next(csv.reader(header.splitlines())))[: len(COLUMNS)] != COLUMNS:
                    raise OutputError(f"{table} is not a log of answers; choose another name")
                file.seek(-1, 2)
                if file.read() != b"\n":
                    file.write(b"\r\n")

    def add(self, upload: bytes, name: str | None, answer: Answer) -> None:
        """The digest tells photos apart: many have no name, or are all called image.jpg."""
        path = f"sha256:{hashlib.sha256(upload).hexdigest()[:16]}" + (f"/{name}" if name else "")
        try:
            with self._lock, appending(self._table) as add_row:
                add_row(row_of(path, answer))
        except OSError as error:  # a full disk must not cost the client its answer
            print(f"cannot write {self._table}: {error.strerror}", file=sys.stderr)


def drift_of_rows(model: Model, rows: Iterable[Row]) -> tuple[Drift, list[str]]:
    """The verdict on the rows that this model answered, and the paths to label first."""
    if model.metadata.get("reference") is None:
        raise ServingError(
            "drift needs the answers that a model was measured on, and this one "
            + (
                "had too few labels to be measured: label more photos and export it again"
                if "reference" in model.metadata
                else "is from before exports held them: export it again"
            )
        )
    numbers = {cell: n for n, name in enumerate(model.classes) for cell in (name, defused(name))}
    sample: list[tuple[str, float, bool, float, int]] = []
    count, draw = 0, random.Random(0).randrange
    for row in rows:
        if not row.get("decision") or row.get("model") != model.id:
            continue
        try:
            score, confidence = float(row["gate_score"]), float(row["top_probability"])
            accepted, predicted = row["decision"] != "refuse", numbers[row["top_label"]]
        except (KeyError, TypeError, ValueError) as error:
            raise ServingError(
                f"drift needs gate_score, top_label and top_probability as `predict` wrote them, "
                f"and the row of {row['path']} lacks one"
            ) from error
        count += 1
        if (place := count - 1 if count <= _DRIFT_SAMPLE else draw(count)) < _DRIFT_SAMPLE:
            sample[place : place + 1] = [(row["path"], score, accepted, confidence, predicted)]
    if not sample:
        raise ServingError("none of the inputs has an answer of this model to compare")
    paths, *columns = zip(*sample, strict=True)
    reference = Reference.from_json(model.metadata["reference"])
    drift = detect_drift(reference, Readings(*map(np.array, columns)), model.classes)
    return replace(drift, n=count), [paths[row] for row in drift.label_first]
