"""Is a head right about the photos but wrong about what its outputs are called?"""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Ints
from ..statistics.significance import discordant_counts, mcnemar_exact

_ALPHA = 1e-3
_MIN_SHARE = 0.5  # of a class's rows that another output must take, or it is only a hard class


@dataclass(frozen=True)
class ClassOrder:
    """Output `outputs[i]` really means class `means[i]`. The counts are cross-fitted."""

    outputs: Ints
    means: Ints
    right_as_named: int
    right_reordered: int
    n: int


def best_permutation(predicted: Ints, labels: Ints, classes: int) -> Ints:
    """The class for each output that makes most rows right; a tie leaves an output as it is."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and a rerun never needs it

    counts = np.bincount(predicted * classes + labels, minlength=classes**2).reshape(classes, -1)
    return linear_sum_assignment(counts + np.eye(classes) / (classes + 1), maximize=True)[1]  # type: ignore[no-any-return]


def find_wrong_order(
    predicted: Ints, labels: Ints, classes: int, halves: Ints
) -> ClassOrder | None:
    """The best permutation, if it wins far beyond chance on rows that did not choose it.

    halves: (rows,) of 0 and 1. Each half is scored under the other half's permutation.
    """
    reordered = predicted.copy()
    for half in (halves == 0, halves == 1):
        reordered[half] = best_permutation(predicted[~half], labels[~half], classes)[
            predicted[half]
        ]
    before, after = predicted == labels, reordered == labels
    gained, lost = discordant_counts(after, before)
    if gained <= lost or mcnemar_exact(gained, lost) >= _ALPHA:
        return None
    means = best_permutation(predicted, labels, classes)
    # The assignment also shuffles outputs that no row speaks for; those are not findings.
    explained = np.bincount(predicted[means[predicted] == labels], minlength=classes)
    outputs = np.flatnonzero(
        (means != np.arange(classes))
        & (explained > _MIN_SHARE * np.bincount(labels, minlength=classes)[means])
    )
    if not len(outputs):
        return None
    return ClassOrder(outputs, means[outputs], int(before.sum()), int(after.sum()), len(labels))
