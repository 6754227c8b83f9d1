"""What the gate refuses, with every other method of scoring beside it."""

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
)
from .words import briefly, in_words, joined, listed, marked, photos_of

_COMPARED_ROWS_A_ROLE = 20_000
_LOOSE_GATE = 0.05
_AT_95 = "outside_accepted_when_95%_of_inside_are"
_HEADINGS = {
    "auroc": "Separation",
    _AT_95: "Outside accepted when 95% of the rest are",
    "its_acceptance": "Of it, accepted",
}


def section(fitted: Fitted) -> Section | None:
    if (gate := fitted.gate) is None:
        return None
    study, design, judged = fitted.study, fitted.design, fitted.judged
    masks = gate_subsets(study)
    accepted = {subset: design.rate(judged.accepted, mask) for subset, mask in masks.items()}
    sentence = "A check called the gate refuses the photos that look least familiar."
    if leading := [one for one in (main_subset(design), OUTSIDE, UNLABELLED) if one in masks]:
        shares = [f"{briefly(accepted[one])} of {one.photos}" for one in leading]
        sentence += f" It accepts {joined(shares)}."
    notes = []
    if len(recheck := recheck_rows(study)) and Role.SHIFTED in calibration_roles(design):
        share = in_words(design.rate(judged.accepted, recheck))
        notes.append(f"It accepts {share} of the {rechecked_photos(study)}.")
    if roomier := [design.classes[label] for label in gate.threshold.limits.whole.classes]:
        notes.append(
            f"It allows more room for classes that vary more than the rest: {listed(roomier)}."
        )
    by_score = np.argsort(judged.gate_score, kind="stable")
    let_in = by_score[(design.has(Role.OUTSIDE) & judged.accepted)[by_score]]
    refused = by_score[(design.has(Role.TEST, Role.SHIFTED) & ~judged.accepted)[by_score]]
    kinds: list[Row] = [
        {"class": name, "accepted": design.rate(judged.accepted, rows)}
        for name, rows in _most_accepted_first(
            study, design.rows(Role.OUTSIDE), judged.accepted
        ).items()
    ]
    tables, outside_by_method = _compare_methods(fitted, gate, masks)
    return Section(
        "gates",
        "What it refuses",
        sentence,
        plots=[_histogram(gate, masks)] if masks else [],
        galleries=[
            gallery(fitted, "Outside photos that got in, most familiar first", let_in),
            gallery(
                fitted, "Photos of its classes that it refused, strangest first", refused[::-1]
            ),
        ],
        tables=[Table("outside_classes", "Outside photos accepted, by kind", kinds), *tables],
        notes=notes,
        next_steps=_next_steps(study, accepted.get(OUTSIDE), outside_by_method),
    )


def recheck_rows(study: Study) -> Ints:
    """The rows that `gate.recheck` names: of the shifted rows, or else of validation."""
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


def rechecked_photos(study: Study) -> str:
    conditions = joined([f"{k} {v}" for k, v in study.settings.gate.recheck.items()])
    return f"{photos_of(calibration_roles(study.design)[-1])} with {conditions}"


def accepted_cells(design: Design, accepted: Mask, masks: dict[Subset, Mask]) -> Row:
    return {f"{subset.key}_accepted": design.rate(accepted, mask) for subset, mask in masks.items()}


def held_out_scores(fitted: Fitted, gate: Gated, method: str) -> Floats:
    """Of every row for the served method and the baseline, and of a sample for the others."""
    if method == gate.method:
        return gate.scored.out_of_sample
    train = fitted.design.has(Role.TRAIN)
    scored = ~train if method == BASELINE else _compared_rows(fitted.design)
    rows = np.flatnonzero(scored | train & gate.with_training)
    return fitted.study.memo(_scores, fitted.head, gate.linear, method, rows, gate.with_training)


def _scores(
    head: Head, linear: CrossFit[LinearHead], method: str, rows: Ints, with_training: bool
) -> Floats:
    gates = gating.fit_gates(head, linear, method, with_training)
    return gating.out_of_sample(gates, head.examples.features, rows)


def _compared_rows(design: Design) -> Mask:
    roles = (Role.VALIDATION, Role.TEST, Role.SHIFTED, Role.OUTSIDE, Role.UNSEEN)
    return design.sample_of_each(roles, _COMPARED_ROWS_A_ROLE)


def _compare_methods(
    fitted: Fitted, gate: Gated, every: dict[Subset, Mask]
) -> tuple[list[Table], dict[str, Estimate]]:
    """The tables, and the share of outside photos that each method accepts."""
    study, design, asked = fitted.study, fitted.design, fitted.study.settings.gate
    sample, recheck, predicted = (
        _compared_rows(design),
        recheck_rows(study),
        fitted.judged.predicted,
    )
    masks = {
        one: mask & sample for one, mask in every.items() if one != UNLABELLED and not one.source
    }
    rechecked_masks = dict(masks)
    if SHIFTED in masks:
        rechecked_masks[SHIFTED] = masks[SHIFTED] & np.isin(design.everything, recheck)
    compared, rechecked, outside = [], [], {}
    for name, method in METHODS.items():
        if method.lacks(gate.inputs):
            continue
        scores = held_out_scores(fitted, gate, name)
        title: Row = {"gate": marked(method.title, method.title, name == gate.method)}
        limit = served_threshold(fitted.head, scores, predicted, gate.calibrated.role, asked)
        compared.append(title | _method_cells(study, scores, limit, masks))
        if OUTSIDE in masks and (accepted := design.rate(limit.accepted, masks[OUTSIDE])):
            outside[name] = accepted
        if len(recheck):
            limit = threshold_at(design, scores, predicted, recheck, asked.accept)
            rechecked.append(title | _method_cells(study, scores, limit, rechecked_masks))
    plain, about = ("threshold", "auroc"), _about_methods(gate, every)
    again = f"The same, set only by the {rechecked_photos(study)}"
    return [
        Table(
            "gates",
            "Every method of scoring",
            compared,
            plain=plain,
            headings=_HEADINGS,
            about=about,
        ),
        Table("gates_rechecked", again, rechecked, plain=plain, headings=_HEADINGS),
    ], outside


def _method_cells(
    study: Study, scores: Floats, limit: GateThreshold, masks: dict[Subset, Mask]
) -> Row:
    design = study.design
    row: Row = {"threshold": limit.whole.value, **accepted_cells(design, limit.accepted, masks)}
    if OUTSIDE not in masks or (inside := masks.get(SHIFTED, masks.get(TEST))) is None:
        return row
    outside = masks[OUTSIDE]
    sides, units = (scores[inside], scores[outside]), (design.units[inside], design.units[outside])
    # The worst of many classes is worst partly by chance, so half picks it and half measures it.
    picking = design.fold_places < 0.5
    kinds = _most_accepted_first(study, np.flatnonzero(outside), limit.accepted, picking)
    worst, rows = next(iter(kinds.items()))
    measuring = rows[~picking[rows]] if len(kinds) > 1 else rows
    return row | {
        "auroc": auroc(*sides, units),
        _AT_95: accepted_at(0.95, *sides, units),
        "worst_outside_class": worst,
        "its_acceptance": design.rate(limit.accepted, measuring),
    }


def _most_accepted_first(
    study: Study, rows: Ints, accepted: Mask, ranked_on: Mask | None = None
) -> dict[str, Ints]:
    """`rows` by label, or by source for those without one."""

    def share(members: Ints) -> float:
        counted = members if ranked_on is None else members[ranked_on[members]]
        return float(accepted[counted].sum() / max(len(counted), 1))

    kinds = [rows[places] for places in places_by(study.design.kinds[rows])]
    labels, sources = study.cache.rows["label"], study.cache.rows["source"]
    return {
        short_name(str(labels.iat[members[0]] or sources.iat[members[0]])): members
        for members in sorted(kinds, key=share, reverse=True)
    }


def _about_methods(gate: Gated, masks: dict[Subset, Mask]) -> str:
    parts = ["Each method's threshold is set by the same rule."]
    if OUTSIDE in masks:
        parts.append(
            "Separation (AUROC) is the chance that an outside photo scores as less familiar than "
            "one of the known classes: 1 is perfect and 0.5 is chance. The worst outside class is "
            "picked on half of its photos and measured on the rest. The learned gate is scored "
            "only on outside classes, or parts of a lone class, that it did not learn from."
        )
    if SMALL in masks:
        parts.append(f"A small subject fills under {SMALL_BOX:.0%} of the frame.")
    for method in METHODS.values():
        if lacking := method.lacks(gate.inputs):
            parts.append(f"{method.title} needs {joined([need.value for need in lacking])}.")
    if len(gate.inputs.labels) > gating.BANK_ROWS:
        parts.append(f"kNN and ViM are fitted on a sample of {gating.BANK_ROWS:,} training photos.")
    if any(mask.sum() > _COMPARED_ROWS_A_ROLE for mask in masks.values()):
        parts.append(f"Larger sets are sampled down to {_COMPARED_ROWS_A_ROLE:,} photos.")
    return " ".join(parts)


def _histogram(gate: Gated, masks: dict[Subset, Mask]) -> Plot:
    drawn = [one for one in (TEST, OUTSIDE, SHIFTED, UNLABELLED) if one in masks]
    scores = [gate.scored.out_of_sample[masks[one]].astype(float) for one in drawn]
    values = np.concatenate([np.zeros(0), *scores])
    edges = np.histogram_bin_edges(values, int(np.clip(np.sqrt(len(values)), 6, 60)))
    middles = ((edges[:-1] + edges[1:]) / 2).tolist()
    areas = [
        Series(one.photos, middles, (np.histogram(own, edges)[0] / len(own)).tolist(), style="area")
        for one, own in zip(drawn, scores, strict=True)
    ]
    return Plot(
        f"The gate's scores (method: {METHODS[gate.method].title})",
        areas,
        x_label="score; larger is less familiar",
        y_label="share of photos",
        marker=gate.threshold.whole.value,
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
    best = min(by_method, key=lambda method: by_method[method].value)
    if now.value < _LOOSE_GATE:
        return []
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
