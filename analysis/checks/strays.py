"""Strays: photos of none of the classes that lie in a class's folder all the same.

They are far from every class, but so are some good photos. What tells them apart is the label: a
model can predict a good photo's, and not a stray's.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from ..core.arrays import Floats, Ints, Mask, Matrix, Rows, each_block, unit_rows
from ..core.covariance import class_means
from ..core.splitting import rank_within
from .related import cosines_to_classes

_FAR = 0.03  # a row is far if only this share of the believable rows is farther
_FAR_BY_CHANCE = 0.05  # how often a good photo with an unbelievable label is far
# Setting a few good photos aside costs little, so it takes less evidence than calling them strays.
_ALPHA_TO_SUSPECT, _ALPHA_TO_NAME = 0.05, 1e-4
_LEAST_SHARE = 0.005  # among very many rows, too few strays to move a threshold are significant
_DOUBTFUL_PROBABILITY = 0.5
_MAX_DOUBTFUL_SHARE = 0.25  # of a class, so that a hard one still has rows to fit the gate


@dataclass(frozen=True)
class Strays:
    """Three sets of rows, each within the next.

    found: plainly strays, farthest first. Only these are shown.
    suspected: with the far rows that may be strays. They set no temperature or threshold.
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
    believable = label_probability > sizes / len(labels)  # likelier than a guess
    if believable.all() or believable.sum() < 1 / _FAR_BY_CHANCE:  # too few to say what is far
        return NO_STRAYS
    closeness = _closeness(features, labels, believable)
    is_far = closeness < np.quantile(closeness[believable], _FAR)
    farthest_first = np.argsort(closeness, kind="stable")
    far = farthest_first[(is_far & ~believable)[farthest_first]]
    p_value = bdtrc(len(far) - 1, np.count_nonzero(~believable), _FAR_BY_CHANCE)
    if p_value > _ALPHA_TO_SUSPECT or len(far) < _LEAST_SHARE * len(labels):
        return NO_STRAYS
    # Some strays get their label by luck: with two classes, half of them.
    luck = float(sizes.mean()) / len(labels)
    n_lucky = round(len(far) * min(luck / (1 - luck), 1))
    # That is hardly ever a rare class's label, and such a class needs its far rows.
    could_be_lucky = believable & (sizes > sizes.mean() / 2)
    suspected = np.union1d(far, farthest_first[could_be_lucky[farthest_first]][:n_lucky])
    weakest = rank_within(labels, label_probability) < _MAX_DOUBTFUL_SHARE * sizes - 1
    in_doubt = np.flatnonzero(weakest & (label_probability < _DOUBTFUL_PROBABILITY))
    found = far if p_value <= _ALPHA_TO_NAME else NO_STRAYS.found
    return Strays(found, suspected, np.union1d(suspected, in_doubt))


def _closeness(features: Matrix, labels: Ints, believable: Mask) -> Floats:
    """The cosine to the nearest mean of a class's `believable` rows, without the row itself.

    With it, the rows of a small class would lie closer than any good photo that is not among them.
    """
    rows = np.flatnonzero(believable)
    present, counts = np.unique(labels[rows], return_counts=True)
    sums = class_means(Rows(features, rows), labels[rows], normalize=True) * counts[:, None]
    own = np.where(believable, np.searchsorted(present, labels), -1)

    def nearest(at: slice, block: Floats) -> Floats:
        return cosines_to_classes(unit_rows(block), sums, own[at]).max(axis=1)  # type: ignore[no-any-return]

    return np.concatenate(each_block(nearest, features))
