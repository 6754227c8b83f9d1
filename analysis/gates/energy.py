"""-logsumexp(logits) (Liu, Wang, Owens and Li, 2020)."""

from dataclasses import dataclass

from ..core.arrays import Floats, logsumexp
from ..core.nodes import AddNode, across
from ..heads.linear import LinearHead
from .base import Gate, Method


@dataclass(frozen=True)
class Energy(Gate):
    head: LinearHead

    def apply(self, x: Floats) -> Floats:
        return -logsumexp(self.head.apply(x))

    def nodes(self, add: AddNode, x: str) -> str:
        return add("Neg", across(add, "LogSumExp", self.head.nodes(add, x)))


METHOD = Method("Energy", lambda given: Energy(given.head), ())
