"""The default gate, plus a probe that has learnt to tell outside photos from inside ones."""

import numpy as np

from ..arrays import loaded
from ..heads import LinearHead
from ..probe import fit_probe
from . import blend, hybrid
from .base import GateInputs, Method, Need
from .weighted_sum import WeightedSum

ROWS_A_SIDE = 1000
_PENALTY = 0.2
# The probe knows only the kinds of outside photo that it saw, so it gets the smaller say.
_WEIGHT = 0.3


def fit(given: GateInputs) -> WeightedSum:
    sides = [loaded(side) for side in (given.bank, given.outside)]
    sides = [side[:: -(-len(side) // ROWS_A_SIDE)] for side in sides]
    probe = fit_probe(np.concatenate(sides), np.repeat([0, 1], [*map(len, sides)]), _PENALTY)
    inside = LinearHead(probe.weight[:1] - probe.weight[1:], probe.bias[:1] - probe.bias[1:])
    default = hybrid.fit(given) if blend.METHOD.lacks(given) else blend.fit(given)
    weights = [(1 - _WEIGHT) * weight for weight in default.scales]
    return WeightedSum([*default.parts, hybrid.TopLogit(inside)], [*weights, _WEIGHT])


METHOD = Method("Learned from outside photos", fit, (Need.TRAINING, Need.VALIDATION, Need.OUTSIDE))
