"""Softened log-odds plus the cosine distance to the nearest class mean."""

from dataclasses import dataclass

from ..arrays import Floats, unit_rows
from ..covariance import class_means
from ..nodes import AddNode, across, unit_length
from .base import Gate, GateInputs, Method, Need
from .log_odds import LogOdds
from .weighted_sum import WeightedSum

# Fixed here and never searched. docs/method.md says which rows were in view when they were chosen.
SOFTENING = 3.0
WEIGHTS = (0.6, 0.4)


@dataclass(frozen=True)
class NearestMean(Gate):
    """One minus the cosine to the nearest class direction. directions: (classes, width)."""

    directions: Floats

    def apply(self, x: Floats) -> Floats:
        return 1 - (unit_rows(x) @ self.directions.T).max(axis=1)  # type: ignore[no-any-return]

    def nodes(self, add: AddNode, x: str) -> str:
        cosines = add("MatMul", unit_length(add, x), self.directions.T)
        return add("Sub", 1.0, across(add, "Max", cosines))


def fit(given: GateInputs) -> WeightedSum:
    nearest = NearestMean(unit_rows(class_means(given.train, given.labels, normalize=True)))
    return WeightedSum([LogOdds(given.unused, given.head, SOFTENING), nearest], [*WEIGHTS])


METHOD = Method("Blend", fit, (Need.TRAINING, Need.UNUSED_OUTPUTS, Need.VALIDATION))
