"""Virtual-logit matching (Wang, Li, Feng and Zhang, 2022)."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats, Matrix, by_blocks, loaded, logsumexp
from ..core.covariance import LowRank, principal_axes
from ..core.nodes import AddNode, across
from ..heads.linear import LinearHead
from .base import Gate, Method


@dataclass(frozen=True)
class Vim(Gate):
    """alpha |the part of x - origin outside the principal space| - logsumexp(logits)."""

    head: LinearHead
    origin: Floats
    outside: LowRank
    alpha: float

    def apply(self, x: Floats) -> Floats:
        length: Floats = np.linalg.norm(self.outside.apply(x - self.origin), axis=1)
        return self.alpha * length - logsumexp(self.head.apply(x))

    def nodes(self, add: AddNode, x: str) -> str:
        length = across(add, "L2", self.outside.nodes(add, add("Sub", x, self.origin)))
        evidence = across(add, "LogSumExp", self.head.nodes(add, x))
        return add("Sub", add("Mul", length, self.alpha), evidence)


def fit_vim(features: Matrix, head: LinearHead) -> Vim:
    """The principal space takes half of the width, or half of the rows where they are fewer."""
    x, origin = loaded(features), -np.linalg.lstsq(head.weight, head.bias, rcond=1e-5)[0]
    axes = principal_axes(np.subtract(x, origin, dtype=np.float64))[1][: max(min(x.shape) // 2, 1)]
    outside = LowRank(np.ascontiguousarray(axes, x.dtype), 1.0)
    lengths = by_blocks(lambda block: np.linalg.norm(outside.apply(block - origin), axis=1), x)
    top_logits = float(head.logits(x).max(axis=1).sum())
    return Vim(head, origin, outside, abs(top_logits) / (float(lengths.sum()) or 1.0))


METHOD = Method("ViM", lambda given: fit_vim(given.bank, given.head))
