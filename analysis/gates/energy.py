"""-logsumexp(logits) (Liu, Wang, Owens and Li, 2020)."""

from dataclasses import dataclass

from ..arrays import Floats, logsumexp
from ..heads import LinearHead
from ..nodes import AddNode, across
from .base import Gate, Method


@dataclass(frozen=True)
class Energy(Gate):
    head: LinearHead

    def apply(self, x: Floats) -> Floats:
        return -logsumexp(self.head.apply(x))

    def nodes(self, add: AddNode, x: str) -> str:
        return add("Neg", across(add, "LogSumExp", self.head.nodes(add, x)))


METHOD = Method("Energy", lambda given: Energy(given.head), ())
