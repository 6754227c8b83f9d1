"""Answers as rows of a CSV file: what `predict --csv` and `serve --log` write, and drift reads."""

import csv
import hashlib
import random
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .drift import Drift, Readings, Reference, detect_drift
from .errors import ServingError
from .model import Answer

COLUMNS = (
    *("path", "decision", "label", "confidence", "prediction_set", "gate_score", "error"),
    *("model", "top_label", "top_probability", "digest", "time"),
)
_MAX_TITLE_LINES = 20
# The reference has at most 2,000 answers, so a larger sample would not sharpen the verdict.
_DRIFT_SAMPLE = 50_000

Row = Mapping[str, Any]


def digest_of(given: bytes | NDArray[Any]) -> str:
    """What tells a photo, or a row of features, from all others. A cache has the same digests."""
    content = given if isinstance(given, bytes) else given.astype("<f4").tobytes()
    return hashlib.sha256(content).hexdigest()


def row_of(path: str, digest: str, answer: Answer | str) -> dict[str, Any]:
    """`answer` is text for an input that could not be read."""
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    if isinstance(answer, str):
        return {"path": path, "error": answer, "time": now}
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
        "digest": digest,
        "time": now,
    }


@dataclass(frozen=True)
class Header:
    """names: in lower case, with `_` between words. line: the header's, counted from 1."""

    names: list[str]
    delimiter: str
    line: int


def read_header(lines: Iterable[str]) -> Header | None:
    """Read up to the header of a table of answers, which a spreadsheet may have saved since."""
    for number, line in enumerate(islice(lines, _MAX_TITLE_LINES), 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter), [])
            names = ["_".join(re.findall(r"[^\W_]+", cell.casefold())) for cell in cells]
            if "path" in names and "decision" in names:
                return Header(names, delimiter, number)
    return None


def drift_of_rows(metadata: Mapping[str, Any], rows: Iterable[Row]) -> tuple[Drift, list[str]]:
    """The verdict on one model's rows, and the paths to label first. metadata: its graph's."""
    if metadata.get("reference") is None:
        raise ServingError(
            "drift needs the answers that a model was measured on, and this one "
            + (
                "had too few labels to be measured: label more photos and export it again"
                if "reference" in metadata
                else "is from before exports held them: export it again"
            )
        )
    classes = metadata["classes"]
    numbers = {name: number for number, name in enumerate(classes)}
    sample: list[tuple[str, float, bool, float, int]] = []
    count, draw = 0, random.Random(0).randrange
    for row in rows:
        if not row.get("decision"):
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
    reference = Reference.from_json(metadata["reference"])
    drift = detect_drift(reference, Readings(*map(np.array, columns)), classes)
    return replace(drift, n=count), [paths[row] for row in drift.label_first]
