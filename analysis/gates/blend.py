"""Softened log-odds plus the cosine distance to the nearest class mean."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, unit_rows
from ..covariance import class_means
from ..nodes import AddNode, across, unit_length
from .base import Gate, GateInputs, Method, Need
from .log_odds import LogOdds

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


@dataclass(frozen=True)
class WeightedSum(Gate):
    """offset + sum_i scales_i parts_i(x)."""

    parts: list[Gate]
    scales: list[float]
    offset: float

    def apply(self, x: Floats) -> Floats:
        scaled = [k * part.apply(x) for k, part in zip(self.scales, self.parts, strict=True)]
        return np.sum(scaled, axis=0) + self.offset  # type: ignore[no-any-return]

    def nodes(self, add: AddNode, x: str) -> str:
        pairs = zip(self.scales, self.parts, strict=True)
        return add("Sum", *(add("Mul", part.nodes(add, x), k) for k, part in pairs), self.offset)


def fit(given: GateInputs) -> Gate:
    """Each part is standardised on inside rows that did not fit it."""
    nearest = NearestMean(unit_rows(class_means(given.train, given.labels, normalize=True)))
    parts = [LogOdds(given.unused, given.head, SOFTENING), nearest]
    scores = [part.score(given.validation) for part in parts]
    scales = [w / (float(s.std()) or 1.0) for w, s in zip(WEIGHTS, scores, strict=True)]
    offset = -sum(scale * float(s.mean()) for scale, s in zip(scales, scores, strict=True))
    return WeightedSum(parts, scales, offset)


METHOD = Method("Blend", fit, tuple(Need))
