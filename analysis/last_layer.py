"""All that is served, and the one definition of an answer."""

from dataclasses import dataclass
from typing import Protocol

from .arrays import Floats, Ints, Mask
from .conformal import lac_nodes, lac_sets
from .gates.base import Gate
from .heads import LinearHead
from .nodes import AddNode, across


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
    """The graph's outputs, under their names: three of (rows, classes), then three of (rows,).

    An accepted row that is not `automatic` goes to a person.
    """

    logits: Floats
    probabilities: Floats
    in_set: Mask
    gate_score: Floats
    accepted: Mask
    automatic: Mask


@dataclass(frozen=True)
class Policy:
    """The part of an answer that follows from logits and a gate's score, and is quick to refit.

    The arrays go class by class. The top class's allowance is taken off the gate's score, which
    makes room for a class that varies more than the others.
    """

    calibrator: Calibrator
    set_thresholds: Floats
    threshold: float
    allowances: Floats
    min_confidence: float = 0.0

    def answer(self, logits: Floats, score: Floats) -> Answers:
        gate_score = self.gate_score(score, logits.argmax(axis=1))
        return self.decide(logits, self.calibrator.probabilities(logits), gate_score)

    def decide(self, logits: Floats, p: Floats, gate_score: Floats) -> Answers:
        passed = self.passes(gate_score, p.max(axis=1))
        return Answers(logits, p, self.in_set(p), gate_score, *passed)

    def gate_score(self, score: Floats, predicted: Ints) -> Floats:
        return score - self.allowances[predicted]

    def passes(self, gate_score: Floats, confidence: Floats) -> tuple[Mask, Mask]:
        """Accepted, and answered automatically."""
        accepted = gate_score <= self.threshold
        return accepted, accepted & (confidence >= self.min_confidence)

    def in_set(self, p: Floats, classes: Ints | None = None) -> Mask:
        """`p` is of every class, or of each row's `classes`, among which is its top one."""
        return lac_sets(p, self.set_thresholds if classes is None else self.set_thresholds[classes])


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
        policy, logits = self.policy, self.head.nodes(add, x)
        p = policy.calibrator.nodes(add, logits)
        allowance = add("Gather", policy.allowances, add("ArgMax", logits, axis=1, keepdims=0))
        score = add("Sub", self.gate.nodes(add, x), allowance)
        accepted = add("LessOrEqual", score, policy.threshold)
        sure = add("GreaterOrEqual", across(add, "Max", p), policy.min_confidence)
        return {
            "logits": logits,
            "probabilities": p,
            "in_set": lac_nodes(add, p, policy.set_thresholds),
            "gate_score": score,
            "accepted": accepted,
            "automatic": add("And", accepted, sure),
        }
