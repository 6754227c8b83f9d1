"""Every output of a graph, beside `LastLayer.answer` for the same inputs."""

from typing import Any

import numpy as np

from lastlayer.analysis.core.arrays import Floats
from lastlayer.analysis.last_layer import LastLayer
from lastlayer.analysis.statistics.calibration_error import reliability
from lastlayer.cache.errors import InputError

from .trials import INT8_MIN_PHOTOS, Trial

LEAST_SAME = 0.98

# A trial, the graph's outputs for it, and the features that the analysis is given for it.
Result = tuple[Trial, dict[str, Any], Floats]


class Comparison:
    """`same_answers` is for the inputs that both accept."""

    def __init__(self, layer: LastLayer, results: list[Result]) -> None:
        trials, outputs, features = zip(*results, strict=True)
        self.graph = {name: np.concatenate([one[name] for one in outputs]) for name in outputs[0]}
        self.layer, self.expected = layer, layer.answer(np.concatenate(features))
        sizes = list(map(len, features))
        self.names = np.repeat([trial.name for trial in trials], sizes)
        self.labels = np.repeat([trial.label for trial in trials], sizes)
        self.predicted = self.graph["logits"].argmax(axis=1)
        self.same_decisions = self.graph["accepted"] == self.expected.accepted
        both_accept = self.graph["accepted"] & self.expected.accepted
        self.same_answers = (self.predicted == self.expected.predicted)[both_accept]

    def __str__(self) -> str:
        text = f"logits within {np.abs(self.graph['logits'] - self.expected.logits).max():.1e}, "
        text += f"{self.same_decisions.sum():,} of {len(self.names):,} gate decisions the same"
        if len(answers := self.same_answers):
            text += f", and {answers.sum():,} of the {len(answers):,} answers that both give"
        if known := np.sum(self.labels >= 0):
            text += f"; on the {known:,} with held-out labels, "
            text += f"the graph has {self._scores(self.graph['probabilities'])} "
            text += f"and the analysis {self._scores(self.expected.probabilities)}"
        return text

    def _scores(self, probabilities: Floats) -> str:
        p, labels = probabilities[self.labels >= 0], self.labels[self.labels >= 0]
        right = p.argmax(axis=1) == labels
        return f"accuracy {right.mean():.2%} with ECE {reliability(p.max(axis=1), right).ece:.2%}"

    def check_equal(self, tolerance: float, usual_scores: Floats) -> None:
        if difference := self.difference(tolerance, usual_scores):
            raise InputError(
                f"the graph and the analysis differ in {difference} ({self}); nothing was written"
            )

    def difference(self, tolerance: float, usual_scores: Floats) -> str:
        """The first output that is off by more than rounding. `usual_scores` scale the gate's."""
        graph, expected = self.graph, self.expected
        # Float32 cannot hold logits in the hundreds to a thousandth.
        top_logits = np.abs(expected.logits.max(axis=1, keepdims=True))
        logit_slack = tolerance * np.maximum(1, top_logits / 100)
        p_slack = logit_slack / self.layer.calibrator.temperature + 1e-6
        known = usual_scores[np.isfinite(usual_scores)]  # a row may have no held-out score
        spread = float(known.std()) if len(known) else 0
        score_slack = tolerance * ((spread or 1) + np.abs(expected.gate_score))
        # The row that set a threshold lies exactly on it, so decisions are held to the graph's own
        # probabilities and scores, which are held to the analysis.
        in_set, accepted, automatic, _ = self.layer.policy.apply(
            graph["probabilities"], graph["gate_score"], self.predicted
        )
        for what, fine in {
            "logits": np.abs(graph["logits"] - expected.logits) <= logit_slack,
            "probabilities": np.abs(graph["probabilities"] - expected.probabilities) <= p_slack,
            "gate score": np.abs(graph["gate_score"] - expected.gate_score) <= score_slack,
            "gate decision": graph["accepted"] == accepted,
            "review decision": graph["automatic"] == automatic,
            "prediction set": graph["in_set"] == in_set,
        }.items():
            if not fine.all():
                return f"the {what} of {self.names[np.argwhere(~fine)[0, 0]]}"
        return ""

    def check_alike(self, precision: str, advice: str) -> None:
        """For two precisions, which cannot be equal. One difference among few shows nothing."""
        for same in (self.same_answers, self.same_decisions):
            if (~same).sum() > (1 - LEAST_SAME) * len(same) + (len(same) < INT8_MIN_PHOTOS):
                raise InputError(
                    f"{precision} changes too much for this backbone ({self}; it takes "
                    f"{LEAST_SAME:.0%} of each); nothing was written, so {advice}"
                )
