"""Several gates as one."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Floats
from ..core.nodes import AddNode
from .base import Gate


@dataclass(frozen=True)
class WeightedSum(Gate):
    """offset + sum_i scales_i term_i(x), over the terms of all `parts`, but at least floor(x).

    A method returns one with its weights as the scales, and `fit_gates` standardises it.
    """

    parts: list[Gate]
    scales: list[float]
    offset: float = 0.0
    floor: Gate | None = None

    @property
    def parts_and_floor(self) -> list[Gate]:
        return [*self.parts, self.floor] if self.floor else self.parts

    def apply(self, x: Floats) -> Floats:
        terms = [term for part in self.parts_and_floor for term in part.terms(x)]
        return self.total(np.stack(terms).T)

    def total(self, terms: Floats) -> Floats:
        """terms: (rows, terms), of `parts_and_floor`."""
        total = terms[:, : len(self.scales)] @ np.array(self.scales, terms.dtype) + self.offset
        return np.maximum(total, terms[:, -1]) if self.floor else total

    def nodes(self, add: AddNode, x: str) -> str:
        terms = [term for part in self.parts for term in part.term_nodes(add, x)]
        scaled = [add("Mul", term, k) for k, term in zip(self.scales, terms, strict=True)]
        total = add("Sum", *scaled, self.offset)
        return add("Max", total, self.floor.nodes(add, x)) if self.floor else total

    def plus(self, other: "WeightedSum", share: float) -> "WeightedSum":
        scales = [(1 - share) * k for k in self.scales] + [share * k for k in other.scales]
        return replace(self, parts=[*self.parts, *other.parts], scales=scales)

    def standardised(self, terms: Floats) -> "WeightedSum":
        """terms: of `parts`, for inside rows that did not fit them."""
        scales = self.scales / np.where(terms.std(axis=0) > 0, terms.std(axis=0), 1)
        return replace(self, scales=scales.tolist(), offset=-float(scales @ terms.mean(axis=0)))
