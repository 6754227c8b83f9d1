"""How a fitted part writes its own formula as ONNX nodes, without importing ONNX."""

from typing import Any, Protocol


class AddNode(Protocol):
    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node and name its output. An input that is not such a name becomes a constant."""


def across(add: AddNode, reduction: str, x: str, keep: bool = False) -> str:
    return add(f"Reduce{reduction}", x, [1], keepdims=int(keep))


def unit_length(add: AddNode, x: str) -> str:
    return add("Div", x, add("Max", across(add, "L2", x, keep=True), 1e-30))
