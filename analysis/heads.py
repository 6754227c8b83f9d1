"""A linear last layer."""

from dataclasses import dataclass

from numpy.typing import ArrayLike

from .arrays import Floats, Ints, Matrix, by_blocks
from .nodes import AddNode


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

    def rows(self, index: Ints) -> "LinearHead":
        return LinearHead(self.weight[index], self.bias[index])
