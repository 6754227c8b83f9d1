"""Softened log-odds plus the cosine distance to the nearest class mean."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats, Ints, unit_rows
from ..core.covariance import class_means
from ..core.nodes import AddNode, across, unit_length
from .base import Gate, GateInputs, Method, Need
from .columns import skipping_middle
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
        unit = unit_rows(x)
        return self.from_nearest(unit, (unit @ self.directions.T).argmax(axis=1))

    def from_nearest(self, unit: Floats, nearest: Ints) -> Floats:
        """It overwrites `unit`."""
        # Half the squared chord: the same number, without the cancellation of a cosine near 1.
        unit -= self.directions[nearest]
        return np.einsum("ij,ij->i", unit, unit) / 2  # type: ignore[no-any-return]

    def nodes(self, add: AddNode, x: str) -> str:
        unit = unit_length(add, x)
        nearest = add("ArgMax", add("MatMul", unit, self.directions.T), axis=1, keepdims=0)
        chord = add("Sub", unit, add("Gather", self.directions, nearest))
        return add("Div", across(add, "SumSquare", chord), 2.0)


def fit(given: GateInputs) -> WeightedSum:
    nearest = NearestMean(unit_rows(class_means(given.train, given.labels, normalize=True)))
    odds = LogOdds(given.unused, given.own, SOFTENING)
    return WeightedSum([odds, skipping_middle(nearest, given)], [*WEIGHTS])


METHOD = Method(
    "Blend", lambda given: given.once(fit), (Need.TRAINING, Need.UNUSED_OUTPUTS, Need.CALIBRATION)
)
