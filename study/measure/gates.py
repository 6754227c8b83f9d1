"""All gates side by side."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Floats, Ints, Mask
from lastlayer.analysis.conformal import conformal_threshold
from lastlayer.analysis.cross_fitting import CrossFit
from lastlayer.analysis.gates import BASELINE, METHODS
from lastlayer.analysis.heads import LinearHead
from lastlayer.analysis.intervals import Estimate, auroc, rate
from lastlayer.cache.errors import InputError

from ..fit import gating
from ..fit.confidence import MIN_UNITS_TO_CROSS_FIT, calibration_roles, can_cross_fit
from ..fit.fitted import Fitted, Gated
from ..fit.gating import GateThreshold
from ..fit.heads import Head
from ..rows.design import Role
from ..rows.names import short_name
from ..rows.study import Study
from ..settings import unknown
from .subsets import OUTSIDE, SHIFTED, TEST, UNLABELLED, Subset, gated

COMPARED_ROWS_A_ROLE = 20_000
Acceptance = dict[Subset, Estimate | None]


class GateRow(NamedTuple):
    gate: str
    threshold: float
    accepted: Acceptance
    auroc: Estimate | None = None
    outside_at_95: Estimate | None = None
    worst_outside_class: str | None = None
    its_acceptance: Estimate | None = None


class Histogram(NamedTuple):
    threshold: float
    middles: list[float]
    shares: dict[Subset, list[float]]


@dataclass(frozen=True)
class Gates:
    """`rechecked` sets every threshold again from the rows that `gate.recheck` names."""

    accepted: Acceptance
    compared: list[GateRow]
    sampled: bool
    rechecked: list[GateRow]
    recheck_accepted: Estimate | None
    outside_classes: list[tuple[str, Estimate | None]]
    histograms: dict[str, Histogram]


def acceptance(accepted: Mask, masks: dict[Subset, Mask]) -> Acceptance:
    return {one: rate(accepted[mask]) for one, mask in masks.items()}


def recheck_rows(study: Study) -> Ints:
    """The part of the shifted rows, or else validation, that the study wants as a second basis."""
    if not (conditions := study.settings.gate.recheck):
        return np.zeros(0, int)
    role = calibration_roles(study.design)[-1]
    mask = study.design.has(role)
    for name, value in conditions.items():
        values = study.cache.rows[name].astype(str)
        if not (values[mask] == value).any():
            raise unknown(f"{name} of {role.word} rows", value, values[mask].unique())
        mask = mask & (values == value).to_numpy()
    if not can_cross_fit(study.design, np.flatnonzero(mask)):
        raise InputError(f"recheck needs {MIN_UNITS_TO_CROSS_FIT} rows, and matches {mask.sum()}")
    return np.flatnonzero(mask)


def _compared_rows(study: Study) -> Ints:
    design, roles = (
        study.design,
        (Role.VALIDATION, Role.TEST, Role.SHIFTED, Role.OUTSIDE, Role.UNSEEN),
    )
    return np.unique(
        np.concatenate([design.sample(design.rows(r), COMPARED_ROWS_A_ROLE) for r in roles])
    )


def score_all(fitted: Fitted, gate: Gated) -> dict[str, Floats]:
    """Out-of-sample scores by method: of every row for two, and of a sample for the others."""
    design, sample, scores = fitted.design, _compared_rows(fitted.study), {}
    borrows = gating.borrows_training(design, fitted.study.settings.gate.accept)
    for name, method in METHODS.items():
        rows = np.flatnonzero(~design.has(Role.TRAIN)) if name == BASELINE else sample
        if name == gate.method:
            scores[name] = gate.scored.out_of_sample
        elif not method.lacks(gate.inputs):
            scores[name] = fitted.study.memo(_scores, fitted.head, gate.linear, name, rows, borrows)
    return scores


def _scores(
    head: Head, linear: CrossFit[LinearHead], name: str, rows: Ints, borrows: bool
) -> Floats:
    return gating.score_gate(head, linear, name, rows, borrows).out_of_sample


def compare_gates(fitted: Fitted, gate: Gated, scores: dict[str, Floats]) -> Gates:
    study, design, asked = fitted.study, fitted.design, fitted.study.settings.gate
    masks, recheck, role = gated(study), recheck_rows(study), gate.calibrated.role
    sample = np.isin(design.everything, _compared_rows(study))
    shown = {
        one: mask & sample for one, mask in masks.items() if one != UNLABELLED and not one.source
    }
    limits = {
        name: gating.served_threshold(one, design, role, asked) for name, one in scores.items()
    }
    rechecked, accepted = [], fitted.judged.accepted
    for name, one in scores.items() if len(recheck) else ():
        inside = np.isin(design.everything, recheck)
        again = {part: mask & inside if part == SHIFTED else mask for part, mask in shown.items()}
        limit = gating.threshold_at(one, np.flatnonzero(inside), design, asked.accept)
        rechecked.append(_row(study, name, one, limit, again))
    drawn = [name for name in dict.fromkeys([gate.method, BASELINE]) if name in scores and masks]
    return Gates(
        acceptance(accepted, masks),
        [_row(study, name, one, limits[name], shown) for name, one in scores.items()],
        any(mask.sum() < masks[one].sum() for one, mask in shown.items()),
        rechecked,
        rate(accepted[recheck]),
        _by_class(study, accepted, design.has(Role.OUTSIDE)),
        {name: _histogram(scores[name], limits[name].whole.value, masks) for name in drawn},
    )


def _row(
    study: Study, name: str, scores: Floats, limit: GateThreshold, masks: dict[Subset, Mask]
) -> GateRow:
    start = name, limit.whole.value, acceptance(limit.accepted, masks)
    if OUTSIDE not in masks or (inside := masks.get(SHIFTED, masks.get(TEST))) is None:
        return GateRow(*start)
    outside, worst = scores[masks[OUTSIDE]], _by_class(study, limit.accepted, masks[OUTSIDE])[0]
    at_95 = rate(outside <= conformal_threshold(scores[inside], 0.95).value)
    return GateRow(*start, auroc(scores[inside], outside), at_95, *worst)


def _by_class(study: Study, accepted: Mask, mask: Mask) -> list[tuple[str, Estimate | None]]:
    """Acceptance by class, or by source for rows without one; highest first."""
    rows = study.cache.rows.loc[mask, ["label", "source"]]
    names = rows["label"].where(rows["label"] != "", rows["source"]).to_numpy()
    ordered = sorted(pd.Series(accepted[mask]).groupby(names), key=lambda pair: -pair[1].mean())
    return [(short_name(str(name)), rate(members)) for name, members in ordered]


def _histogram(scores: Floats, threshold: float, masks: dict[Subset, Mask]) -> Histogram:
    drawn = {
        one: scores[masks[one]] for one in (TEST, OUTSIDE, SHIFTED, UNLABELLED) if one in masks
    }
    values = np.concatenate([np.zeros(0), *drawn.values()]).astype(float)
    edges = np.histogram_bin_edges(values, int(np.clip(np.sqrt(len(values)), 6, 60)))
    shares = {one: (np.histogram(v, edges)[0] / len(v)).tolist() for one, v in drawn.items()}
    return Histogram(threshold, ((edges[:-1] + edges[1:]) / 2).tolist(), shares)
