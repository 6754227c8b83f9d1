"""All that is served: head, calibrator, gate and policy."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import IO, Any, Protocol

from numpy.typing import ArrayLike, NDArray

from .core.arrays import Floats, Mask, Matrix, as_matrix
from .core.nodes import AddNode
from .gates.base import Gate
from .heads.linear import LinearHead
from .policy.rule import Decisions, Policy


class Calibrator(Protocol):
    @property
    def temperature(self) -> float:
        """How much it softens the logits overall, for the report."""

    def probabilities(self, logits: Floats) -> Floats:
        """(rows, classes) to the same."""

    def nodes(self, add: AddNode, logits: str) -> str:
        """The same formula in the exported graph."""


@dataclass(frozen=True)
class Answers(Decisions):
    """With three (rows, classes) arrays. `in_set` marks each row's prediction set."""

    logits: Floats
    probabilities: Floats
    in_set: Mask


@dataclass(frozen=True)
class LastLayer:
    """A fitted head, calibrator, gate and policy, for the labels in `classes`."""

    classes: NDArray[Any]
    head: LinearHead
    calibrator: Calibrator
    gate: Gate
    policy: Policy

    def __repr__(self) -> str:
        return f"LastLayer({len(self.classes)} classes, {self.n_features} features)"

    @cached_property
    def n_features(self) -> int:
        return int(self.head.weight.shape[1])

    def answer(self, features: Matrix | ArrayLike) -> Answers:
        """features: (rows, width)."""
        features = as_matrix(features)
        logits = self.head.logits(features)
        p, predicted = self.calibrator.probabilities(logits), logits.argmax(axis=1)
        score = self.policy.gate_score(self.gate.score(features), predicted)
        in_set, accepted, automatic, rivalled = self.policy.apply(p, score, predicted)
        decisions = self.classes, predicted, p.max(axis=1), score, accepted, automatic, rivalled
        return Answers(*decisions, logits, p, in_set)

    def nodes(self, add: AddNode, x: str) -> dict[str, str]:
        """`answer` as ONNX nodes: the value that holds each of the graph's outputs."""
        logits = self.head.nodes(add, x)
        p, predicted = self.calibrator.nodes(add, logits), add("ArgMax", logits, axis=1, keepdims=0)
        decisions = self.policy.nodes(add, p, self.gate.nodes(add, x), predicted)
        return {"logits": logits, "probabilities": p, **decisions}

    def save(self, file: str | PathLike[str] | IO[bytes]) -> None:
        """Write an .npz file of plain arrays, as `numpy.savez` does."""
        from . import saved_layer  # it imports this module

        saved_layer.save(self, file)

    @staticmethod
    def load(file: str | PathLike[str] | IO[bytes]) -> "LastLayer":
        """Read what `save` wrote. Nothing is unpickled."""
        from . import saved_layer

        return saved_layer.load(file)
