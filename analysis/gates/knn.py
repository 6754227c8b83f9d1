"""Distance to the k-th nearest training row, at unit length (Sun, Ming, Zhu and Li, 2022)."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats, loaded, unit_rows
from ..core.data import without_middle
from ..core.nodes import AddNode, across, unit_length
from .base import Gate, GateInputs, Method
from .columns import skipping_middle


@dataclass(frozen=True)
class Neighbour(Gate):
    bank: Floats
    k: int

    @property
    def stored_rows(self) -> int:
        return len(self.bank)

    def apply(self, x: Floats) -> Floats:
        cosines = unit_rows(x) @ self.bank.T
        cosines.partition(-self.k, axis=1)
        return np.sqrt(np.maximum(2 - 2 * cosines[:, -self.k], 0))

    def nodes(self, add: AddNode, x: str) -> str:
        cosines = add("MatMul", unit_length(add, x), self.bank.T)
        cosine = across(add, "Min", add("TopK", cosines, [self.k], axis=1))
        return add("Sqrt", add("Relu", add("Sub", 2.0, add("Mul", cosine, 2.0))))


def fit(given: GateInputs) -> Gate:
    bank = unit_rows(loaded(without_middle(given.bank, given.n_middle)))
    return skipping_middle(Neighbour(bank, min(10, len(bank))), given)


METHOD = Method("kNN", fit)
