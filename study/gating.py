"""Fit gates on a study's rows, and set thresholds that judge no row that set them."""

from dataclasses import dataclass

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask
from lastlayer.analysis.conformal import budget_threshold, conformal_threshold, cross_fit
from lastlayer.analysis.gates import METHODS, Gate, Material
from lastlayer.analysis.heads import LinearHead
from lastlayer.cache.matrices import Matrix, subset

from .confidence import FOLDS
from .roles import Design, Role

BANK_ROWS = 10_000
COMPARED_ROWS_A_ROLE = 20_000
SMALL_BOX = 0.1


def material(
    features: Matrix, design: Design, train: Ints, head: LinearHead, unused: LinearHead | None
) -> Material:
    return Material(
        train=subset(features, train),
        labels=design.labels[train],
        bank=subset(features, design.sample(train, BANK_ROWS)),
        validation=subset(features, design.sample(design.rows(Role.VALIDATION), BANK_ROWS)),
        head=head,
        unused=unused,
    )


@dataclass(frozen=True)
class Scored:
    """A gate and its score for each row; NaN for rows that were not asked for."""

    gate: Gate
    scores: Floats


def score_rows(method: str, fitted_from: Material, features: Matrix, rows: Ints) -> Scored:
    gate = METHODS[method].fit(fitted_from)
    scores = np.full(features.shape[0], np.nan, np.float32)
    scores[rows] = gate.score(subset(features, rows))
    return Scored(gate, scores)


def compared_rows(design: Design) -> Ints:
    """The rows on which all gates are set side by side."""
    roles = (Role.VALIDATION, Role.TEST, Role.SHIFTED, Role.OUTSIDE, Role.UNSEEN)
    return np.sort(
        np.concatenate([design.sample(design.rows(r), COMPARED_ROWS_A_ROLE) for r in roles])
    )


@dataclass(frozen=True)
class Cut:
    """A threshold and the level it guarantees; per row, a cross-fitted threshold and decision."""

    value: float
    level: float | None
    n: int
    against: float | Floats
    accepted: Mask


def cut_at_level(scores: Floats, fitting: Ints, design: Design, level: float, crossed: bool) -> Cut:
    """`crossed` is needed wherever the fitting rows are also reported on."""
    fitting = fitting[~np.isnan(scores[fitting])]
    whole = conformal_threshold(scores[fitting], level)
    against: float | Floats = whole.value
    if crossed:
        _, against = cross_fit(
            lambda rows: conformal_threshold(scores[rows], level).value,
            fitting,
            design.turns % FOLDS,
        )
    return Cut(whole.value, whole.level, whole.n, against, scores <= against)


def cut_at_budget(scores: Floats, design: Design, budget: float) -> Cut:
    fitting = np.flatnonzero(design.has(Role.OUTSIDE) & ~np.isnan(scores))
    value, against = cross_fit(
        lambda rows: budget_threshold(scores[rows], budget), fitting, design.turns % FOLDS
    )
    return Cut(value, None, len(fitting), against, scores <= against)
