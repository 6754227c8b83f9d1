"""The default gate, plus a probe that has learnt to tell outside photos from inside ones."""

import math

import numpy as np

from ..heads.linear import LinearHead
from ..heads.probe import ProbeProblem
from . import hybrid
from .base import GateInputs, Method, Need
from .weighted_sum import WeightedSum

ROWS_A_SIDE = 1000
_PENALTY, _TOLERANCE = 0.2, 1e-7
# The probe knows only the kinds of outside photo that it saw, so it gets the smaller say.
_WEIGHT = 0.3


def fit(given: GateInputs) -> WeightedSum:
    sides = [
        side[:: math.ceil(side.shape[0] / ROWS_A_SIDE)] for side in (given.bank, given.outside)
    ]
    labels = np.repeat([0, 1], [*map(len, sides)])
    problem = ProbeProblem(
        np.concatenate(sides), labels, 2, n_middle=given.n_middle, read_middle=False, smoothing=0
    )
    probe = problem.solve(_PENALTY, tolerance=_TOLERANCE)
    inside = LinearHead(probe.weight[:1] - probe.weight[1:], probe.bias[:1] - probe.bias[1:])
    return given.once(hybrid.fit).plus(WeightedSum([hybrid.TopLogit(inside)], [1.0]), _WEIGHT)


METHOD = Method("Learned from outside photos", fit, (Need.TRAINING, Need.CALIBRATION, Need.OUTSIDE))
