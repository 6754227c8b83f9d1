"""Calibrators and prediction sets, and the rows that set them."""

from collections.abc import Iterator

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask, blocks
from lastlayer.analysis.conformal import Threshold, conformal_threshold, lac_scores, rows_needed
from lastlayer.analysis.cross_fitting import CrossFit, cross_fit
from lastlayer.analysis.temperature import Calibration, calibrate
from lastlayer.cache.errors import InputError
from lastlayer.cache.matrices import held_if_small, subset

from ..rows.design import Design, Role
from .heads import Head

MIN_SHIFTED_TO_SERVE = 500
MAX_SHIFTED_DROP = 0.15
MIN_UNITS_TO_CROSS_FIT = 50
CALIBRATION_ROWS = 20_000


def can_cross_fit(design: Design, rows: Ints) -> bool:
    return len(np.unique(design.fold_order[rows])) >= MIN_UNITS_TO_CROSS_FIT


def calibration_roles(design: Design) -> list[Role]:
    """The roles whose rows can set a calibrator and thresholds."""
    if not design.has(Role.VALIDATION).any():
        return []
    enough = can_cross_fit(design, design.rows(Role.SHIFTED))
    return [Role.VALIDATION, Role.SHIFTED] if enough else [Role.VALIDATION]


def choose_calibration_role(design: Design, correct: Mask, asked: str) -> Role | None:
    roles = calibration_roles(design)
    if asked == "shifted" and Role.SHIFTED not in roles:
        raise InputError(
            f'serve_from = "shifted" needs validation rows and {MIN_UNITS_TO_CROSS_FIT} '
            "shifted photos"
        )
    if asked == "validation" or Role.SHIFTED not in roles:
        return roles[0] if roles else None
    home, shifted = (correct[design.rows(role)] for role in roles)
    close = abs(home.mean() - shifted.mean()) <= MAX_SHIFTED_DROP
    trusted = len(shifted) >= MIN_SHIFTED_TO_SERVE and close
    return Role.SHIFTED if trusted or asked == "shifted" else Role.VALIDATION


def threshold_rows(design: Design, role: Role, level: float) -> Ints:
    """The rows of `role`; unseen training rows join a validation set too small for `level`."""
    too_few = role == Role.VALIDATION and len(design.rows(role)) < rows_needed(level)
    return (
        design.rows(Role.TRAIN, role) if too_few and not design.training_seen else design.rows(role)
    )


def fit_calibrators(head: Head, role: Role) -> CrossFit[Calibration]:
    """Rows of a class that the head has not learnt are left out: no calibrator can help them."""
    design = head.examples.design
    usable = design.sample(
        np.flatnonzero(design.has(role) & head.learnt[design.labels]), CALIBRATION_ROWS
    )
    if not len(usable):
        raise InputError(f"no {role.word} row is of a class that has training rows")
    logits = held_if_small(head.logits(usable))

    def fit(rows: Ints, _: int) -> Calibration:
        kept = np.flatnonzero(np.isin(usable, rows))
        return calibrate(held_if_small(subset(logits, kept)), design.labels[usable[kept]])

    return cross_fit(fit, usable, design.folds)


def probabilities(head: Head, rows: Ints, fitted: Calibration) -> Iterator[tuple[Ints, Floats]]:
    for part, logits in blocks(head.logits(rows), "logits"):
        yield rows[part], fitted.calibrator.probabilities(logits)


def fit_sets(
    head: Head, calibrations: CrossFit[Calibration], role: Role, coverage: float
) -> CrossFit[Threshold]:
    design = head.examples.design

    def fit(rows: Ints, fold: int) -> Threshold:
        parts = probabilities(head, rows, calibrations.without(fold))
        scores = np.concatenate([lac_scores(p, design.labels[part]) for part, p in parts])
        return conformal_threshold(scores, coverage)

    rows = threshold_rows(design, role, coverage)
    rows = design.sample(rows[head.learnt[design.labels[rows]]], CALIBRATION_ROWS)
    return cross_fit(fit, rows, design.folds)
