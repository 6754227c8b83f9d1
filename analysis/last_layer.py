"""All that is served, and the one definition of an answer."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import IO, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .core.arrays import Floats, Ints, Mask, Matrix, as_matrix
from .core.nodes import AddNode, across
from .gates.base import Gate
from .heads.linear import LinearHead
from .policy.conformal import lac_nodes, lac_sets

ACCEPT_ALL = float(np.finfo(np.float32).max)  # a gate threshold that a graph and JSON can hold


class Calibrator(Protocol):
    @property
    def temperature(self) -> float:
        """How much it softens the logits overall, for the report."""

    def probabilities(self, logits: Floats) -> Floats:
        """(rows, classes) to the same."""

    def nodes(self, add: AddNode, logits: str) -> str:
        """The same formula in the exported graph."""


@dataclass(frozen=True)
class Decisions:
    """Row for row. `predicted` is the place of the top class in `classes`.

    A row that the gate has `accepted` is answered if it is `automatic`, and otherwise reviewed.
    A `rivalled` row is never automatic: it may be of a class that must not be missed.
    """

    classes: NDArray[Any]
    predicted: Ints
    confidence: Floats
    gate_score: Floats
    accepted: Mask
    automatic: Mask
    rivalled: Mask

    @property
    def label(self) -> NDArray[Any]:
        """The top class, even of a refused row."""
        return self.classes[self.predicted]

    @property
    def decision(self) -> NDArray[np.str_]:
        return np.select([self.automatic, self.accepted], ["answer", "review"], "refuse")


@dataclass(frozen=True)
class Answers(Decisions):
    """With three (rows, classes) arrays. `in_set` marks each row's prediction set."""

    logits: Floats
    probabilities: Floats
    in_set: Mask


@dataclass(frozen=True)
class Thresholds:
    """The arrays go class by class.

    gate: the largest gate score that is accepted.
    allowances: taken off the gate score of rows with that top class, if it varies more than most.
    min_set_probabilities: a class is in the prediction set from this probability on.
    min_confidence: an answer with a lower probability goes to review.
    review_probabilities: so does an answer that leaves another class more than this probability.
    """

    gate: float
    allowances: Floats
    min_set_probabilities: Floats
    min_confidence: float
    review_probabilities: Floats

    def gate_score(self, raw_score: Floats, predicted: Ints) -> Floats:
        return raw_score - self.allowances[predicted]

    def apply(
        self, p: Floats, gate_score: Floats, predicted: Ints, columns: Ints | None = None
    ) -> tuple[Mask, Mask, Mask, Mask]:
        """The prediction sets, then `accepted`, `automatic` and `rivalled` of `Decisions`.

        p: (rows, classes) probabilities, or only those of each row's `columns`, which must include
        its top class and its `strongest_rival`.
        """
        columns = np.arange(p.shape[1]) if columns is None else columns
        accepted = gate_score <= self.gate
        rivalled = has_rival(p, columns, predicted, self.review_probabilities)
        sure = (p.max(axis=1) >= self.min_confidence) & ~rivalled
        return (
            lac_sets(p, self.min_set_probabilities[columns]),
            accepted,
            accepted & sure,
            rivalled,
        )


def has_rival(p: Floats, columns: Ints, predicted: Ints, review_probabilities: Floats) -> Mask:
    """For each row, whether a class other than its top one is above its review probability."""
    above = (p > review_probabilities[columns]) & (columns != predicted[:, None])
    return np.asarray(above.any(axis=1))


def strongest_rival(p: Floats, predicted: Ints, review_probabilities: Floats) -> Ints:
    """For each row, the other class that comes nearest to sending it to review."""
    if (review_probabilities >= 1).all():
        return predicted
    excess = p - review_probabilities
    excess[np.arange(len(p)), predicted] = -np.inf
    return excess.argmax(axis=1)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class LastLayer:
    """A fitted head, calibrator, gate and thresholds, for the labels in `classes`."""

    classes: NDArray[Any]
    head: LinearHead
    calibrator: Calibrator
    gate: Gate
    thresholds: Thresholds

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
        score = self.thresholds.gate_score(self.gate.score(features), predicted)
        in_set, accepted, automatic, rivalled = self.thresholds.apply(p, score, predicted)
        decisions = self.classes, predicted, p.max(axis=1), score, accepted, automatic, rivalled
        return Answers(*decisions, logits, p, in_set)

    def nodes(self, add: AddNode, x: str) -> dict[str, str]:
        """`answer` as ONNX nodes: the value that holds each of the graph's outputs."""
        limits, logits = self.thresholds, self.head.nodes(add, x)
        p, predicted = self.calibrator.nodes(add, logits), add("ArgMax", logits, axis=1, keepdims=0)
        score = add("Sub", self.gate.nodes(add, x), add("Gather", limits.allowances, predicted))
        accepted = add("LessOrEqual", score, limits.gate)
        sure = add("GreaterOrEqual", across(add, "Max", p), limits.min_confidence)
        is_top = add("Equal", add("Unsqueeze", predicted, [1]), np.arange(len(self.classes)))
        excess = add("Where", is_top, 0.0, add("Sub", p, limits.review_probabilities))
        unrivalled = add("LessOrEqual", across(add, "Max", excess), 0.0)
        return {
            "logits": logits,
            "probabilities": p,
            "in_set": lac_nodes(add, p, limits.min_set_probabilities),
            "gate_score": score,
            "accepted": accepted,
            "automatic": add("And", accepted, add("And", sure, unrivalled)),
        }

    def save(self, file: str | PathLike[str] | IO[bytes]) -> None:
        """Write an .npz file of plain arrays, as `numpy.savez` does."""
        from . import saved_layer  # it imports this module

        saved_layer.save(self, file)

    @staticmethod
    def load(file: str | PathLike[str] | IO[bytes]) -> "LastLayer":
        """Read what `save` wrote. Nothing is unpickled."""
        from . import saved_layer

        return saved_layer.load(file)
