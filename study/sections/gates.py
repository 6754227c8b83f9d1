"""What the gate refuses, with every other method of scoring beside it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.calibration.fitting import (
    MIN_GROUPS_TO_CROSS_FIT,
    can_cross_fit,
    possible_sources,
)
from lastlayer.analysis.core.arrays import Floats, Ints, Mask, rows_by_value
from lastlayer.analysis.core.threads import spread
from lastlayer.analysis.gates import BASELINE, METHODS
from lastlayer.analysis.gates.fitting import fit_gates, gate_inputs, held_out_scores
from lastlayer.analysis.heads.fitting import Head
from lastlayer.analysis.policy.fitting import PolicyFit
from lastlayer.analysis.policy.thresholds import ClassThresholds
from lastlayer.analysis.statistics.intervals import Estimate, accepted_at, auroc
from lastlayer.cache.errors import InputError

from ..fitted import Fitted
from ..results.document import Plot, Row, Section, Series
from ..results.words import briefly, joined, marked
from ..rows.names import short_name
from ..rows.split import Role
from ..rows.study import Study
from ..settings import unknown
from .galleries import gallery
from .subsets import SMALL_BOX, Subset, Subsets, sample_of_each

_COMPARED_ROWS_A_ROLE = 20_000
_COMPARED_ROLES = [Role.VALIDATION, Role.TEST, Role.SHIFTED, Role.OUTSIDE, Role.UNSEEN]
_LOOSE_GATE = 0.05


class Cut(NamedTuple):
    """A gate's final thresholds, and each row's decision by those that it did not help to set."""

    thresholds: ClassThresholds
    accepted: Mask


def section(fitted: Fitted) -> Section | None:
    if not fitted.calibrated:
        return None
    sets, accepted = Subsets(fitted.study), fitted.held_out.accepted
    out = Section("gates", "What it refuses")
    out.say("A check called the gate refuses the photos that look least familiar.")
    if leading := [one for one in (sets.main, sets.outside, sets.unlabelled) if one]:
        shares = [f"{briefly(one.rate(accepted))} of {one}" for one in leading]
        out.say(f"It accepts {joined(shares)}.")
    if sets.gated:
        out.plots = [_histogram(fitted, sets)]

    def by_score(subset: Subset) -> Ints:
        return subset.rows[np.argsort(fitted.held_out.gate_score[subset.rows], kind="stable")]

    let_in = by_score(sets.outside.where(accepted))
    refused = by_score(Subset.of(fitted.study, Role.TEST, Role.SHIFTED).where(~accepted))
    out.galleries = [
        gallery(fitted, "Outside photos that got in, most familiar first", let_in),
        gallery(fitted, "Good photos that it refused, strangest first", refused[::-1]),
    ]
    table = out.add_table("outside_classes", "Outside photos accepted, by kind")
    for name, kind in _most_accepted_first(sets.outside, accepted).items():
        table.rows.append({"class": name, "accepted": kind.rate(accepted)})
    by_method = _compare_methods(out, fitted, sets)
    _advise(out, fitted.study, sets.outside.rate(accepted), by_method)
    return out


def recheck_subset(fitted: Fitted) -> Subset | None:
    """The rows that `gate.recheck` names: of the shifted rows, or else of validation."""
    if not (conditions := fitted.study.settings.gate.recheck):
        return None
    subset = Subset.of(fitted.study, Role[possible_sources(fitted.head)[-1].name])
    for name, value in conditions.items():
        values = fitted.study.cache.rows[name].astype(str).to_numpy()
        if value not in values[subset.rows]:
            raise unknown(f"{name} of {subset.key} rows", value, dict.fromkeys(values[subset.rows]))
        subset = subset.where(values == value)
    if not can_cross_fit(fitted.data, subset.rows):
        raise InputError(f"recheck needs {MIN_GROUPS_TO_CROSS_FIT} rows, and matches {len(subset)}")
    name = f"{subset} with {joined([f'{k} {v}' for k, v in conditions.items()])}"
    return replace(subset, key=name, shown=name)


def accepted_cells(accepted: Mask, subsets: list[Subset]) -> Row:
    return {f"{subset.key}_accepted": subset.rate(accepted) for subset in subsets}


def scores_by(fitted: Fitted, methods: list[str], sample: Mask | None = None) -> dict[str, Floats]:
    """Held-out scores by each of `methods` that the study allows.

    The served method and the baseline score every row, and the others only the `sample`.
    """
    data, inputs = fitted.data, gate_inputs(fitted.head)

    def scores(method: str) -> Floats:
        if method == fitted.gate_method:
            return fitted.gate_scores
        scored = ~data.train if method == BASELINE or sample is None else sample
        rows = np.flatnonzero(scored | data.in_folds & data.cross_validated)
        return fitted.study.memo(_scores, fitted.head, method, rows)

    allowed = [one for one in dict.fromkeys(methods) if not METHODS[one].lacks(inputs)]
    return dict(zip(allowed, spread(scores, allowed), strict=True))


def _scores(head: Head, method: str, rows: Ints) -> Floats:
    return held_out_scores(head, fit_gates(head, method), rows)


def cut_of(policy: PolicyFit) -> Cut:
    return Cut(policy.gate_thresholds.final_fit, policy.accepted)


def _compare_methods(out: Section, fitted: Fitted, sets: Subsets) -> dict[str, Estimate]:
    """Adds the tables, and returns the share of outside photos that each method accepts."""
    sample = sample_of_each(fitted.study, _COMPARED_ROLES, _COMPARED_ROWS_A_ROLE)
    compared = sets.test, sets.small, sets.shifted, sets.outside, sets.unseen
    test, small, shifted, outside, unseen = (one.where(sample) for one in compared)

    def row(method: str, cut: Cut, elsewhere: Subset) -> Row:
        title = METHODS[method].title
        cells: Row = {"gate": marked(title, title, method == fitted.gate_method)}
        cells["threshold"] = cut.thresholds.common.value
        subsets = [one for one in (test, small, elsewhere, outside, unseen) if one]
        cells |= accepted_cells(cut.accepted, subsets)
        return cells | _separation(scores[method], cut.accepted, elsewhere or test, outside)

    scores = scores_by(fitted, list(METHODS), sample)
    cuts = {method: cut_of(fitted.policy.with_gate(scores[method])) for method in scores}
    rows = [row(method, cut, shifted) for method, cut in cuts.items()]
    out.add_table("gates", "Every method of scoring", rows, _about_methods(sets))
    if recheck := recheck_subset(fitted):
        table = out.add_table("gates_rechecked", f"The same, set only by the {recheck}")
        matching = shifted.where(np.isin(fitted.split.all_rows, recheck.rows))
        for method, its in scores.items():
            policy = fitted.policy.with_gate(its, [recheck.rows]).another(max_outside=None)
            table.rows.append(row(method, cut_of(policy), matching))
    return {method: share for method, cut in cuts.items() if (share := outside.rate(cut.accepted))}


def _separation(scores: Floats, accepted: Mask, inside: Subset, outside: Subset) -> Row:
    if not inside or not outside:
        return {}
    sides = scores[inside.rows], scores[outside.rows], (inside.groups, outside.groups)
    # The worst of many classes is worst partly by chance, so half picks it and half measures it.
    picking = outside.study.split.positions < 0.5
    kinds = _most_accepted_first(outside, accepted, picking)
    name, worst = next(iter(kinds.items()))
    return {
        "auroc": auroc(*sides),
        "outside_accepted_when_95%_of_inside_are": accepted_at(0.95, *sides),
        "worst_outside_class": name,
        "its_acceptance": (worst.where(~picking) if len(kinds) > 1 else worst).rate(accepted),
    }


def _most_accepted_first(
    outside: Subset, accepted: Mask, ranked_on: Mask | None = None
) -> dict[str, Subset]:
    """By label, or by source for the rows without one."""

    def share(rows: Ints) -> float:
        counted = rows if ranked_on is None else rows[ranked_on[rows]]
        return float(accepted[counted].sum() / max(len(counted), 1))

    study = outside.study
    kinds = [outside.rows[places] for places in rows_by_value(study.split.kinds[outside.rows])]
    labels, sources = study.cache.rows["label"], study.cache.rows["source"]
    return {
        short_name(str(labels.iat[rows[0]] or sources.iat[rows[0]])): replace(outside, rows=rows)
        for rows in sorted(kinds, key=share, reverse=True)
    }


def _about_methods(sets: Subsets) -> str:
    parts = ["Each method's threshold is set by the same rule."]
    if sets.outside:
        parts.append(
            "Separation (AUROC) is the chance that an outside photo scores as less familiar than "
            "one of the known classes. The worst outside class is picked on half of its photos and "
            "measured on the rest. The learned gate is scored on photos that it did not learn from."
        )
    if sets.small:
        parts.append(f"A small subject fills under {SMALL_BOX:.0%} of the frame.")
    if any(len(subset) > _COMPARED_ROWS_A_ROLE for subset in sets.gated):
        parts.append(f"Larger sets are sampled down to {_COMPARED_ROWS_A_ROLE:,} photos.")
    return " ".join(parts)


def _histogram(fitted: Fitted, sets: Subsets) -> Plot:
    drawn = [one for one in (sets.test, sets.outside, sets.shifted, sets.unlabelled) if one]
    scores = {one.shown: fitted.gate_scores[one.rows].astype(float) for one in drawn}
    values = np.concatenate([np.zeros(0), *scores.values()])
    edges = np.histogram_bin_edges(values, int(np.clip(np.sqrt(len(values)), 6, 60)))
    middles = ((edges[:-1] + edges[1:]) / 2).tolist()
    areas = [
        Series(middles, (np.histogram(own, edges)[0] / len(own)).tolist(), "area", name)
        for name, own in scores.items()
    ]
    title = f"The gate's scores (method: {METHODS[fitted.gate_method].title})"
    x_label = "score; larger is less familiar"
    return Plot(title, areas, x_label, "share of photos", marker=fitted.layer.policy.gate)


def _advise(out: Section, study: Study, now: Estimate | None, shares: dict[str, Estimate]) -> None:
    """From the share of outside photos accepted: `now`, and by each method."""
    if now is None:
        reason = (
            "Nothing shows yet whether it refuses photos of other things. Give extract a folder "
            "of them with --outside."
        )
        out.advise("Add outside photos.", reason)
    elif now.value >= _LOOSE_GATE:
        best = min(shares, key=lambda method: shares[method].value)
        if shares[best].high < now.low and study.settings.gate.max_outside is None:
            reason = (
                f"The {best} method accepts {briefly(shares[best])} of the outside photos, not "
                f'{briefly(now)}. In a study file, set method = "{best}" under [gate].'
            )
            out.advise("Refuse by another method.", reason)
        else:
            reason = (
                f"It accepts {briefly(now)} of them. Make the commonest kinds classes of their "
                "own, or lower --accept."
            )
            out.advise("Look at the outside photos that got in.", reason)
