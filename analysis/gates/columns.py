"""Distances are measured without the middle layers.

Photos of one class vary in colour and texture as much as photos of different classes do. With the
middle layers, gates on object classes got worse by as much as those on surfaces got better.
"""

from dataclasses import dataclass

from ..core.arrays import Floats
from ..core.nodes import AddNode
from .base import Gate, GateInputs


@dataclass(frozen=True)
class FirstColumns(Gate):
    """`gate`, on the first `width` columns of each row."""

    gate: Gate
    width: int

    @property
    def stored_rows(self) -> int:
        return self.gate.stored_rows

    def apply(self, x: Floats) -> Floats:
        return self.gate.apply(x[:, : self.width])

    def terms(self, x: Floats) -> list[Floats]:
        return self.gate.terms(x[:, : self.width])

    def nodes(self, add: AddNode, x: str) -> str:
        return self.gate.nodes(add, self._slice(add, x))

    def term_nodes(self, add: AddNode, x: str) -> list[str]:
        return self.gate.term_nodes(add, self._slice(add, x))

    def _slice(self, add: AddNode, x: str) -> str:
        return add("Slice", x, [0], [self.width], [1])


def skipping_middle(gate: Gate, given: GateInputs) -> Gate:
    """For whole rows, from a gate that was fitted on `given.train`, which lacks the middle."""
    return FirstColumns(gate, given.train.shape[1]) if given.n_middle else gate
