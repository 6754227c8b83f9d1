"""What a gate is, and what it is fitted from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeVar, cast

from numpy.typing import ArrayLike

from ..core.arrays import Floats, Ints, Matrix, by_blocks
from ..core.nodes import AddNode
from ..heads.linear import LinearHead

Result = TypeVar("Result")


class Gate(ABC):
    """An out-of-distribution score."""

    @property
    def stored_rows(self) -> int:
        """How many training rows it keeps one by one, and so ships in an export."""
        return 0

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
        """Its terms in a weighted sum."""
        return [self.apply(x)]

    def term_nodes(self, add: AddNode, x: str) -> list[str]:
        return [self.nodes(add, x)]


@dataclass(frozen=True)
class GateInputs:
    """What a gate is fitted from.

    train: the training rows, without the `n_middle` columns from the middle layers.
    bank: a bounded sample of them, whole. outside: only for a method that lists it among its needs.
    own, unused: the backbone's outputs for the classes, and the rest. Both are empty unless it has
        an output for every class.
    """

    train: Matrix
    labels: Ints
    bank: Matrix
    outside: Matrix
    calibration_rows: int
    head: LinearHead
    own: LinearHead
    unused: LinearHead
    n_middle: int = 0
    shared: dict[object, Any] = field(default_factory=dict)

    def once(self, fit: Callable[..., Result], *options: object) -> Result:
        """`fit(self, *options)`, kept in `shared` for other gates of the same rows."""
        if (key := (fit, options)) not in self.shared:
            self.shared[key] = fit(self, *options)
        return cast(Result, self.shared[key])


class Need(Enum):
    TRAINING = "training rows"
    UNUSED_OUTPUTS = "a backbone with an output for every class, and further ones"
    CALIBRATION = "10 held-out rows"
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
            Need.CALIBRATION: inputs.calibration_rows >= 10,
            Need.OUTSIDE: inputs.outside.shape[0] >= 20,
        }
        return [need for need in self.needs if not present[need]]
