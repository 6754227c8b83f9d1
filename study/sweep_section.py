"""The report's section on moving the threshold, and on subjects that are small in the frame."""

from itertools import pairwise
from typing import Any

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask
from lastlayer.analysis.gates import METHODS
from lastlayer.analysis.intervals import Estimate, rate

from .document import Panel, Row, Section, Table, briefly, percent, series, value_and_range
from .gate_sections import NEEDS_A_GATE, acceptance, groups, recheck_rows
from .gating import Cut, cut_at_level
from .roles import Role
from .study import Study

LEVELS = (0.95, 0.96, 0.97, 0.975, 0.98, 0.99, 0.995)
_SLIDER_LEVELS = (0.8, 0.85, 0.9, 0.92, 0.94, *LEVELS, 0.985, 0.998, 0.999)


def box_bins(fractions: Floats, edges: tuple[float, ...]) -> dict[str, Mask]:
    """Bins closed on the left; rows without a box are in none."""
    which = np.searchsorted(edges, fractions, "right")
    return {
        f"{100 * low:g} to {100 * high:g}%": (which == number) & ~np.isnan(fractions)
        for number, (low, high) in enumerate(pairwise((0, *edges, 1)))
    }


def _bases(study: Study) -> dict[str, tuple[Ints, bool]]:
    """The rows that may set a threshold, and whether they need cross-fitting."""
    level = study.settings.gate.accept
    bases = {b.word: (study.fitting_rows(b, level), b == Role.SHIFTED) for b in study.bases}
    if recheck := recheck_rows(study):
        bases[recheck[0]] = (recheck[1], True)
    return bases


def sweep_section(study: Study) -> Section:
    title, served = "Moving the threshold", study.cut
    if served is None or study.basis is None or study.material is None:
        return Section("sweep", title, NEEDS_A_GATE)
    design, masks = study.design, groups(study)
    fractions = study.cache.rows["box_fraction"].to_numpy(float)
    boxed = np.where(design.has(Role.TEST), fractions, np.nan)
    bins = {} if np.isnan(boxed).all() else box_bins(boxed, study.settings.gate.box_bins)
    methods = dict.fromkeys([study.gate_method, "mahalanobis"])
    scores = {m: study.gate_scores(m) for m in methods if not METHODS[m].lacks(study.material)}
    sweep: list[Row] = []
    box_sweep: list[Row] = []
    curves: dict[str, list[Any]] = {"outside": [], "small": [], "test": []}
    for method, one in scores.items():
        for basis, (fitting, crossed) in _bases(study).items():
            cuts = [cut_at_level(one, fitting, design, level, crossed) for level in LEVELS]
            for level, cut in zip(LEVELS, cuts, strict=True):
                start: Row = {"gate": METHODS[method].title, "set_on": basis, "level": level}
                short = {"guaranteed": cut.level if cut.level != level else None}
                sweep.append(start | short | {"threshold": cut.value} | acceptance(cut, masks))
                box_sweep.append(
                    start | {name: rate(cut.accepted[mask]) for name, mask in bins.items()}
                )
            for name in curves.keys() & masks.keys() if basis == study.basis.word else ():
                rates = [rate(cut.accepted[masks[name]]) for cut in cuts]
                curves[name].append(series(METHODS[method].title, list(LEVELS), rates))
    tables = [Table("sweep", "The threshold sweep", sweep, ("threshold",), folded=True)]
    if bins:
        tables.insert(
            0,
            Table(
                "boxes",
                "Test rows by how much of the frame the subject fills",
                _box_rows(study, scores, bins),
                ("median_score",),
            ),
        )
        tables.append(
            Table(
                "box_sweep", "Acceptance by box fraction across the sweep", box_sweep, folded=True
            )
        )
    panels = [
        Panel(
            f"{name.capitalize()} rows accepted",
            f"share of {study.basis.word} rows to accept",
            "accepted",
            drawn,
            "xy",
        )
        for name, drawn in curves.items()
        if drawn
    ][:2]
    fitting, crossed = _bases(study)[study.basis.word]
    stops = {
        level: cut_at_level(scores[study.gate_method], fitting, design, level, crossed)
        for level in _SLIDER_LEVELS
    }
    ends = [
        f"{briefly(rate(stops[LEVELS[0]].accepted[masks[name]]))} to "
        f"{briefly(rate(stops[LEVELS[-1]].accepted[masks[name]]))} of {name} rows"
        for name in [name for name in curves if name in masks][:2]
    ]
    sentence = (
        f"Loosening the threshold from {percent(LEVELS[0])} to {percent(LEVELS[-1])} of "
        f"{study.basis.word} rows takes acceptance from "
        f"{' and from '.join(ends) or 'no rows to none'}."
    )
    notes = [] if bins else ["Acceptance by the subject's size needs boxes on the test rows."]
    slider = _slider(served, list(stops.values()), study.basis.word, masks, bins)
    return Section("sweep", title, sentence, panels, tables, notes, slider=slider)


def _box_rows(study: Study, scores: dict[str, Floats], bins: dict[str, Mask]) -> list[Row]:
    cuts = {method: study.cut_scores(one) for method, one in scores.items()}
    return [
        {
            "gate": METHODS[method].title,
            "box_fraction": name,
            "accepted": rate(cuts[method].accepted[mask]),
            "median_score": float(np.median(one[mask])) if mask.any() else None,
            "accuracy": rate(study.served.correct[mask]),
        }
        for method, one in scores.items()
        for name, mask in bins.items()
    ]


def _slider(
    served: Cut, others: list[Cut], basis: str, masks: dict[str, Mask], bins: dict[str, Mask]
) -> dict[str, Any]:
    """Every stop is computed here, cross-fitted like the tables; the page only shows it."""

    def bar(one: Estimate | None) -> list[Any]:
        return [0, "no rows", ""] if one is None else [one.value, *value_and_range(one)]

    cuts = sorted(({cut.value: cut for cut in others} | {served.value: served}).items())
    stops = [
        {
            "text": f"threshold {value:.4g}"
            + (f", set to accept {percent(cut.level)} of {basis} rows" if cut.level else "")
            + " (served)" * (cut is served),
            "bars": [bar(rate(cut.accepted[mask])) for mask in (*masks.values(), *bins.values())],
        }
        for value, cut in cuts
    ]
    start = [value for value, _ in cuts].index(served.value)
    return {"groups": list(masks), "bins": list(bins), "stops": stops, "start": start}
