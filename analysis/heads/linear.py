"""A linear last layer."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats, Ints, Matrix, by_blocks
from ..core.nodes import AddNode

ABSENT_LOGIT = -1e4  # the bias of a class that had no training rows


@dataclass(frozen=True)
class LinearHead:
    """weight: (classes, width). bias: (classes,)."""

    weight: Floats
    bias: Floats

    def logits(self, features: Matrix | ArrayLike) -> Floats:
        """(rows, width) to (rows, classes)."""
        return by_blocks(self.apply, features, self.weight.shape[1])

    def apply(self, block: Floats) -> Floats:
        """`logits` for a block that is already checked."""
        logits: Floats = block @ self.weight.T
        logits += self.bias
        return logits

    def nodes(self, add: AddNode, x: str) -> str:
        return add("Gemm", x, self.weight, self.bias, transB=1)

    def times(self, factor: float) -> Self:
        """With its logits multiplied. A class that it never predicts stays so."""
        bias = np.where(self.bias > ABSENT_LOGIT / 2, factor * self.bias, self.bias)
        return replace(self, weight=factor * self.weight, bias=bias)

    def padded(self, width: int) -> Self:
        """For rows of `width` columns, of which it reads only the first."""
        return replace(
            self, weight=np.pad(self.weight, [(0, 0), (0, width - self.weight.shape[1])])
        )

    def rows(self, index: Ints) -> "LinearHead":
        return LinearHead(self.weight[index], self.bias[index])


def skill(predicted: Ints, labels: Ints, classes: int) -> float:
    """Balanced accuracy on a scale from 0, for guessing or worse, to 1."""
    counts = np.bincount(labels)
    recalls = np.bincount(labels, predicted == labels)[counts > 0] / counts[counts > 0]
    return max(float(recalls.mean()) * classes - 1, 0) / max(classes - 1, 1)
