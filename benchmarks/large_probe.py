"""The streamed probe against one that has converged on every row, at a size where that can be had.

    large_probe.py [ROWS CLASSES]

The first line is of generated classes. The second is of real features: all breeds of the bundled
example, its two sources kept apart.
"""

import sys
from unittest.mock import patch

import numpy as np

from lastlayer.analysis.core import data as bounds
from lastlayer.analysis.heads.probe_tuning import tune_probe
from lastlayer.cache import EXAMPLE_CACHE, from_arrays, read_cache
from lastlayer.study import Settings, open_study
from lastlayer.study.memo import Memo
from lastlayer.study.rows.split import Role
from lastlayer.study.settings import Splits
from timing import timed


def generated(rows: int, classes: int, width: int = 256) -> tuple[np.ndarray, np.ndarray]:
    """Classes far from Gaussian: three lumps each, of unequal spread, rectified."""
    random = np.random.default_rng(1)
    y = np.sort(random.integers(classes, size=rows))
    lumps = random.normal(size=(classes, 1, 48)) + 0.7 * random.normal(size=(classes, 3, 48))
    spreads = 1.4 * np.exp(0.3 * random.normal(size=(classes, 1)))
    hidden = lumps[y, random.integers(3, size=rows)] + spreads[y] * random.normal(size=(rows, 48))
    x = hidden @ random.normal(size=(48, width)) / 7 + 0.3 * random.normal(size=(rows, width))
    return np.maximum(x - 0.5, 0).astype(np.float32), y


def compare(name: str, x: np.ndarray, labels: np.ndarray) -> None:
    study = open_study(
        from_arrays(x, labels), Settings(splits=Splits(0.15, 0.2, near_copies=False))
    )
    test, found = study.split.rows(Role.TEST), []
    for bound in (10**12, 0):
        with (
            patch.object(bounds, "_MAX_PROBE_ROWS_TIMES_CLASSES", bound),
            patch.object(bounds, "_MAX_PROBE_ROWS", 10**12),
        ):
            seconds, fitted = timed(lambda: Memo()(tune_probe, study.data))
        right = fitted.final_fit.logits(x[test]).argmax(axis=1) == study.split.labels[test]
        found.append(f"{right.mean():.2%} in {seconds:.0f} s")
    print(
        f"{name}, {len(study.split.rows(Role.TRAIN)):,} training rows: converged {found[0]}, "
        f"streamed {found[1]}"
    )


if __name__ == "__main__":
    rows, classes = map(int, sys.argv[1:] or (300_000, 300))
    compare(f"{classes} generated classes", *generated(rows, classes))
    dogs = read_cache(EXAMPLE_CACHE)
    compare(
        "The example", dogs.features[:].astype(np.float32), dogs.rows["source"] + dogs.rows["label"]
    )
