"""Virtual-logit matching (Wang, Li, Feng and Zhang, 2022)."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Matrix, blocks, by_blocks, logsumexp
from ..heads import LinearHead
from ..nodes import AddNode, across
from .base import Gate, Method


@dataclass(frozen=True)
class Vim(Gate):
    """alpha |(x - origin) residual| - logsumexp(logits)."""

    head: LinearHead
    origin: Floats
    residual: Floats
    alpha: float

    def apply(self, x: Floats) -> Floats:
        length: Floats = np.linalg.norm((x - self.origin) @ self.residual, axis=1)
        return self.alpha * length - logsumexp(self.head.apply(x))

    def nodes(self, add: AddNode, x: str) -> str:
        length = across(add, "L2", add("MatMul", add("Sub", x, self.origin), self.residual))
        evidence = across(add, "LogSumExp", self.head.nodes(add, x))
        return add("Sub", add("Mul", length, self.alpha), evidence)


def fit_vim(features: Matrix, head: LinearHead) -> Vim:
    """The principal space takes half of the width, or half of the rows where they are fewer."""
    rows, width = features.shape
    origin = -np.linalg.lstsq(head.weight, head.bias, rcond=1e-5)[0]
    scatter, top_logits = np.zeros((width, width)), 0.0
    for _, block in blocks(features):
        shifted = block - origin
        scatter += shifted.T @ shifted
        top_logits += float(head.apply(block).max(axis=1).sum())
    axes = np.linalg.eigh(scatter)[1][:, : width - min(width, rows) // 2]
    residual = np.ascontiguousarray(axes, block.dtype)
    lengths = by_blocks(lambda x: np.linalg.norm((x - origin) @ residual, axis=1), features)
    return Vim(head, origin, residual, abs(top_logits) / (float(lengths.sum()) or 1.0))


METHOD = Method("ViM", lambda given: fit_vim(given.bank, given.head))
