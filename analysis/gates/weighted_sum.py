"""Several gates as one."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats
from ..nodes import AddNode
from .base import Gate


@dataclass(frozen=True)
class WeightedSum(Gate):
    """offset + sum_i scales_i parts_i(x).

    A method returns one with its weights as the scales, and the study standardises it.
    """

    parts: list[Gate]
    scales: list[float]
    offset: float = 0.0

    def apply(self, x: Floats) -> Floats:
        scaled = [k * part.apply(x) for k, part in zip(self.scales, self.parts, strict=True)]
        return np.sum(scaled, axis=0) + self.offset  # type: ignore[no-any-return]

    def nodes(self, add: AddNode, x: str) -> str:
        pairs = zip(self.scales, self.parts, strict=True)
        return add("Sum", *(add("Mul", part.nodes(add, x), k) for k, part in pairs), self.offset)

    def standardised(self, scores: Floats) -> "WeightedSum":
        """scores: (rows, parts), of inside rows that did not fit the parts."""
        scales = self.scales / np.where(scores.std(axis=0) > 0, scores.std(axis=0), 1)
        return WeightedSum(self.parts, scales.tolist(), -float(scales @ scores.mean(axis=0)))
