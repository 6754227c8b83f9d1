"""All that is served, and the one definition of an answer."""

from dataclasses import dataclass
from typing import Protocol

from .arrays import Floats, Mask
from .conformal import lac_nodes, lac_sets
from .gates.base import Gate
from .heads import LinearHead
from .nodes import AddNode


class Calibrator(Protocol):
    @property
    def temperature(self) -> float:
        """How much it softens the logits overall, for the report."""

    def probabilities(self, logits: Floats) -> Floats:
        """(rows, classes) to the same."""

    def nodes(self, add: AddNode, logits: str) -> str:
        """The same formula in the exported graph."""


@dataclass(frozen=True)
class Answers:
    """The graph's outputs, under their names: three of (rows, classes), then two of (rows,)."""

    logits: Floats
    probabilities: Floats
    in_set: Mask
    gate_score: Floats
    accepted: Mask


@dataclass(frozen=True)
class Policy:
    """The part of an answer that follows from logits and a gate score, and is quick to refit."""

    calibrator: Calibrator
    set_threshold: float
    threshold: float

    def answer(self, logits: Floats, gate_score: Floats) -> Answers:
        return self.decide(logits, self.calibrator.probabilities(logits), gate_score)

    def decide(self, logits: Floats, p: Floats, gate_score: Floats) -> Answers:
        in_set = lac_sets(p, self.set_threshold)
        return Answers(logits, p, in_set, gate_score, gate_score <= self.threshold)


@dataclass(frozen=True)
class LastLayer:
    head: LinearHead
    gate: Gate
    policy: Policy

    def answer(self, features: Floats) -> Answers:
        """features: (rows, width)."""
        return self.policy.answer(self.head.logits(features), self.gate.score(features))

    def nodes(self, add: AddNode, x: str) -> dict[str, str]:
        """`answer` in the exported graph: the value that holds each field."""
        logits, score = self.head.nodes(add, x), self.gate.nodes(add, x)
        p = self.policy.calibrator.nodes(add, logits)
        return {
            "logits": logits,
            "probabilities": p,
            "in_set": lac_nodes(add, p, self.policy.set_threshold),
            "gate_score": score,
            "accepted": add("LessOrEqual", score, self.policy.threshold),
        }
