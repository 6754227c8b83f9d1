"""Moving the gate's threshold, and what that does to subjects that are small in the frame."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask
from lastlayer.analysis.calibration_rows import Source, possible_sources, threshold_rows
from lastlayer.analysis.data import Data
from lastlayer.analysis.gate_fitting import gate_inputs
from lastlayer.analysis.gates import BASELINE, METHODS

from ..fitted import Fitted
from ..rows.split import Role
from ..rows.study import Study
from ..settings import Gate
from .commands import export_command
from .document import Plot, Row, Section, Slider, SliderStop, Table, Term, series
from .gates import (
    Cut,
    accepted_cells,
    cut_at,
    recheck_rows,
    rechecked_photos,
    scores_by,
    served_rule,
)
from .promises import short_of
from .subsets import OUTSIDE, SMALL, TEST, binned, gate_subsets
from .words import asked_percent, briefly, capitalised, joined, listed, term

_TABLE_LEVELS = (0.95, 0.96, 0.97, 0.975, 0.98, 0.99, 0.995)
_SLIDER_LEVELS = tuple(sorted((0.8, 0.85, 0.9, 0.92, 0.94, *_TABLE_LEVELS, 0.985, 0.998, 0.999)))
_LARGE_GROUPS = 2
_HEADINGS = {
    "level": "Asked to accept",
    "guaranteed": "Can only promise",
    "box_fraction": "Share of the frame",
}


def section(fitted: Fitted) -> Section | None:
    if fitted.source is None:
        return None
    split, asked = fitted.split, fitted.study.settings.gate
    masks, title = gate_subsets(fitted.study), "Refusing more, or less"
    row_sets = threshold_rows(fitted.head, fitted.source)
    cuts = _cuts(fitted, fitted.gate_scores, row_sets, _SLIDER_LEVELS)
    cuts = {level: cut for level, cut in cuts.items() if cut.thresholds.common.level == level}
    shown = [one for one in (OUTSIDE, SMALL, TEST) if one in masks][:2]
    if len(cuts) < 2 or not shown:
        sentence = "There are too few held-out photos to move the threshold."
        return Section("sweep", title, sentence, tables=_tables(fitted))
    changes, plots = [], []
    for subset in shown:
        rates = [split.rate(cut.accepted, masks[subset]) for cut in cuts.values()]
        changes.append(f"from {briefly(rates[0])} to {briefly(rates[-1])} of {subset.photos}")
        if subset != TEST:
            name, x_label = f"{capitalised(subset.photos)} accepted", "share of its own to accept"
            plots.append(Plot(name, [series("", cuts, rates)], x_label=x_label, x_percent=True))
    stops = [
        _stop(fitted, replace(asked, accept=level, max_outside=None), cut)
        for level, cut in cuts.items()
        if asked.max_outside or level != asked.accept
    ]
    served = Cut(fitted.gate_thresholds.final_fit, fitted.held_out.accepted)
    place = sum(level < asked.accept for level in cuts)
    if asked.max_outside:
        place = sum(
            c.thresholds.common.value < served.thresholds.common.value for c in cuts.values()
        )
    stops.insert(place, _stop(fitted, asked, served))
    return Section(
        "sweep",
        title,
        "A stricter gate keeps more strangers out, and refuses more good photos. Moving it from "
        f"{asked_percent(min(cuts))} to {asked_percent(max(cuts))} takes what it accepts "
        f"{joined(changes)}.",
        slider=Slider("threshold", "Least share of photos of its classes to accept", stops, place),
        plots=plots,
        tables=_tables(fitted),
    )


def _cuts(
    fitted: Fitted, scores: Floats, row_sets: list[Ints], levels: Sequence[float]
) -> dict[float, Cut]:
    given = fitted.data, scores, fitted.held_out.predicted, row_sets
    return fitted.study.memo(_cut_at_each, *given, levels)


def _cut_at_each(
    data: Data, scores: Floats, predicted: Ints, row_sets: list[Ints], levels: Sequence[float]
) -> dict[float, Cut]:
    return {level: cut_at(data, scores, predicted, row_sets, level) for level in levels}


def _box_bins(study: Study) -> dict[str, Mask]:
    """The test rows by the share of the frame that their subject fills, if any has a box."""
    fractions = np.where(study.split.has(Role.TEST), study.cache.rows["box_fraction"], np.nan)
    if np.isnan(fractions).all():
        return {}
    bins = binned(fractions, [0, *study.settings.gate.box_bins, 1])
    return {f"{100 * low:g} to {100 * high:g}%": mask for (low, high), mask in bins.items()}


def _stop(fitted: Fitted, gate: Gate, cut: Cut) -> SliderStop:
    study, split = fitted.study, fitted.split
    by_subset = {
        capitalised(subset.photos): split.rate(cut.accepted, mask)
        for subset, mask in gate_subsets(study).items()
    }
    charts = {"Accepted": by_subset}
    if bins := _box_bins(study):
        title = "Test photos accepted, by the subject's share of the frame"
        charts[title] = {name: split.rate(cut.accepted, mask) for name, mask in bins.items()}
    command = export_command(study, replace(study.settings, gate=gate))
    return SliderStop(_stop_in_words(fitted, gate, cut), command, charts)


def _stop_in_words(fitted: Fitted, gate: Gate, cut: Cut) -> str:
    """With whatever holds the measured share above the level."""
    if gate.max_outside:
        return f"Accept at most {asked_percent(gate.max_outside)} of outside photos."
    if (level := cut.thresholds.common.level) != gate.accept:
        return f"Accept {short_of(level, gate.accept)}, for want of photos."
    text = f"Accept at least {asked_percent(level)}."
    if roomier := [fitted.split.classes[label] for label in cut.thresholds.own]:
        text += (
            " That must hold for each class, so a looser threshold lifts the total. At this level "
            f"it is needed for {listed(roomier, 5)}."
        )
    if fitted.source == Source.SHIFTED:
        text += (
            " It must hold here and on photos from elsewhere, so the easier of the two gets more."
        )
    if fitted.data.group_size(np.flatnonzero(fitted.data.calibration)) > _LARGE_GROUPS:
        text += " Related photos count as one, so the threshold leaves a wider margin."
    return text


def _tables(fitted: Fitted) -> list[Table]:
    """For the served method and the baseline, with each set of rows that can set a threshold."""
    head, split, held_out = fitted.head, fitted.split, fitted.held_out
    masks, bins = gate_subsets(fitted.study), _box_bins(fitted.study)
    set_on: dict[Term | str, list[Ints]] = {
        term(source): threshold_rows(head, source) for source in possible_sources(head)
    }
    if len(recheck := recheck_rows(fitted)):
        set_on[rechecked_photos(fitted)] = [recheck]
    levels: list[Row] = []
    boxes: list[Row] = []
    for method in dict.fromkeys([fitted.gate_method, BASELINE]):
        if METHODS[method].lacks(gate_inputs(head)):
            continue
        title, scores = METHODS[method].title, scores_by(fitted, method)
        for photos, row_sets in set_on.items():
            for level, cut in _cuts(fitted, scores, row_sets, _TABLE_LEVELS).items():
                start: Row = {"gate": title, "set_on": photos, "level": level}
                common = cut.thresholds.common
                guaranteed = None if common.level == level else common.level
                limits: Row = {"guaranteed": guaranteed, "threshold": common.value}
                levels.append(start | limits | accepted_cells(split, cut.accepted, masks))
        accepted = served_rule(fitted, scores).accepted
        boxes += [
            {
                "gate": title,
                "box_fraction": name,
                "accepted": split.rate(accepted, mask),
                "median_score": float(np.median(scores[mask])) if mask.any() else None,
                "accuracy": split.rate(held_out.correct, mask),
            }
            for name, mask in bins.items()
        ]
    return [
        Table(name, caption, rows, plain=("threshold", "median_score"), headings=_HEADINGS)
        for name, caption, rows in [
            ("boxes", "Test photos by how much of the frame the subject fills", boxes),
            ("sweep", "Each level in figures", levels),
        ]
    ]
