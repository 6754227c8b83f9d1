"""Moving the gate's threshold, and what that does to subjects that are small in the frame."""

from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask
from lastlayer.analysis.conformal import Threshold
from lastlayer.analysis.cross_fitting import CrossFit
from lastlayer.analysis.gates import BASELINE, METHODS
from lastlayer.analysis.heads import LinearHead
from lastlayer.analysis.intervals import Estimate

from ..fit.confidence import calibration_roles
from ..fit.fitted import Fitted, Gated
from ..fit.gating import score_gate
from ..fit.heads import Head
from ..fit.thresholds import needs_training_scores, served_threshold, setting_rows, threshold_at
from ..rows.design import Design, Role
from ..rows.study import Study
from .commands import export_command
from .document import Cell, Plot, Row, Section, Slider, SliderStop, Table, series
from .gates import accepted_cells, held_out_scores, recheck_rows, rechecked_photos
from .promises import short_of
from .subsets import OUTSIDE, SMALL, TEST, binned, gate_subsets
from .words import asked_percent, briefly, capitalised, joined, term

_TABLE_LEVELS = (0.95, 0.96, 0.97, 0.975, 0.98, 0.99, 0.995)
_SLIDER_LEVELS = tuple(sorted((0.8, 0.85, 0.9, 0.92, 0.94, *_TABLE_LEVELS, 0.985, 0.998, 0.999)))
_HEADINGS = {
    "level": "Asked to accept",
    "guaranteed": "Can only promise",
    "box_fraction": "Share of the frame",
}


class _Run(NamedTuple):
    """What a run at one `level` gives. `threshold.level` is less if the rows are too few."""

    level: float
    threshold: Threshold
    accepted: Mask


def section(fitted: Fitted) -> Section | None:
    if (gate := fitted.gate) is None:
        return None
    study, design, asked = fitted.study, fitted.design, fitted.study.settings.gate
    masks, title = gate_subsets(study), "Refusing more, or less"
    runs = _runs(fitted, gate, gate.method, gate.calibrated.role)
    runs = [run for run in runs if run.threshold.level == run.level]
    shown = [one for one in (OUTSIDE, SMALL, TEST) if one in masks][:2]
    if len(runs) < 2 or not shown:
        sentence = "There are too few held-out photos to move the threshold."
        return Section("sweep", title, sentence, tables=_tables(fitted, gate))
    levels, changes, plots = [run.level for run in runs], [], []
    for subset in shown:
        rates = [design.rate(run.accepted, masks[subset]) for run in runs]
        changes.append(f"from {briefly(rates[0])} to {briefly(rates[-1])} of {subset.photos}")
        if subset != TEST:
            name, x_label = f"{capitalised(subset.photos)} accepted", "share of its own to accept"
            plots.append(Plot(name, [series("", levels, rates)], x_label=x_label, x_percent=True))
    served = _Run(asked.max_outside or asked.accept, gate.threshold.whole, gate.threshold.accepted)
    if asked.max_outside is None:
        runs = [run for run in runs if run.level != served.level]
        place = sum(run.level < served.level for run in runs)
    else:
        place = sum(run.threshold.value < served.threshold.value for run in runs)
    runs.insert(place, served)
    stops = [_stop(study, run, run is served) for run in runs]
    return Section(
        "sweep",
        title,
        "A stricter gate keeps more strangers out, and refuses more good photos. Moving it from "
        f"{asked_percent(levels[0])} to {asked_percent(levels[-1])} takes what it accepts "
        f"{joined(changes)}.",
        slider=Slider("threshold", "Share of photos of its classes to accept", stops, place),
        plots=plots,
        tables=_tables(fitted, gate),
    )


def _box_bins(study: Study) -> dict[str, Mask]:
    """The test rows by the share of the frame that their subject fills, if any has a box."""
    fractions = np.where(study.design.has(Role.TEST), study.cache.rows["box_fraction"], np.nan)
    if np.isnan(fractions).all():
        return {}
    bins = binned(fractions, [0, *study.settings.gate.box_bins, 1])
    return {f"{100 * low:g} to {100 * high:g}%": mask for (low, high), mask in bins.items()}


def _by_box(design: Design, accepted: Mask, bins: dict[str, Mask]) -> dict[str, Estimate | None]:
    return {name: design.rate(accepted, mask) for name, mask in bins.items()}


def _stop(study: Study, run: _Run, served: bool) -> SliderStop:
    accept: float | None = run.level
    text = f"Accept {asked_percent(run.level)}."
    if served and study.settings.gate.max_outside is not None:
        accept, text = None, f"Accept at most {asked_percent(run.level)} of outside photos."
    elif run.threshold.level != run.level:
        text = f"Accept {short_of(run.threshold.level, run.level)}, for want of photos."
    by_subset = {
        capitalised(subset.photos): study.design.rate(run.accepted, mask)
        for subset, mask in gate_subsets(study).items()
    }
    charts = {"Accepted": by_subset}
    if bins := _box_bins(study):
        title = "Test photos accepted, by the subject's share of the frame"
        charts[title] = _by_box(study.design, run.accepted, bins)
    command = export_command(study, accept, study.settings.confidence.max_error)
    return SliderStop(text, command, charts)


def _runs(fitted: Fitted, gate: Gated, method: str, role: Role) -> list[_Run]:
    """At a high level, training rows may have to help set the threshold, and be scored too."""
    study, head, coverage = fitted.study, fitted.head, fitted.study.settings.confidence.coverage
    is_served = (method, role) == (gate.method, gate.calibrated.role)
    scores = {}
    for level in _SLIDER_LEVELS if is_served else _TABLE_LEVELS:
        with_training = needs_training_scores(fitted.design, level, coverage)
        if with_training == gate.with_training:
            scores[level] = held_out_scores(fitted, gate, method)
        else:
            scores[level] = study.memo(_other_scores, head, gate.linear, method, with_training)
    return study.memo(_at_levels, head, method, role, scores, fitted.guesses[head.kind].predicted)


def _other_scores(
    head: Head, linear: CrossFit[LinearHead], method: str, with_training: bool
) -> Floats:
    """A stage of its own, so that it does not push the served gate out of the memo."""
    return score_gate(head, linear, method, with_training).out_of_sample


def _at_levels(
    head: Head, _: str, role: Role, scores: dict[float, Floats], predicted: Ints
) -> list[_Run]:
    design, runs = head.examples.design, []
    for level, its_scores in scores.items():
        limit = threshold_at(design, its_scores, predicted, setting_rows(head, role, level), level)
        runs.append(_Run(level, limit.whole, limit.accepted))
    return runs


def _tables(fitted: Fitted, gate: Gated) -> list[Table]:
    """For the served method and the baseline, with each set of rows that can set a threshold."""
    study, design, judged = fitted.study, fitted.design, fitted.judged
    masks, bins, recheck = gate_subsets(study), _box_bins(study), recheck_rows(study)
    levels: list[Row] = []
    by_box: list[Row] = []
    boxes: list[Row] = []
    for method in dict.fromkeys([gate.method, BASELINE]):
        if METHODS[method].lacks(gate.inputs):
            continue
        title, scores = METHODS[method].title, held_out_scores(fitted, gate, method)
        runs: list[tuple[Cell, _Run]] = [
            (term(role), run)
            for role in calibration_roles(design)
            for run in _runs(fitted, gate, method, role)
            if run.level in _TABLE_LEVELS
        ]
        for level in _TABLE_LEVELS if len(recheck) else ():
            limit = threshold_at(design, scores, judged.predicted, recheck, level)
            runs.append((rechecked_photos(study), _Run(level, limit.whole, limit.accepted)))
        for set_on, run in runs:
            start: Row = {"gate": title, "set_on": set_on, "level": run.level}
            guaranteed = None if run.threshold.level == run.level else run.threshold.level
            limits: Row = {"guaranteed": guaranteed, "threshold": run.threshold.value}
            levels.append(start | limits | accepted_cells(design, run.accepted, masks))
            by_box += [start | _by_box(design, run.accepted, bins)] if bins else []
        given = fitted.head, scores, judged.predicted, gate.calibrated.role, study.settings.gate
        accepted = served_threshold(*given).accepted
        boxes += [
            {
                "gate": title,
                "box_fraction": name,
                "accepted": design.rate(accepted, mask),
                "median_score": float(np.median(scores[mask])) if mask.any() else None,
                "accuracy": design.rate(judged.correct, mask),
            }
            for name, mask in bins.items()
        ]
    return [
        Table(name, caption, rows, plain=("threshold", "median_score"), headings=_HEADINGS)
        for name, caption, rows in [
            ("boxes", "Test photos by how much of the frame the subject fills", boxes),
            ("sweep", "Each level in figures", levels),
            ("box_sweep", "Each level, by the subject's share of the frame", by_box),
        ]
    ]
