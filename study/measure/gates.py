"""All gates side by side."""

from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask
from lastlayer.analysis.cross_fitting import CrossFit
from lastlayer.analysis.gates import BASELINE, METHODS
from lastlayer.analysis.heads import LinearHead
from lastlayer.analysis.intervals import Estimate, accepted_at, auroc
from lastlayer.cache.errors import InputError

from ..fit import gating
from ..fit.confidence import MIN_UNITS_TO_CROSS_FIT, calibration_roles, can_cross_fit
from ..fit.fitted import Fitted, Gated
from ..fit.heads import Head
from ..fit.thresholds import GateThreshold, served_threshold, threshold_at
from ..rows.design import Design, Role
from ..rows.names import short_name
from ..rows.splits import places_by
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


def acceptance(design: Design, accepted: Mask, masks: dict[Subset, Mask]) -> Acceptance:
    return {one: design.rate(accepted, mask) for one, mask in masks.items()}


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


def _compared_rows(design: Design) -> Mask:
    roles = (Role.VALIDATION, Role.TEST, Role.SHIFTED, Role.OUTSIDE, Role.UNSEEN)
    return design.sample_of_each(roles, COMPARED_ROWS_A_ROLE)


def start_scoring(fitted: Fitted, gate: Gated, lane: Executor) -> dict[str, Future[Floats]]:
    """By each method that the study has the rows for."""
    possible = [name for name, method in METHODS.items() if not method.lacks(gate.inputs)]
    sample = _compared_rows(fitted.design)
    return {name: lane.submit(_remembered_scores, fitted, gate, name, sample) for name in possible}


def _remembered_scores(fitted: Fitted, gate: Gated, method: str, sample: Mask) -> Floats:
    """Out of sample: of every row for two methods, and of `sample` for the others."""
    if method == gate.method:
        return gate.scored.out_of_sample
    train = fitted.design.has(Role.TRAIN)
    scored = ~train if method == BASELINE else sample
    rows = np.flatnonzero(scored | train & gate.with_training)
    return fitted.study.memo(_scores, fitted.head, gate.linear, method, rows, gate.with_training)


def _scores(
    head: Head, linear: CrossFit[LinearHead], name: str, rows: Ints, with_training: bool
) -> Floats:
    gates = gating.fit_gates(head, linear, name, with_training)
    return gating.out_of_sample(gates, head.examples.features, rows)


def compare_gates(fitted: Fitted, gate: Gated, scores: dict[str, Floats]) -> Gates:
    study, design, asked = fitted.study, fitted.design, fitted.study.settings.gate
    masks, recheck, predicted = gated(study), recheck_rows(study), fitted.judged.predicted
    sample = _compared_rows(design)
    shown = {
        one: mask & sample for one, mask in masks.items() if one != UNLABELLED and not one.source
    }
    inside = np.isin(design.everything, recheck)
    again = {part: mask & inside if part == SHIFTED else mask for part, mask in shown.items()}
    compared, rechecked, histograms, accepted = [], [], {}, fitted.judged.accepted
    for name, one in scores.items():
        limit = served_threshold(fitted.head, one, predicted, gate.calibrated.role, asked)
        compared.append(_row(study, name, one, limit, shown))
        if name in (gate.method, BASELINE) and masks:
            histograms[name] = _histogram(one, limit.whole.value, masks)
        if len(recheck):
            limit = threshold_at(design, one, predicted, recheck, asked.accept)
            rechecked.append(_row(study, name, one, limit, again))
    outside = _by_class(study, design.rows(Role.OUTSIDE), accepted)
    return Gates(
        acceptance(design, accepted, masks),
        compared,
        any(mask.sum() < masks[one].sum() for one, mask in shown.items()),
        rechecked,
        design.rate(accepted, recheck),
        [(name, design.rate(accepted, rows)) for name, rows in outside.items()],
        dict(sorted(histograms.items(), key=lambda pair: pair[0] != gate.method)),
    )


def _row(
    study: Study, name: str, scores: Floats, limit: GateThreshold, masks: dict[Subset, Mask]
) -> GateRow:
    design = study.design
    start = name, limit.whole.value, acceptance(design, limit.accepted, masks)
    if OUTSIDE not in masks or (inside := masks.get(SHIFTED, masks.get(TEST))) is None:
        return GateRow(*start)
    outside = masks[OUTSIDE]
    sides, units = (scores[inside], scores[outside]), (design.units[inside], design.units[outside])
    separation = auroc(*sides, units), accepted_at(0.95, *sides, units)
    # The worst of many classes is worst partly by chance, so half picks it and half measures it.
    by_class = _by_class(study, np.flatnonzero(outside), limit.accepted, design.fold_places < 0.5)
    worst, rows = next(iter(by_class.items()))
    rows = rows[design.fold_places[rows] >= 0.5] if len(by_class) > 1 else rows
    return GateRow(*start, *separation, worst, design.rate(limit.accepted, rows))


def _by_class(
    study: Study, rows: Ints, accepted: Mask, ranking: Mask | None = None
) -> dict[str, Ints]:
    """`rows` by class, or by source for those without one. The most accepted comes first."""
    groups = [rows[places] for places in places_by(study.design.kinds[rows])]
    ranked = [members if ranking is None else members[ranking[members]] for members in groups]
    order = np.argsort(
        [-accepted[part].sum() / max(len(part), 1) for part in ranked], kind="stable"
    )
    firsts = [groups[n][0] for n in order]
    names = zip(*(study.cache.rows[one].iloc[firsts] for one in ("label", "source")), strict=True)
    return {
        short_name(label or source): groups[n]
        for n, (label, source) in zip(order, names, strict=True)
    }


def _histogram(scores: Floats, threshold: float, masks: dict[Subset, Mask]) -> Histogram:
    drawn = {
        one: scores[masks[one]] for one in (TEST, OUTSIDE, SHIFTED, UNLABELLED) if one in masks
    }
    values = np.concatenate([np.zeros(0), *drawn.values()]).astype(float)
    edges = np.histogram_bin_edges(values, int(np.clip(np.sqrt(len(values)), 6, 60)))
    shares = {one: (np.histogram(v, edges)[0] / len(v)).tolist() for one, v in drawn.items()}
    return Histogram(threshold, ((edges[:-1] + edges[1:]) / 2).tolist(), shares)
