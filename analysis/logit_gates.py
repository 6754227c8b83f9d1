"""Gates that read a head's logits. Larger is further outside."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats, Matrix, blocks, by_blocks, logsumexp, softmax
from .heads import LinearHead


@dataclass(frozen=True)
class MaxSoftmax:
    """Minus the top probability (Hendrycks and Gimpel, 2017)."""

    head: LinearHead

    def score(self, features: Matrix | ArrayLike) -> Floats:
        return by_blocks(lambda x: -softmax(self.head.apply(x)).max(axis=1), features)


@dataclass(frozen=True)
class Energy:
    """-logsumexp(logits) (Liu, Wang, Owens and Li, 2020)."""

    head: LinearHead

    def score(self, features: Matrix | ArrayLike) -> Floats:
        return by_blocks(lambda x: -logsumexp(self.head.apply(x)), features)


@dataclass(frozen=True)
class LogOdds:
    """logsumexp(unused / softening) - logsumexp(used / softening).

    The backbone's rows for classes that the study does not have speak for "something else".
    Softening lets several rows count, such as all the cats, where none fits well alone.
    """

    used: LinearHead
    unused: LinearHead
    softening: float = 1.0

    def score(self, features: Matrix | ArrayLike) -> Floats:
        def evidence(head: LinearHead, block: Floats) -> Floats:
            return logsumexp(head.apply(block) / self.softening)

        return by_blocks(lambda x: evidence(self.unused, x) - evidence(self.used, x), features)


@dataclass(frozen=True)
class Vim:
    """alpha |(x - origin) residual| - logsumexp(logits) (Wang, Li, Feng and Zhang, 2022)."""

    head: LinearHead
    origin: Floats
    residual: Floats
    alpha: float

    def score(self, features: Matrix | ArrayLike) -> Floats:
        def virtual_logit(block: Floats) -> Floats:
            length = np.linalg.norm((block - self.origin) @ self.residual, axis=1)
            return self.alpha * length - logsumexp(self.head.apply(block))  # type: ignore[no-any-return]

        return by_blocks(virtual_logit, features)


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
