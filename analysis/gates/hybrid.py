"""Mahalanobis++, the angle to the nearest class in its space, and minus the top logit.

The distance keeps unrelated pictures out. A class that resembles the known ones lies among them,
but points at none, and the other two parts see that.
"""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, loaded, unit_rows
from ..heads import LinearHead
from ..nodes import AddNode, across
from ..probe import standardiser
from .base import Gate, GateInputs, Method, Need
from .blend import NearestMean
from .mahalanobis import Mahalanobis, fit_mahalanobis
from .weighted_sum import WeightedSum


@dataclass(frozen=True)
class WhitenedAngle(Gate):
    space: Mahalanobis

    def apply(self, x: Floats) -> Floats:
        return NearestMean(unit_rows(self.space.means)).apply(self.space.whiten(x))

    def nodes(self, add: AddNode, x: str) -> str:
        return NearestMean(unit_rows(self.space.means)).nodes(add, self.space.whiten_nodes(add, x))


@dataclass(frozen=True)
class TopLogit(Gate):
    head: LinearHead

    def apply(self, x: Floats) -> Floats:
        return -self.head.apply(x).max(axis=1)  # type: ignore[no-any-return]

    def nodes(self, add: AddNode, x: str) -> str:
        return add("Neg", across(add, "Max", self.head.nodes(add, x)))


def fit(given: GateInputs) -> WeightedSum:
    distance = given.once(fit_mahalanobis, True)
    # Equal lengths in standardised features, or a class with long weights would always seem near.
    lengths = np.linalg.norm(given.head.weight * standardiser(loaded(given.bank))[1], axis=1)
    lengths = np.where(lengths > 0, lengths, 1)
    margins = LinearHead(given.head.weight / lengths[:, None], given.head.bias / lengths)
    return WeightedSum([distance, WhitenedAngle(distance), TopLogit(margins)], [1 / 3] * 3)


METHOD = Method("Hybrid", fit, (Need.TRAINING, Need.VALIDATION))
