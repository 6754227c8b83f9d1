"""Hold a graph against the analysis, input by input."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lastlayer.analysis.arrays import Floats
from lastlayer.analysis.calibration import reliability
from lastlayer.analysis.last_layer import LastLayer
from lastlayer.cache.errors import InputError
from lastlayer.serve_min.model import Model
from lastlayer.serve_min.threads import in_parallel, usable_cpus

LOGIT_TOLERANCE = 1e-3
INT8_MIN_PHOTOS = 50
INT8_SAME = 0.98


@dataclass(frozen=True)
class Trial:
    """One input to the graph, the features that the analysis has for it, and its class or -1."""

    name: str
    batch: NDArray[np.float32]
    features: Floats
    label: int = -1


@dataclass(frozen=True)
class Agreement:
    """Answers count where both accept. Accuracy and ECE are (analysis, graph) on labelled rows."""

    n: int
    logit_error: float
    same_decisions: int
    both_accept: int
    same_answers: int
    labelled: int
    accuracy: tuple[float, float] | None
    ece: tuple[float, float] | None

    def in_words(self) -> str:
        text = (
            f"logits within {self.logit_error:.1e}, "
            f"{self.same_decisions:,} of {self.n:,} gate decisions the same, "
            f"and {self.same_answers:,} of the {self.both_accept:,} answers that both give"
        )
        if self.accuracy and self.ece:
            text += (
                f"; on the {self.labelled:,} with known labels, "
                f"accuracy {self.accuracy[1]:.2%} against the analysis's {self.accuracy[0]:.2%} "
                f"and ECE {self.ece[1]:.2%} against {self.ece[0]:.2%}"
            )
        return text


def verify(
    model: Model, layer: LastLayer, trials: Iterable[Trial], int8: bool, score_spread: float
) -> Agreement:
    """Raise ValueError unless the graph agrees. `score_spread` is the gate scores' scale."""
    cpus = usable_cpus()
    runs = in_parallel(
        lambda t: (t.name, t.features, t.label, model.run(t.batch)), trials, cpus, 2 * cpus
    )
    if not (done := list(runs)):
        raise InputError("none of the photos to verify on could be read")
    names, features, labels, outputs = (list(part) for part in zip(*done, strict=True))
    graph = {key: np.concatenate([output[key] for output in outputs]) for key in outputs[0]}
    answers, truth = layer.answer(np.stack(features)), np.array(labels)
    logits, p, _, scores, accepted = vars(answers).values()
    errors = np.abs(graph["logits"] - logits).max(axis=1)
    same_answer = graph["probabilities"].argmax(axis=1) == logits.argmax(axis=1)
    both, known = accepted & graph["accepted"], truth >= 0
    accuracy = ece = None
    if known.any():
        sides = [
            (q[known].max(axis=1), q[known].argmax(axis=1) == truth[known])
            for q in (p, graph["probabilities"])
        ]
        accuracy = float(sides[0][1].mean()), float(sides[1][1].mean())
        ece = reliability(*sides[0]).ece, reliability(*sides[1]).ece
    agreement = Agreement(
        len(names),
        float(errors.max()),
        int((accepted == graph["accepted"]).sum()),
        int(both.sum()),
        int((same_answer & both).sum()),
        int(known.sum()),
        accuracy,
        ece,
    )
    if int8:
        _check_int8(agreement)
        return agreement
    # Float32 cannot hold logits in the hundreds to a thousandth.
    tolerance = np.maximum(LOGIT_TOLERANCE, 1e-5 * np.abs(logits.max(axis=1)))
    # The row that set the threshold lies exactly on it, where rounding may fall either way.
    slack = 1e-3 * (score_spread + np.abs(scores))
    for what, fine in {
        "logits": errors <= tolerance,
        "probabilities": np.abs(graph["probabilities"] - p).max(axis=1)
        <= tolerance / layer.policy.calibrator.temperature + 1e-6,
        "gate score": np.abs(graph["gate_score"] - scores) <= slack,
        "gate decision": (accepted == graph["accepted"])
        | (np.abs(scores - layer.policy.threshold) <= slack),
    }.items():
        if not fine.all():
            raise InputError(
                f"the graph and the analysis differ in the {what} of {names[int(fine.argmin())]} "
                f"({agreement.in_words()}); nothing was written"
            )
    return agreement


def _check_int8(agreement: Agreement) -> None:
    if agreement.both_accept < INT8_MIN_PHOTOS:
        raise InputError(
            f"int8 must be verified on at least {INT8_MIN_PHOTOS} photos that the gate accepts "
            f"({agreement.in_words()}); nothing was written"
        )
    if (
        agreement.same_answers < INT8_SAME * agreement.both_accept
        or agreement.same_decisions < INT8_SAME * agreement.n
    ):
        raise InputError(
            f"int8 changes too much for this backbone ({agreement.in_words()}; it takes "
            f"{INT8_SAME:.0%} of each); nothing was written, so export without --int8"
        )
