"""The split of plain arrays: every row trains and, out of fold, calibrates."""

import warnings

import numpy as np

from ..checks.related import find_related, linked
from ..errors import DataError, RelatedRowsWarning
from .arrays import Floats, Ints
from .data import Data
from .splitting import can_cross_validate, fold_positions, row_keys, scrambled

_NOTABLE_SHARE = 0.05  # of the rows: a few copies are common, and change no figure


def split_rows(
    features: Floats, labels: Ints, groups: Ints | None, seed: int, n_middle: int = 0
) -> Data:
    """No fold divides the given `groups` or, without them, the copies and runs that are found."""
    last_layer = features[:, : features.shape[1] - n_middle]
    keys, related = row_keys(last_layer), find_related(last_layer, labels, np.zeros_like(labels))
    if groups is None:
        numbers = linked(keys, related.copies, related.runs)
        if joined := _notably_joined(np.arange(len(labels)), numbers):
            message = (
                f"{joined} of {len(labels)} rows look like near copies, or like runs in the order "
                f"given, so the rows count as {len(np.unique(numbers))} groups. If they are "
                "independent, pass groups=numpy.arange(len(X))."
            )
            warnings.warn(message, RelatedRowsWarning, stacklevel=3)
    else:
        numbers = linked(groups)
        if not can_cross_validate(labels, numbers):
            raise DataError("no row can be held out: some class must have two or more groups")
        if joined := _notably_joined(numbers, linked(keys, related.copies, groups)):
            message = (
                f"{joined} of {len(labels)} rows are in groups that seem to share near copies. The "
                "groups are kept as given: if those are copies, the held-out figures are too good."
            )
            warnings.warn(message, RelatedRowsWarning, stacklevel=3)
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
        n_middle=n_middle,
    )


def _notably_joined(before: Ints, after: Ints) -> int:
    """How many rows are in a larger group `after` than `before`; 0 if they are few."""
    joined = int(np.count_nonzero(np.bincount(after)[after] > np.bincount(before)[before]))
    return joined if joined > _NOTABLE_SHARE * len(before) else 0
