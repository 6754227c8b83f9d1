"""The one definition of answer, review and refuse, in NumPy and as ONNX nodes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Floats, Ints, Mask
from ..core.nodes import AddNode, across
from .conformal import lac_nodes, lac_sets

ACCEPT_ALL = float(np.finfo(np.float32).max)  # a gate threshold that a graph and JSON can hold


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


class Ruling(NamedTuple):
    """The prediction sets, and three masks of `Decisions`."""

    in_set: Mask
    accepted: Mask
    automatic: Mask
    rivalled: Mask


@dataclass(frozen=True)
class Policy:
    """From probabilities and a gate score to a decision. The arrays go class by class.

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
    ) -> Ruling:
        """p: (rows, classes) probabilities, or only those of each row's `columns`, which must
        include its top class and its `strongest_rival`.
        """
        columns = np.arange(p.shape[1]) if columns is None else columns
        in_set = lac_sets(p, self.min_set_probabilities[columns])
        accepted = gate_score <= self.gate
        rivalled = has_rival(p, columns, predicted, self.review_probabilities)
        sure = p.max(axis=1) >= self.min_confidence
        return Ruling(in_set, accepted, accepted & sure & ~rivalled, rivalled)

    def nodes(self, add: AddNode, p: str, raw_score: str, predicted: str) -> dict[str, str]:
        """`gate_score` and `apply` in the exported graph, by the name of each output."""
        score = add("Sub", raw_score, add("Gather", self.allowances, predicted))
        accepted = add("LessOrEqual", score, self.gate)
        sure = add("GreaterOrEqual", across(add, "Max", p), self.min_confidence)
        is_top = add("Equal", add("Unsqueeze", predicted, [1]), np.arange(len(self.allowances)))
        excess = add("Where", is_top, 0.0, add("Sub", p, self.review_probabilities))
        unrivalled = add("LessOrEqual", across(add, "Max", excess), 0.0)
        return {
            "in_set": lac_nodes(add, p, self.min_set_probabilities),
            "gate_score": score,
            "accepted": accepted,
            "automatic": add("And", accepted, add("And", sure, unrivalled)),
        }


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
