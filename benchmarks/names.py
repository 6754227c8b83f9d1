"""Accuracy from class names and a few photos, through the exported graph.

    names.py FOLDER [TRIALS]

FOLDER holds index.csv (set, label) and siglip2.npz: `features` for the `rows` of the index, and
`text`, the text tower's vectors for the `names`, which are written SET/LABEL. A trial gives some
random photos of each class and asks about the others.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.analysis.core.arrays import unit_rows
from lastlayer.cache import Outputs, from_arrays
from lastlayer.study import open_study
from suite import exported

LOGIT_SCALE, LOGIT_BIAS = 112.67, -16.77  # of google/siglip2-base-patch16-224
PHOTOS_A_CLASS = (1, 4, 8, 30)
PHOTOS_IN_CONTROLS = 8


def named_sets(folder: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray, Outputs]]:
    """Each set's features, labels and head, as `extract --model siglip2` would store them."""
    stored = np.load(folder / "siglip2.npz")
    features, text = (unit_rows(stored[key].astype(np.float32)) for key in ("features", "text"))
    vectors = dict(zip(stored["names"], text, strict=True))
    index = pd.read_csv(folder / "index.csv", dtype=str).iloc[stored["rows"]].reset_index()
    for name, rows in index.groupby("set", sort=False):
        classes = sorted(set(rows["label"]))
        weight = LOGIT_SCALE * np.stack([vectors[f"{name}/{label}"] for label in classes])
        bias = np.full(len(classes), LOGIT_BIAS, np.float32)
        head = Outputs(classes, [""] * len(classes), weight, bias, zero_shot=True)
        yield name, features[rows.index], rows["label"].to_numpy(str), head


def trial(x: np.ndarray, labels: np.ndarray, head: Outputs, seed: int) -> dict[str, float]:
    random = np.random.default_rng(seed)
    place_in_class = pd.Series(random.random(len(labels))).groupby(labels).rank().to_numpy()

    def accuracy(count: int, outputs: Outputs | None) -> float:
        given = place_in_class <= max(count, 1)  # a cache needs some photos, if not their labels
        known = labels[given] if count else [""] * given.sum()
        model = exported(open_study(replace(from_arrays(x[given], known), outputs=outputs)))
        predicted = np.array(model.classes)[model.run(x[~given])["logits"].argmax(axis=1)]
        return np.mean(predicted == labels[~given])

    order, shuffled = random.permutation(len(head.names)), np.empty_like(head.weight)
    shuffled[order] = head.weight[np.roll(order, 1)]  # no class keeps its own name
    controls = {"names shuffled": replace(head, weight=shuffled), "no names": None}
    return {str(count): accuracy(count, head) for count in (0, *PHOTOS_A_CLASS)} | {
        f"{PHOTOS_IN_CONTROLS}, {name}": accuracy(PHOTOS_IN_CONTROLS, outputs)
        for name, outputs in controls.items()
    }


def measure(folder: Path, trials: int = 10) -> pd.DataFrame:
    """Shares right, by set and by photos a class. The error is that of the choice of photos."""
    table = pd.DataFrame(
        {"set": name, **trial(x, labels, head, seed)}
        for place, (name, x, labels, head) in enumerate(named_sets(folder))
        for seed in range(place * trials, (place + 1) * trials)
    )
    by_set = table.groupby("set", sort=False)
    means, errors = by_set.mean(), by_set.sem()
    means.loc["mean"] = means.mean()
    means.loc["its standard error"] = np.sqrt(np.square(errors).sum()) / len(errors)
    return means


if __name__ == "__main__":
    print((100 * measure(Path(sys.argv[1]), *map(int, sys.argv[2:]))).round(1).to_string())
