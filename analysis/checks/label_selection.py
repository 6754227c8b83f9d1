"""Choose the rows whose labels would teach most, and arrange them for the person who labels."""

import numpy as np

from ..core.arrays import Floats, Ints, unit_rows

_LEAST_UNCERTAINTY = 0.01  # a model that knows one class is sure of everything


def uncertainty_herding(pool: Floats, uncertainty: Floats, labelled: Floats, count: int) -> Ints:
    """Up to `count` rows of `pool`, best first (Bae et al., 2025).

    pool: (rows, width). uncertainty: (rows,) from 0 to 1. labelled: (any number, width).
    Each pick adds most to sum_i uncertainty_i max_j k(pool_i, x_j), where j runs over the labelled
    rows and the picks. k(a, b) = exp(-|a - b|^2), between centred rows of unit length.
    """
    centre = pool.mean(axis=0)
    pool = unit_rows(pool - centre)
    weights = np.maximum(uncertainty, _LEAST_UNCERTAINTY).astype(pool.dtype)
    kernel = _kernel(pool, pool)
    covered = _kernel(unit_rows(labelled - centre), pool).max(axis=0, initial=0)
    gains, picks = np.maximum(kernel - covered, 0) @ weights, list[int]()
    while len(picks) < min(count, len(pool)):
        # Gains only fall, so a stale one is an upper bound and few need renewing (Minoux, 1978).
        best = int(gains.argmax())
        gains[best] = np.maximum(kernel[best] - covered, 0) @ weights
        if gains.argmax() == best:
            picks.append(best)
            covered, gains[best] = np.maximum(covered, kernel[best]), -np.inf
    return np.array(picks, int)


def _kernel(a: Floats, b: Floats) -> Floats:
    return np.exp(2 * (a @ b.T) - 2)


def side_by_side(features: Floats) -> Ints:
    """An order of the rows in which neighbours are alike (Bar-Joseph et al., 2001).

    It reads no label and no answer, so a photo's place cannot give the model's answer away.
    """
    from scipy.cluster.hierarchy import leaves_list, linkage  # slow to import

    if len(features) < 3:
        return np.arange(len(features))
    unit = unit_rows(features - features.mean(axis=0))
    return np.asarray(leaves_list(linkage(unit, "average", optimal_ordering=True)))
