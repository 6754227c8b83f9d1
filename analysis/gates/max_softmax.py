"""Minus the top probability (Hendrycks and Gimpel, 2017)."""

from dataclasses import dataclass

from ..core.arrays import Floats, softmax
from ..core.nodes import AddNode, across
from ..heads.linear import LinearHead
from .base import Gate, Method


@dataclass(frozen=True)
class MaxSoftmax(Gate):
    head: LinearHead

    def apply(self, x: Floats) -> Floats:
        return -softmax(self.head.apply(x)).max(axis=1)  # type: ignore[no-any-return]

    def nodes(self, add: AddNode, x: str) -> str:
        return add("Neg", across(add, "Max", add("Softmax", self.head.nodes(add, x), axis=1)))


METHOD = Method("Max softmax", lambda given: MaxSoftmax(given.head), ())
