"""Several gates as one."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..core.arrays import Floats
from ..core.nodes import AddNode
from .base import Gate


class Part(Protocol):
    """A gate, or several scores that share their costly step."""

    def terms(self, x: Floats) -> list[Floats]: ...

    def term_nodes(self, add: AddNode, x: str) -> list[str]: ...


@dataclass(frozen=True)
class WeightedSum(Gate):
    """offset + sum_i scales_i term_i(x), over the terms of all `parts`.

    A method returns one with its weights as the scales, and `fit_gates` standardises it.
    """

    parts: list[Part]
    scales: list[float]
    offset: float = 0.0

    def apply(self, x: Floats) -> Floats:
        return self.total(self.unscaled(x))

    def total(self, unscaled: Floats) -> Floats:
        return unscaled @ np.array(self.scales, unscaled.dtype) + self.offset

    def unscaled(self, x: Floats) -> Floats:
        """(rows, width) to (rows, terms)."""
        return np.stack([term for part in self.parts for term in part.terms(x)]).T

    def nodes(self, add: AddNode, x: str) -> str:
        terms = [term for part in self.parts for term in part.term_nodes(add, x)]
        scaled = [add("Mul", term, k) for k, term in zip(self.scales, terms, strict=True)]
        return add("Sum", *scaled, self.offset)

    def plus(self, other: "WeightedSum", share: float) -> "WeightedSum":
        scales = [(1 - share) * k for k in self.scales] + [share * k for k in other.scales]
        return WeightedSum([*self.parts, *other.parts], scales)

    def standardised(self, scores: Floats) -> "WeightedSum":
        """scores: `unscaled`, of inside rows that did not fit the parts."""
        scales = self.scales / np.where(scores.std(axis=0) > 0, scores.std(axis=0), 1)
        return WeightedSum(self.parts, scales.tolist(), -float(scales @ scores.mean(axis=0)))
