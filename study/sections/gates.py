"""What the gate refuses, with every other method of scoring beside it."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask, rows_by_value
from lastlayer.analysis.calibration_rows import (
    MIN_GROUPS_TO_CROSS_FIT,
    can_cross_fit,
    possible_sources,
    threshold_rows,
)
from lastlayer.analysis.data import Data
from lastlayer.analysis.gate_fitting import fit_gates, gate_inputs, held_out_scores
from lastlayer.analysis.gates import BASELINE, METHODS
from lastlayer.analysis.head_fitting import Head
from lastlayer.analysis.intervals import Estimate, accepted_at, auroc
from lastlayer.analysis.thresholds import (
    ClassThresholds,
    accepted_rows,
    fit_gate_thresholds,
    fit_outside_thresholds,
)
from lastlayer.cache.errors import InputError

from ..fitted import Fitted
from ..rows.names import short_name
from ..rows.split import Role, Split
from ..rows.study import Study
from ..settings import unknown
from .document import NextStep, Plot, Row, Section, Series, Table
from .galleries import gallery
from .subsets import (
    OUTSIDE,
    SHIFTED,
    SMALL,
    SMALL_BOX,
    TEST,
    UNLABELLED,
    Subset,
    gate_subsets,
    main_subset,
    sample_of_each,
)
from .words import briefly, joined, marked, photos_of

_COMPARED_ROWS_A_ROLE = 20_000
_COMPARED_ROLES = (Role.VALIDATION, Role.TEST, Role.SHIFTED, Role.OUTSIDE, Role.UNSEEN)
_LOOSE_GATE = 0.05
_AT_95 = "outside_accepted_when_95%_of_inside_are"
_HEADINGS = {
    "auroc": "Separation",
    _AT_95: "Outside accepted when 95% of the rest are",
    "its_acceptance": "Of it, accepted",
}


class Cut(NamedTuple):
    """A gate's final thresholds, and each row's decision by those that it did not help to set."""

    thresholds: ClassThresholds
    accepted: Mask


def section(fitted: Fitted) -> Section | None:
    if fitted.source is None:
        return None
    study, split, held_out = fitted.study, fitted.split, fitted.held_out
    masks = gate_subsets(study)
    accepted = {subset: split.rate(held_out.accepted, mask) for subset, mask in masks.items()}
    sentence = "A check called the gate refuses the photos that look least familiar."
    if leading := [one for one in (main_subset(split), OUTSIDE, UNLABELLED) if one in masks]:
        shares = [f"{briefly(accepted[one])} of {one.photos}" for one in leading]
        sentence += f" It accepts {joined(shares)}."
    by_score = np.argsort(held_out.gate_score, kind="stable")
    let_in = by_score[(split.has(Role.OUTSIDE) & held_out.accepted)[by_score]]
    refused = by_score[(split.has(Role.TEST, Role.SHIFTED) & ~held_out.accepted)[by_score]]
    by_kind = _most_accepted_first(study, split.rows(Role.OUTSIDE), held_out.accepted).items()
    kinds: list[Row] = [
        {"class": k, "accepted": split.rate(held_out.accepted, v)} for k, v in by_kind
    ]
    tables, outside_by_method = _compare_methods(fitted, masks)
    return Section(
        "gates",
        "What it refuses",
        sentence,
        plots=[_histogram(fitted, masks)] if masks else [],
        galleries=[
            gallery(fitted, "Outside photos that got in, most familiar first", let_in),
            gallery(fitted, "Good photos that it refused, strangest first", refused[::-1]),
        ],
        tables=[Table("outside_classes", "Outside photos accepted, by kind", kinds), *tables],
        next_steps=_next_steps(study, accepted.get(OUTSIDE), outside_by_method),
    )


def recheck_rows(fitted: Fitted) -> Ints:
    """The rows that `gate.recheck` names: of the shifted rows, or else of validation."""
    study = fitted.study
    if not (conditions := study.settings.gate.recheck):
        return np.zeros(0, int)
    role = Role[possible_sources(fitted.head)[-1].name]
    mask = study.split.has(role)
    for name, value in conditions.items():
        values = study.cache.rows[name].astype(str)
        if not (values[mask] == value).any():
            raise unknown(f"{name} of {role.word} rows", value, values[mask].unique())
        mask = mask & (values == value).to_numpy()
    if not can_cross_fit(fitted.data, np.flatnonzero(mask)):
        raise InputError(f"recheck needs {MIN_GROUPS_TO_CROSS_FIT} rows, and matches {mask.sum()}")
    return np.flatnonzero(mask)


def rechecked_photos(fitted: Fitted) -> str:
    conditions = joined([f"{k} {v}" for k, v in fitted.study.settings.gate.recheck.items()])
    return f"{photos_of(possible_sources(fitted.head)[-1])} with {conditions}"


def accepted_cells(split: Split, accepted: Mask, masks: dict[Subset, Mask]) -> Row:
    return {f"{subset.key}_accepted": split.rate(accepted, mask) for subset, mask in masks.items()}


def scores_by(fitted: Fitted, method: str) -> Floats:
    """Held out: of all rows for the served method and the baseline, and else of a sample."""
    if method == fitted.gate_method:
        return fitted.gate_scores
    scored = ~fitted.data.train
    if method != BASELINE:
        scored = sample_of_each(fitted.study, _COMPARED_ROLES, _COMPARED_ROWS_A_ROLE)
    rows = np.flatnonzero(scored | fitted.data.in_folds & fitted.data.cross_validated)
    return fitted.study.memo(_scores, fitted.head, method, rows)


def _scores(head: Head, method: str, rows: Ints) -> Floats:
    return held_out_scores(fit_gates(head, method), head.data.features, rows)


def cut_at(data: Data, scores: Floats, predicted: Ints, row_sets: list[Ints], level: float) -> Cut:
    """Accept the share `level` of each of `row_sets`."""
    row_sets = [rows[~np.isnan(scores[rows])] for rows in row_sets]
    thresholds = fit_gate_thresholds(data, scores, predicted, row_sets, level)
    return Cut(thresholds.final_fit, accepted_rows(thresholds, scores, predicted))


def served_rule(fitted: Fitted, scores: Floats) -> Cut:
    """The study's own rule for a threshold, applied to any method's scores."""
    asked, data, predicted = fitted.study.settings.gate, fitted.data, fitted.held_out.predicted
    if asked.max_outside is None:
        row_sets = threshold_rows(fitted.head, fitted.source)
        return cut_at(data, scores, predicted, row_sets, asked.accept)
    scored = replace(data, outside_classes=np.where(np.isnan(scores), -1, data.outside_classes))
    thresholds = fit_outside_thresholds(scored, scores, asked.max_outside)
    return Cut(thresholds.final_fit, accepted_rows(thresholds, scores, predicted))


def _compare_methods(
    fitted: Fitted, every: dict[Subset, Mask]
) -> tuple[list[Table], dict[str, Estimate]]:
    """The tables, and the share of outside photos that each method accepts."""
    study, split, asked = fitted.study, fitted.split, fitted.study.settings.gate
    sample = sample_of_each(study, _COMPARED_ROLES, _COMPARED_ROWS_A_ROLE)
    recheck = recheck_rows(fitted)
    predicted = fitted.held_out.predicted
    masks = {
        one: mask & sample for one, mask in every.items() if one != UNLABELLED and not one.source
    }
    rechecked_masks = dict(masks)
    if SHIFTED in masks:
        rechecked_masks[SHIFTED] = masks[SHIFTED] & np.isin(split.all_rows, recheck)
    compared, rechecked, outside = [], [], {}
    for name, method in METHODS.items():
        if method.lacks(gate_inputs(fitted.head)):
            continue
        scores = scores_by(fitted, name)
        title: Row = {"gate": marked(method.title, method.title, name == fitted.gate_method)}
        limit = served_rule(fitted, scores)
        compared.append(title | _method_cells(study, scores, limit, masks))
        if OUTSIDE in masks and (accepted := split.rate(limit.accepted, masks[OUTSIDE])):
            outside[name] = accepted
        if len(recheck):
            limit = cut_at(fitted.data, scores, predicted, [recheck], asked.accept)
            rechecked.append(title | _method_cells(study, scores, limit, rechecked_masks))
    table = partial(Table, plain=("threshold", "auroc"), headings=_HEADINGS)
    again = f"The same, set only by the {rechecked_photos(fitted)}"
    methods = table("gates", "Every method of scoring", compared, about=_about_methods(every))
    return [methods, table("gates_rechecked", again, rechecked)], outside


def _method_cells(study: Study, scores: Floats, limit: Cut, masks: dict[Subset, Mask]) -> Row:
    split = study.split
    row: Row = {
        "threshold": limit.thresholds.common.value,
        **accepted_cells(split, limit.accepted, masks),
    }
    if OUTSIDE not in masks or (inside := masks.get(SHIFTED, masks.get(TEST))) is None:
        return row
    outside = masks[OUTSIDE]
    sides, groups = (scores[inside], scores[outside]), (split.groups[inside], split.groups[outside])
    # The worst of many classes is worst partly by chance, so half picks it and half measures it.
    picking = split.positions < 0.5
    kinds = _most_accepted_first(study, np.flatnonzero(outside), limit.accepted, picking)
    worst, rows = next(iter(kinds.items()))
    measuring = rows[~picking[rows]] if len(kinds) > 1 else rows
    return row | {
        "auroc": auroc(*sides, groups),
        _AT_95: accepted_at(0.95, *sides, groups),
        "worst_outside_class": worst,
        "its_acceptance": split.rate(limit.accepted, measuring),
    }


def _most_accepted_first(
    study: Study, rows: Ints, accepted: Mask, ranked_on: Mask | None = None
) -> dict[str, Ints]:
    """`rows` by label, or by source for those without one."""

    def share(members: Ints) -> float:
        counted = members if ranked_on is None else members[ranked_on[members]]
        return float(accepted[counted].sum() / max(len(counted), 1))

    kinds = [rows[places] for places in rows_by_value(study.split.kinds[rows])]
    labels, sources = study.cache.rows["label"], study.cache.rows["source"]
    return {
        short_name(str(labels.iat[members[0]] or sources.iat[members[0]])): members
        for members in sorted(kinds, key=share, reverse=True)
    }


def _about_methods(masks: dict[Subset, Mask]) -> str:
    parts = ["Each method's threshold is set by the same rule."]
    if OUTSIDE in masks:
        parts.append(
            "Separation (AUROC) is the chance that an outside photo scores as less familiar than "
            "one of the known classes. The worst outside class is picked on half of its photos and "
            "measured on the rest. The learned gate is scored on photos that it did not learn from."
        )
    if SMALL in masks:
        parts.append(f"A small subject fills under {SMALL_BOX:.0%} of the frame.")
    if any(mask.sum() > _COMPARED_ROWS_A_ROLE for mask in masks.values()):
        parts.append(f"Larger sets are sampled down to {_COMPARED_ROWS_A_ROLE:,} photos.")
    return " ".join(parts)


def _histogram(fitted: Fitted, masks: dict[Subset, Mask]) -> Plot:
    drawn = [one for one in (TEST, OUTSIDE, SHIFTED, UNLABELLED) if one in masks]
    scores = [fitted.gate_scores[masks[one]].astype(float) for one in drawn]
    values = np.concatenate([np.zeros(0), *scores])
    edges = np.histogram_bin_edges(values, int(np.clip(np.sqrt(len(values)), 6, 60)))
    middles = ((edges[:-1] + edges[1:]) / 2).tolist()
    areas = [
        Series(one.photos, middles, (np.histogram(own, edges)[0] / len(own)).tolist(), style="area")
        for one, own in zip(drawn, scores, strict=True)
    ]
    return Plot(
        f"The gate's scores (method: {METHODS[fitted.gate_method].title})",
        areas,
        x_label="score; larger is less familiar",
        y_label="share of photos",
        marker=fitted.layer.thresholds.gate,
    )


def _next_steps(
    study: Study, now: Estimate | None, by_method: dict[str, Estimate]
) -> list[NextStep]:
    """From the share of outside photos accepted: `now`, and by each method."""
    if now is None:
        reason = (
            "Nothing shows yet whether it refuses photos of other things. Give extract a folder "
            "of them with --outside."
        )
        return [NextStep("Add outside photos.", reason)]
    if now.value < _LOOSE_GATE:
        return []
    best = min(by_method, key=lambda method: by_method[method].value)
    if by_method[best].high < now.low and study.settings.gate.max_outside is None:
        reason = (
            f"The {best} method accepts {briefly(by_method[best])} of the outside photos, not "
            f'{briefly(now)}. In a study file, set method = "{best}" under [gate].'
        )
        return [NextStep("Refuse by another method.", reason)]
    reason = (
        f"It accepts {briefly(now)} of them. Make the commonest kinds classes of their own, or "
        "lower --accept."
    )
    return [NextStep("Look at the outside photos that got in.", reason)]
