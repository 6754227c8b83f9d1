"""The `predict` command's output: words, JSON lines or a CSV file."""

import contextlib
import csv
import json
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from .batches import answer_files, find_inputs
from .errors import ServingError
from .model import Answer, Model
from .outputs import writing_file
from .spreadsheets import defused

_COLUMNS = ("path", "decision", "label", "confidence", "prediction_set", "gate_score", "error")


def predict(model: Model, paths: list[Path], as_json: bool, table: Path | None) -> int:
    """Answer every input that can be read; the exit code is 1 if any could not."""
    files, tally = find_inputs(model, paths), Counter[str]()
    with _writing_rows(table) if table else contextlib.nullcontext() as write_row:
        for name, answer in answer_files(model, files, progress=table is not None):
            fields = {"error": str(answer)} if isinstance(answer, ServingError) else answer
            tally[str(fields.get("decision", "unreadable"))] += 1
            if write_row:
                write_row({"path": name, **_cells(answer)})
            if as_json:
                print(json.dumps({**fields, "path": name}))
            elif not (table or isinstance(answer, ServingError)):
                print(f"{name}: {_in_words(answer)}")
    if table and not as_json:
        counts = ", ".join(f"{count:,} {decision}" for decision, count in sorted(tally.items()))
        print(f"Wrote {table}: {counts}")
    return int("unreadable" in tally)


@contextlib.contextmanager
def _writing_rows(table: Path) -> Iterator[Callable[[dict[str, object]], None]]:
    with (
        writing_file(table, "predict") as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.DictWriter(file, _COLUMNS)
        writer.writeheader()
        yield lambda row: writer.writerow({name: defused(cell) for name, cell in row.items()})


def _cells(answer: Answer | ServingError) -> dict[str, object]:
    if isinstance(answer, ServingError):
        return {"error": str(answer)}
    return {
        "decision": answer["decision"],
        "label": answer["label"],
        "confidence": answer["confidence"],
        "prediction_set": " | ".join(answer["prediction_set"]),
        "gate_score": answer["gate"]["score"],
    }


def _in_words(answer: Answer) -> str:
    if not answer["accepted"]:
        gate = answer["gate"]
        return f"refused (gate score {gate['score']:.3g}, above {gate['threshold']:.3g})"
    others = answer["prediction_set"][1:]
    confidence = min(answer["top"][0]["probability"], 0.999)  # never print a rounded 100%
    return (
        f"{answer['label']} {confidence:.1%}"
        + (f" (or {', '.join(others)})" if others else "")
        + (", for review" if answer["decision"] == "review" else "")
    )
