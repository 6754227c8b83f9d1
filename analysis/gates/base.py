"""What a gate is, and what it is fitted from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeVar, cast

from numpy.typing import ArrayLike

from ..arrays import Floats, Ints, Matrix, by_blocks
from ..heads import LinearHead
from ..nodes import AddNode

Result = TypeVar("Result")


class Gate(ABC):
    def score(self, features: Matrix | ArrayLike) -> Floats:
        """(rows, width) to (rows,). Larger means further outside."""
        return by_blocks(self.apply, features)

    @abstractmethod
    def apply(self, x: Floats) -> Floats:
        """`score` for a block that is already checked."""

    @abstractmethod
    def nodes(self, add: AddNode, x: str) -> str:
        """The same formula in the exported graph."""

    def terms(self, x: Floats) -> list[Floats]:
        """What it adds to a weighted sum."""
        return [self.apply(x)]

    def term_nodes(self, add: AddNode, x: str) -> list[str]:
        return [self.nodes(add, x)]


@dataclass(frozen=True)
class GateInputs:
    """`bank` is a bounded sample of `train`. `unused` holds the backbone's rows not in `head`.

    Only a method that says it needs `outside` rows may read them.
    """

    train: Matrix
    labels: Ints
    bank: Matrix
    outside: Matrix
    validation_rows: int
    head: LinearHead
    unused: LinearHead
    shared: dict[object, Any] = field(default_factory=dict)

    def once(self, fit: Callable[..., Result], *options: object) -> Result:
        """`fit(train, labels, *options)`, kept in `shared` for other gates of the same rows."""
        if (key := (fit, options)) not in self.shared:
            self.shared[key] = fit(self.train, self.labels, *options)
        return cast(Result, self.shared[key])


class Need(Enum):
    TRAINING = "training rows"
    UNUSED_OUTPUTS = "unused rows in the backbone's own head"
    VALIDATION = "10 validation rows"
    OUTSIDE = "20 outside photos"


@dataclass(frozen=True)
class Method:
    title: str
    fit: Callable[[GateInputs], Gate]
    needs: tuple[Need, ...] = (Need.TRAINING,)

    def lacks(self, inputs: GateInputs) -> list[Need]:
        present = {
            Need.TRAINING: len(inputs.labels) > 0,
            Need.UNUSED_OUTPUTS: len(inputs.unused.bias) > 0,
            Need.VALIDATION: inputs.validation_rows >= 10,
            Need.OUTSIDE: inputs.outside.shape[0] >= 20,
        }
        return [need for need in self.needs if not present[need]]
