"""One row of figures for each answer, since all its probabilities would not fit in memory."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask, each_block
from lastlayer.analysis.calibration import brier_scores
from lastlayer.analysis.cross_fitting import CrossFit
from lastlayer.analysis.last_layer import Policy

from .heads import Head


@dataclass(frozen=True)
class Outcomes:
    """Row for row with the cache. Figures about a row's label mean nothing where it has none.

    A refused row has no prediction set.
    """

    predicted: Ints
    correct: Mask
    confidence: Floats
    label_probability: Floats
    brier: Floats
    covered: Mask
    set_size: Ints
    gate_score: Floats
    accepted: Mask
    automatic: Mask


def tabulate(head: Head, policies: CrossFit[Policy], gate_scores: Floats, rows: Ints) -> Outcomes:
    """Answer each of `rows` with the head and the policy that may judge it."""
    labels = head.examples.design.labels
    kinds = (
        np.int32,
        bool,
        np.float32,
        np.float32,
        np.float32,
        bool,
        np.int32,
        np.float32,
        bool,
        bool,
    )
    table = Outcomes(*(np.zeros(len(labels), kind) for kind in kinds))

    def fill(policy: Policy, judged: Ints, block: slice, logits: Floats) -> None:
        part = judged[block]
        answers = policy.answer(logits, gate_scores[part])
        p, own = answers.probabilities, (np.arange(len(part)), labels[part])
        table.predicted[part], table.confidence[part] = logits.argmax(axis=1), p.max(axis=1)
        table.label_probability[part], table.brier[part] = p[own], brier_scores(p, labels[part])
        table.covered[part] = answers.in_set[own] & answers.accepted
        table.set_size[part] = answers.in_set.sum(axis=1) * answers.accepted
        table.gate_score[part], table.accepted[part] = answers.gate_score, answers.accepted
        table.automatic[part] = answers.automatic

    for policy, places in policies.judging(rows):
        each_block(partial(fill, policy, rows[places]), head.logits(rows[places]), "logits")
    table.correct[rows] = table.predicted[rows] == labels[rows]
    return table
