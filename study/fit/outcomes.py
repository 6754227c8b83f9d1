"""One row of figures for each answer, since all its probabilities would not fit in memory.

Beliefs cost a pass over the features, and no threshold changes them. Outcomes follow at once.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask, each_block
from lastlayer.analysis.calibration import brier_scores
from lastlayer.analysis.cross_fitting import NO_FOLD, CrossFit, fixed
from lastlayer.analysis.last_layer import Policy
from lastlayer.analysis.temperature import Calibration

from .heads import Head


@dataclass(frozen=True)
class Beliefs:
    """Row for row with the cache. Figures about a row's label mean nothing where it has none."""

    predicted: Ints
    correct: Mask
    confidence: Floats
    label_probability: Floats
    brier: Floats


@dataclass(frozen=True)
class Outcomes(Beliefs):
    """A refused row has no prediction set, so it is not `covered`."""

    covered: Mask
    gate_score: Floats
    accepted: Mask
    automatic: Mask


def believe(head: Head, calibrations: CrossFit[Calibration], rows: Ints) -> Beliefs:
    """Each of `rows` by the head and the calibrator that may judge it."""
    labels = head.examples.design.labels
    predicted, correct = np.zeros(len(labels), np.int32), np.zeros(len(labels), bool)
    confidence, label_probability, brier = np.zeros((3, len(labels)), np.float32)

    def fill(fit: Calibration, judged: Ints, block: slice, logits: Floats) -> None:
        part, places = judged[block], np.arange(len(logits))
        p, predicted[part] = fit.calibrator.probabilities(logits), logits.argmax(axis=1)
        confidence[part] = p[places, predicted[part]]
        label_probability[part] = p[places, labels[part]]
        brier[part] = brier_scores(p, labels[part])

    for fit, places in calibrations.judging(rows):
        each_block(partial(fill, fit, rows[places]), head.logits(rows[places]), "logits")
    correct[rows] = predicted[rows] == labels[rows]
    return Beliefs(predicted, correct, confidence, label_probability, brier)


def believe_all(head: Head, calibrations: CrossFit[Calibration]) -> tuple[Beliefs, Beliefs]:
    """Out of sample, and as served. Most rows are judged by the served fit, and answered once."""
    rows, whole, apart = head.examples.design.everything, head, calibrations.judge != NO_FOLD
    if head.linear and len(head.linear.fits) > 1:
        whole = replace(head, linear=fixed(head.linear.whole, len(rows)))
        apart |= head.linear.judge != NO_FOLD
    served = believe(whole, fixed(calibrations.whole, len(rows)), rows)
    again = vars(believe(head, calibrations, rows[apart]))
    judged = {name: np.where(apart, again[name], one) for name, one in vars(served).items()}
    return Beliefs(**judged), served


def tabulate(
    beliefs: Beliefs, labels: Ints, policies: CrossFit[Policy], scores: Floats
) -> Outcomes:
    """Each row by the policy that may judge it. One whose gate score is NaN is not accepted."""
    covered, accepted, automatic = np.zeros((3, len(labels)), bool)
    gate_score = np.zeros(len(labels), np.float32)
    for policy, rows in policies.judging(np.arange(len(labels))):
        predicted, confidence = beliefs.predicted[rows], beliefs.confidence[rows]
        gate_score[rows] = policy.gate_score(scores[rows], predicted)
        accepted[rows], automatic[rows] = policy.passes(gate_score[rows], confidence)
        p = np.stack([confidence, beliefs.label_probability[rows]]).T
        covered[rows] = policy.in_set(p, np.stack([predicted, labels[rows]]).T)[:, 1]
    return Outcomes(
        **vars(beliefs),
        covered=covered & accepted,
        gate_score=gate_score,
        accepted=accepted,
        automatic=automatic,
    )
