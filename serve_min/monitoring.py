"""The `drift` command."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from .batches import answer_files, find_inputs
from .drift import Readings, Reference, detect_drift
from .errors import ServingError
from .model import Model


def check_drift(model: Model, paths: list[Path], as_json: bool) -> int:
    """The exit code is 1 if any input could not be read, whatever the verdict."""
    if (stored := model.metadata.get("reference")) is None:
        raise ServingError(
            "this model was exported without the reference answers that drift compares with: "
            "export it again with this version of lastlayer"
        )
    class_numbers = {name: number for number, name in enumerate(model.classes)}
    names, rows, unreadable = [], [], 0
    for name, answer in answer_files(model, find_inputs(model, paths), progress=True):
        if isinstance(answer, ServingError):
            unreadable += 1
            continue
        top, score = answer["top"][0], answer["gate"]["score"]
        names.append(name)
        rows.append((score, answer["accepted"], top["probability"], class_numbers[top["label"]]))
    if not rows:
        raise ServingError("none of the inputs could be read, so there is nothing to compare")
    batch = Readings(*map(np.array, zip(*rows, strict=True)))
    drift = detect_drift(Reference.from_json(stored), batch, model.classes)
    label_first = [names[row] for row in drift.label_first]
    if as_json:
        verdict = {"drifted": drift.drifted, "p_value": drift.p_value, "n": drift.n}
        signals = [asdict(signal) | {"moved": signal.moved} for signal in drift.signals]
        print(json.dumps(verdict | {"signals": signals, "label_first": label_first}))
    else:
        print(drift.in_words())
        if drift.drifted:
            print("Label these first, the least familiar and least sure:", *label_first, sep="\n  ")
    return int(unreadable > 0)
