"""The same answers scored against the labels before and after the user's corrections."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Ints
from lastlayer.analysis.cross_fitting import CrossFit
from lastlayer.analysis.intervals import Estimate

from ..fit.fitted import Fitted
from ..rows.design import Design, Role
from .subsets import SHIFTED, TEST, Subset


class BothLabels(NamedTuple):
    rows: Subset
    corrected_labels: Estimate | None
    original_labels: Estimate | None


class Corrected(NamedTuple):
    """`towards_model` counts the `relabelled` photos whose new label is the model's answer."""

    relabelled: int
    towards_model: int
    left_out: int
    accuracy: list[BothLabels]


def measure_corrections(fitted: Fitted) -> Corrected | None:
    design, changes = fitted.design, fitted.study.decisions.corrections
    if changes is None or not len(changes.rows):
        return None
    labels, roles = design.labels.copy(), design.roles.copy()
    labels[changes.rows], roles[changes.rows] = changes.labels, changes.roles
    original = replace(design, labels=labels, roles=roles)
    kept = design.labels[changes.rows] >= 0
    relabelled, left_out = changes.rows[kept], changes.rows[~kept]
    predicted = fitted.judged.predicted.copy()
    trained = left_out[roles[left_out] == Role.TRAIN]
    predicted[trained] = _answers_by_fold(fitted, original, trained)
    accuracy = [
        BothLabels(
            rows=subset,
            corrected_labels=design.rate(fitted.judged.correct, design.has(subset.role)),
            original_labels=original.rate(predicted == labels, original.has(subset.role)),
        )
        for subset in (TEST, SHIFTED)
        if design.has(subset.role).any() or original.has(subset.role).any()
    ]
    return Corrected(
        relabelled=len(relabelled),
        towards_model=int(np.count_nonzero(fitted.judged.correct[relabelled])),
        left_out=len(left_out),
        accuracy=accuracy,
    )


def _answers_by_fold(fitted: Fitted, original: Design, rows: Ints) -> Ints:
    """The whole fit has not seen a row that is left out, but it has seen the row's group."""
    linear = fitted.head.linear
    if linear is None or not len(rows):
        return fitted.judged.predicted[rows]
    folds = (original.fold_places * fitted.design.training_folds).astype(np.int16)
    by_fold = CrossFit(linear.fits, np.minimum(folds, len(linear.fits) - 1))
    answers: Ints = replace(fitted.head, linear=by_fold).logits(rows)[:].argmax(axis=1)
    return answers
