"""Errors between classes that lie on a line or a circle."""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from ..core.arrays import Floats, Ints

# A spike must be significant, common, and well above its rivals, or any large set would have one.
_ALPHA = 1e-3
_MIN_SHARE = 0.02
_TIMES_ITS_RIVAL = 2


@dataclass(frozen=True)
class Offsets:
    """Each signed error that occurs, how often, and which of them are spikes."""

    values: Floats
    counts: Ints
    spikes: Ints


def signed_errors(predicted: Floats, true: Floats, period: float | None = None) -> Floats:
    """predicted - true; on a circle the short way round, in (-period / 2, period / 2]."""
    errors = predicted - true
    return errors if period is None else period / 2 - (period / 2 - errors) % period


def count_offsets(errors: Floats, step: float, period: float | None = None) -> Offsets:
    """Find offsets that are far commoner than ordinary mistakes would make them.

    Ordinary mistakes are symmetric and thin out with distance. A spike holds at least 2% of the
    rows, and significantly more than twice its mirror image and the offset one `step` further out.
    Beyond the first step it must beat the offset one step further in as well.
    """
    values, counts = np.unique(np.round(errors, 6), return_counts=True)
    count_of = dict(zip(values.tolist(), counts.tolist(), strict=True))
    spikes = []
    for place, (value, count) in enumerate(count_of.items()):
        if value == 0 or count < _MIN_SHARE * len(errors):
            continue
        near = signed_errors(np.array([-value, value - step, value + step]), np.zeros(3), period)
        others = [other for other in np.round(near, 6).tolist() if other not in (0, value)]
        rival = max((count_of.get(other, 0) for other in others), default=0)
        chance = bdtrc(count - 1, count + rival, _TIMES_ITS_RIVAL / (_TIMES_ITS_RIVAL + 1))
        if others and chance * len(values) < _ALPHA:
            spikes.append(place)
    return Offsets(values, counts, np.array(spikes, np.intp))
