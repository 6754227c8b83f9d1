"""Squared distance to the nearest class less that to all rows at once (Ren et al., 2021)."""

from dataclasses import dataclass

from ..arrays import Floats
from ..nodes import AddNode
from .base import Gate, GateInputs, Method
from .mahalanobis import Mahalanobis, fit_mahalanobis


@dataclass(frozen=True)
class RelativeMahalanobis(Gate):
    classes: Mahalanobis
    background: Mahalanobis

    def apply(self, x: Floats) -> Floats:
        return self.classes.squared(x) - self.background.squared(x)

    def nodes(self, add: AddNode, x: str) -> str:
        distances = (part.nodes(add, x) for part in (self.classes, self.background))
        return add("Sub", *(add("Mul", distance, distance) for distance in distances))


def fit(given: GateInputs) -> Gate:
    classes = fit_mahalanobis(given.train, given.labels)
    return RelativeMahalanobis(classes, fit_mahalanobis(given.train, 0 * given.labels))


METHOD = Method("Relative Mahalanobis", fit)
