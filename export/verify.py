"""Hold every output of a graph against `LastLayer.answer`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lastlayer.analysis.arrays import Ints, Mask
from lastlayer.analysis.calibration import reliability
from lastlayer.analysis.last_layer import Answers, LastLayer
from lastlayer.cache.errors import InputError

LOGIT_TOLERANCE = 1e-3
# Cached rows may be float16, or from another machine's decoder and arithmetic.
CACHED_LOGIT_TOLERANCE = 5e-2
INT8_MIN_PHOTOS = 50
LEAST_SAME = 0.98


def as_answers(layer: LastLayer, batches: list[dict[str, Any]]) -> Answers:
    """The graph's outputs for some batches, in the form that `LastLayer.answer` gives."""
    outputs = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    top, confidence = outputs["logits"].argmax(axis=1), outputs["probabilities"].max(axis=1)
    rivalled = layer.thresholds.apply(outputs["probabilities"], outputs["gate_score"], top)[-1]
    return Answers(layer.classes, top, confidence, rivalled=rivalled, **outputs)


@dataclass(frozen=True)
class Pairing:
    """The graph's answers to named inputs, beside the analysis's. A label is a class or -1."""

    names: list[str]
    labels: Ints
    graph: Answers
    expected: Answers

    @property
    def same_decisions(self) -> Mask:
        return self.graph.accepted == self.expected.accepted  # type: ignore[no-any-return]

    @property
    def same_answers(self) -> Mask:
        """For the inputs that both accept."""
        same = self.graph.predicted == self.expected.predicted
        return same[self.graph.accepted & self.expected.accepted]  # type: ignore[no-any-return]

    def in_words(self) -> str:
        error, answers = np.abs(self.graph.logits - self.expected.logits).max(), self.same_answers
        text = f"logits within {error:.1e}, "
        text += f"{self.same_decisions.sum():,} of {len(self.names):,} gate decisions the same"
        if len(answers):
            text += f", and {answers.sum():,} of the {len(answers):,} answers that both give"
        if (known := self.labels >= 0).any():
            text += f"; on the {known.sum():,} with held-out labels, the graph has "
            text += f"{self._scores(self.graph)} and the analysis {self._scores(self.expected)}"
        return text

    def _scores(self, side: Answers) -> str:
        p, labels = side.probabilities[self.labels >= 0], self.labels[self.labels >= 0]
        right = p.argmax(axis=1) == labels
        return f"accuracy {right.mean():.2%} with ECE {reliability(p.max(axis=1), right).ece:.2%}"


def check_equal(pair: Pairing, layer: LastLayer, score_spread: float, tolerance: float) -> None:
    """Every output, up to rounding. `score_spread` is the scale of the gate's scores."""
    graph, expected = pair.graph, pair.expected
    # Float32 cannot hold logits in the hundreds to a thousandth.
    logit_slack = tolerance * np.maximum(
        1, np.abs(expected.logits.max(axis=1, keepdims=True)) / 100
    )
    p_slack = logit_slack / layer.calibrator.temperature + 1e-6
    score_slack = tolerance * (score_spread + np.abs(expected.gate_score))
    # The row that set a threshold lies exactly on it, so decisions are held to the graph's own
    # probabilities and scores, which are held to the analysis.
    in_set, accepted, automatic, _ = layer.thresholds.apply(
        graph.probabilities, graph.gate_score, graph.predicted
    )
    for what, fine in {
        "logits": np.abs(graph.logits - expected.logits) <= logit_slack,
        "probabilities": np.abs(graph.probabilities - expected.probabilities) <= p_slack,
        "gate score": np.abs(graph.gate_score - expected.gate_score) <= score_slack,
        "gate decision": graph.accepted == accepted,
        "review decision": graph.automatic == automatic,
        "prediction set": graph.in_set == in_set,
    }.items():
        if not fine.all():
            raise InputError(
                f"the graph and the analysis differ in the {what} of "
                f"{pair.names[np.argwhere(~fine)[0, 0]]} ({pair.in_words()}); nothing was written"
            )


def check_alike(pair: Pairing, change: str, way_out: str) -> None:
    """For two precisions, which cannot be equal. One difference among few photos shows nothing."""
    for same in (pair.same_answers, pair.same_decisions):
        if (~same).sum() > (1 - LEAST_SAME) * len(same) + (len(same) < INT8_MIN_PHOTOS):
            raise InputError(
                f"{change} changes too much for this backbone ({pair.in_words()}; it takes "
                f"{LEAST_SAME:.0%} of each); nothing was written, so {way_out}"
            )
