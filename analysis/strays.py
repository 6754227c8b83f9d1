"""Strays: photos of none of the classes that lie in a class's folder all the same.

They are far from every class, but so are some good photos. What tells them apart is the label: a
model can predict a good photo's, and not a stray's. So the rows are ranked by distance, and the
farthest are strays as far down as their labels are no more predictable than a random draw.
"""

import numpy as np

from .arrays import Floats, Ints, Matrix, Rows, each_block, unit_rows
from .covariance import class_means

_MAX_SHARE = 0.1
_STRAY_SHARE_OF_TAIL = 0.75
_LABEL_NOISE = 0.1  # bounds what one wrong label can count for
_MIN_LOG_EVIDENCE = 1.5
_REACH = 2  # strays thin out among good photos, so the search goes this many times as far


def find_strays(features: Matrix, labels: Ints, label_probability: Floats) -> Ints:
    """The rows that are strays, farthest first. label_probability: calibrated, and held out."""
    shares = np.bincount(labels)[labels] / len(labels)
    stray_odds = 1 / (_LABEL_NOISE + (1 - _LABEL_NOISE) * label_probability / shares)
    if len(believed := np.flatnonzero(stray_odds < 1)) < 2 or len(labels) * _MAX_SHARE < 1:
        return believed[:0]
    farthest = np.argsort(_closeness(features, labels, believed), kind="stable")
    farthest = farthest[: int(_MAX_SHARE * len(labels))]
    ratios = 1 - _STRAY_SHARE_OF_TAIL + _STRAY_SHARE_OF_TAIL * stray_odds[farthest]
    if (evidence := np.log(ratios).cumsum()).max() < _MIN_LOG_EVIDENCE:
        return believed[:0]
    count = int(evidence.argmax()) + 1
    prior_odds = np.where(np.arange(_REACH * count) < count, 3.0, 1.0)[: len(farthest)]
    farthest = farthest[: len(prior_odds)]
    return farthest[prior_odds * stray_odds[farthest] > 1]


def _closeness(features: Matrix, labels: Ints, believed: Ints) -> Floats:
    """The cosine to the nearest mean of the `believed` rows of a class."""
    means = unit_rows(class_means(Rows(features, believed), labels[believed], normalize=True))
    return np.concatenate(
        each_block(lambda _, block: (unit_rows(block) @ means.T).max(axis=1), features)
    )
