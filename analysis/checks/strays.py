"""Strays: photos of none of the classes that lie in a class's folder all the same.

They are far from every class, but so are some good photos. What tells them apart is the label: a
model can predict a good photo's, and not a stray's.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from ..core.arrays import Floats, Ints, Matrix, Rows, by_blocks, unit_rows
from ..core.covariance import class_means
from ..core.splitting import rank_within

_FAR = 0.02  # a row is far if only this share of the believable rows is farther
# There are strays if unbelievable rows are far significantly more often than hard photos would be.
_FAR_BY_CHANCE, _ALPHA, _LEAST_SHARE = 0.05, 0.01, 0.005
_DOUBTFUL_PROBABILITY, _MAX_DOUBTFUL_SHARE = 0.5, 0.25


@dataclass(frozen=True)
class Strays:
    """Three sets of rows, each within the next. All are empty if no stray was found.

    found: plainly strays, farthest first. They set no temperature, threshold or prediction set.
    suspected: with the rows whose label is less likely than a guess. These set no gate threshold.
    doubtful: with the rows whose label is in any doubt. These do not fit the gate, because a few
        strays are enough to let in everything like them.
    """

    found: Ints
    suspected: Ints
    doubtful: Ints


NO_STRAYS = Strays(*np.zeros((3, 0), np.intp))


def find_strays(features: Matrix, labels: Ints, label_probability: Floats) -> Strays:
    """label_probability: calibrated, and from a fit that did not see the row."""
    sizes = np.bincount(labels)[labels]
    believable = label_probability > sizes / len(labels)
    if believable.all() or believable.sum() < 1 / _FAR_BY_CHANCE:  # too few to say what is far
        return NO_STRAYS
    closeness = _closeness(features, labels, np.flatnonzero(believable))
    far = ~believable & (closeness < np.quantile(closeness[believable], _FAR))
    chance = bdtrc(far.sum() - 1, np.count_nonzero(~believable), _FAR_BY_CHANCE)
    if chance > _ALPHA or far.mean() < _LEAST_SHARE:
        return NO_STRAYS
    # Some strays get their label by luck: with two classes, half of them.
    luck, order = float(sizes.mean()) / len(labels), np.argsort(closeness, kind="stable")
    far[order[believable[order]][: round(far.sum() * min(luck / (1 - luck), 1))]] = True
    weakest = rank_within(labels, label_probability) < _MAX_DOUBTFUL_SHARE * sizes - 1
    doubtful = far | (weakest & (label_probability < _DOUBTFUL_PROBABILITY))
    return Strays(
        order[far[order]], np.flatnonzero(far | (doubtful & ~believable)), np.flatnonzero(doubtful)
    )


def _closeness(features: Matrix, labels: Ints, believable: Ints) -> Floats:
    """The cosine to the nearest mean of the `believable` rows of a class."""
    means = unit_rows(class_means(Rows(features, believable), labels[believable], normalize=True))
    return by_blocks(lambda block: (unit_rows(block) @ means.T).max(axis=1), features)
