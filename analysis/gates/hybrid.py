"""Mahalanobis++, the angle to the nearest class in its space, and minus the top logit.

The distance keeps unrelated pictures out. A class that resembles the known ones lies among them,
but points at none, and the other two parts see that.
"""

from dataclasses import dataclass

from ..arrays import Floats, unit_rows
from ..heads import LinearHead
from ..nodes import AddNode, across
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
    distance = fit_mahalanobis(given.train, given.labels, normalize=True)
    return WeightedSum([distance, WhitenedAngle(distance), TopLogit(given.head)], [1 / 3] * 3)


METHOD = Method("Hybrid", fit, (Need.TRAINING, Need.VALIDATION))
