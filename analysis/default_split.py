"""The split for plain arrays."""

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats, Ints
from .data import Data


def split_rows(features: Floats, labels: Ints, groups: ArrayLike | None, seed: int) -> Data:
    """Cross-validate every row, in whole groups."""
    rows, random = np.arange(len(labels)), np.random.default_rng(seed)
    numbers = rows if groups is None else np.unique(groups, return_inverse=True)[1]
    return Data(
        features=features,
        n_classes=int(labels.max()) + 1,
        labels=labels,
        train_labels=labels,
        calibration=rows >= 0,
        shifted=rows < 0,
        outside_classes=np.full(len(rows), -1),
        groups=numbers,
        positions=random.random(len(rows))[numbers],
        keys=random.integers(2**63, size=len(rows), dtype=np.uint64),
    )
