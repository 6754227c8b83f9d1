"""The split of plain arrays: every row trains and, out of fold, calibrates."""

import numpy as np
from numpy.typing import ArrayLike

from ..checks.related import find_related, linked
from ..errors import DataError
from .arrays import Floats, Ints
from .data import Data
from .splitting import can_cross_validate, fold_positions, row_keys, scrambled


def split_rows(features: Floats, labels: Ints, groups: ArrayLike | None, seed: int) -> Data:
    """Copies stay in one fold, and so do the given `groups` or, without them, runs of rows."""
    if groups is not None and np.shape(groups) != labels.shape:
        raise DataError(f"{len(labels)} rows need as many groups, not the shape {np.shape(groups)}")
    keys, related = row_keys(features), find_related(features, labels, labels)
    given = related.runs if groups is None else np.asarray(groups).astype(str)
    numbers = linked(keys, related.copies, given)
    keys = scrambled(keys, seed)
    return Data(
        features=features,
        n_classes=int(labels.max()) + 1,
        labels=labels,
        train_labels=labels,
        calibration=np.full(len(labels), can_cross_validate(labels, numbers)),
        sources=np.zeros(len(labels), int),
        shifted=np.zeros(len(labels), bool),
        outside_classes=np.full(len(labels), -1),
        groups=numbers,
        positions=fold_positions(labels, numbers, keys),
        keys=keys,
    )
