"""Find the copies of a few given rows, such as one photo saved again at another quality."""

import numpy as np

from ..core.arrays import Floats, Ints, Mask, Matrix, by_blocks, take

_SAMPLE_ROWS = 500
# A copy lies within this share of the distance at which a twentieth of all rows lie.
_NEAR_SHARE, _NEAR_QUANTILE = 0.5, 0.05


def copies_of(features: Matrix, rows: Ints) -> Mask:
    """For each row, whether it is far nearer to one of `rows` than independent rows come."""
    total = features.shape[0]
    if not len(rows):
        return np.zeros(total, bool)
    sample = take(features, np.unique(np.linspace(0, total - 1, _SAMPLE_ROWS).astype(int)))
    centre = sample.mean(axis=0)
    originals = take(features, rows) - centre

    def squared_distances(block: Floats) -> Floats:
        block = block - centre
        squares = np.vecdot(block, block)[:, None] + np.vecdot(originals, originals)
        return np.asarray(squares - 2 * block @ originals.T)

    usual = np.quantile(squared_distances(sample), _NEAR_QUANTILE, axis=0, method="higher")
    limits = _NEAR_SHARE**2 * usual
    return by_blocks(lambda x: (squared_distances(x) - limits).min(axis=1), features) <= 0
