"""Temperatures and prediction sets, fitted on validation or cross-fitted on shifted rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lastlayer.analysis import conformal
from lastlayer.analysis.arrays import Floats, Ints, Mask, blocks, softmax
from lastlayer.analysis.calibration import brier_scores, negative_log_likelihoods
from lastlayer.analysis.conformal import Threshold
from lastlayer.analysis.temperature import Calibration, calibrate
from lastlayer.cache.errors import InputError
from lastlayer.cache.matrices import Matrix, held_if_small, subset

from .roles import Design, Role

FOLDS = 5


@dataclass(frozen=True)
class Pass:
    """A temperature, the rows that may fit things under it, and the rows that it may judge."""

    temperature: float
    fitting: Ints
    judged: Ints


@dataclass(frozen=True)
class Answers:
    """Per row; NaN outside the test and shifted rows."""

    confidence: Floats
    nll: Floats
    brier: Floats


@dataclass(frozen=True)
class Scaling:
    """The first pass holds the temperature from all fitting rows; any others are its folds."""

    calibration: Calibration
    passes: list[Pass]
    answers: Answers


def probabilities(logits: Matrix, rows: Ints, temperature: float) -> Iterator[tuple[Ints, Floats]]:
    for part, block in blocks(subset(logits, rows), "logits"):
        yield rows[part], softmax(block, temperature)


def answer(logits: Matrix, labels: Ints, passes: list[Pass]) -> Answers:
    answers = Answers(*np.full((3, len(labels)), np.nan, np.float32))
    for one in passes:
        for rows, p in probabilities(logits, one.judged, one.temperature):
            answers.confidence[rows] = p.max(axis=1)
            answers.nll[rows] = negative_log_likelihoods(p, labels[rows])
            answers.brier[rows] = brier_scores(p, labels[rows])
    return answers


def fit_scaling(logits: Matrix, design: Design, basis: Role, learnt: Mask) -> Scaling:
    """Fit one temperature on the rows of `basis`.

    Rows of a class that the head has not `learnt` are left out: no temperature can help them.
    """

    def fit(rows: Ints) -> Calibration:
        usable = rows[learnt[design.labels[rows]]]
        if not len(usable):
            raise InputError(f"no {basis.word} row is of a class that has training rows")
        return calibrate(held_if_small(subset(logits, usable)), design.labels[usable])

    fitting = design.rows(basis)
    calibration = fit(fitting)
    judged = np.setdiff1d(design.rows(Role.TEST, Role.SHIFTED), fitting)
    passes = [Pass(calibration.temperature, fitting, judged)]
    if basis == Role.SHIFTED:
        for fold in range(FOLDS):
            held = design.turns[fitting] % FOLDS == fold
            passes.append(Pass(fit(fitting[~held]).temperature, fitting[~held], fitting[held]))
    return Scaling(calibration, passes, answer(logits, design.labels, passes))


@dataclass(frozen=True)
class Sets:
    """One method's threshold, and each test and shifted row's coverage and set size."""

    threshold: Threshold
    covered: Mask
    size: Ints


def fit_sets(
    logits: Matrix, design: Design, passes: list[Pass], coverage: float
) -> dict[str, Sets]:
    """LAC and randomised APS. `logits` must be out of sample on every fitting row."""
    labels, n = design.labels, len(design.labels)
    uniform = (design.lots / 2.0**64).astype(np.float32)
    sets: dict[str, Sets] = {}
    for one in passes:
        scores = [
            (
                conformal.lac_scores(p, labels[rows]),
                conformal.aps_scores(p, labels[rows], uniform[rows]),
            )
            for rows, p in probabilities(logits, one.fitting, one.temperature)
        ]
        lac, aps = (
            conformal.conformal_threshold(np.concatenate(side), coverage)
            for side in zip(*scores, strict=True)
        )
        for name, threshold in (("LAC", lac), ("APS", aps)):
            sets.setdefault(name, Sets(threshold, np.zeros(n, bool), np.zeros(n, np.int32)))
        for rows, p in probabilities(logits, one.judged, one.temperature):
            members = conformal.lac_sets(p, lac.value)
            sets["LAC"].covered[rows] = members[np.arange(len(rows)), labels[rows]]
            sets["LAC"].size[rows] = members.sum(axis=1)
            own = conformal.aps_scores(p, labels[rows], uniform[rows])
            sets["APS"].covered[rows] = own <= aps.value
            sets["APS"].size[rows] = conformal.aps_sizes(p, uniform[rows], aps.value)
    return sets


def top_probabilities(logits: Matrix, temperature: float) -> Floats:
    everything = np.arange(logits.shape[0])
    return np.concatenate(
        [p.max(axis=1) for _, p in probabilities(logits, everything, temperature)]
    )
