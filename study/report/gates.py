"""The sections on gates and their thresholds."""

from typing import Any

from lastlayer.analysis.gates import METHODS
from lastlayer.analysis.intervals import Estimate

from ..fit.confidence import calibration_roles
from ..fit.fitted import Fitted, Gated
from ..fit.gating import BANK_ROWS
from ..measure.figures import Figures
from ..measure.gates import COMPARED_ROWS_A_ROLE, Acceptance, GateRow, Gates
from ..measure.subsets import OUTSIDE, SHIFTED, SMALL, SMALL_BOX, TEST, UNLABELLED, deciding
from ..measure.sweep import LEVELS, Sweep
from .document import Panel, Row, Section, Series, Table, series
from .summary import threshold_rule, threshold_warnings
from .words import (
    briefly,
    cells,
    in_words,
    listed,
    marked,
    named,
    percent,
    renamed,
    value_and_range,
)

_NEEDS_A_GATE = "This needs validation rows and a linear head; without them there is no gate."


def _accepted(rates: Acceptance) -> Row:
    return {f"{named(where)}_accepted": rate for where, rate in rates.items()}


def _rechecked_rows(fitted: Fitted) -> str:
    conditions = " and ".join(f"{k} {v}" for k, v in fitted.study.settings.gate.recheck.items())
    return f"{calibration_roles(fitted.design)[-1].word} rows with {conditions}"


def gates_section(figures: Figures) -> Section:
    title, fitted, gate, gates = (
        "What it refuses",
        figures.fitted,
        figures.fitted.gate,
        figures.gates,
    )
    if gate is None or gates is None:
        return Section("gates", title, _NEEDS_A_GATE)

    def table(name: str, caption: str, measured: list[GateRow]) -> Table:
        rows = [
            {"gate": marked(METHODS[one.gate].title, one.gate == gate.method)}
            | {"threshold": one.threshold, **_accepted(one.accepted)}
            | renamed(rest, outside_at_95="outside_accepted_when_95%_of_inside_are")
            for one in measured
            for rest in [cells(one, "gate", "threshold", "accepted") if one.auroc else {}]
        ]
        return Table(name, caption, rows, ("threshold", "auroc"), measured is gates.rechecked)

    classes: list[Row] = [{"class": name, "accepted": one} for name, one in gates.outside_classes]
    tables = [
        table("gates", f"Every gate, with {threshold_rule(fitted, gate)}", gates.compared),
        table(
            "gates_rechecked", f"The same from only the {_rechecked_rows(fitted)}", gates.rechecked
        ),
        Table("outside_classes", "The served gate by outside class", classes, folded=True),
    ]
    leading = [
        one for one in (deciding(fitted.design), OUTSIDE, UNLABELLED) if one in gates.accepted
    ]
    said = " and ".join(f"{in_words(gates.accepted[one])} of {named(one)} rows" for one in leading)
    sentence = (
        f"The served gate, {METHODS[gate.method].title}, accepts {said or 'no rows to report on'}."
    )
    panels, axes = [], ("score (larger is further outside)", "share of rows")
    for name, (threshold, middles, shares) in gates.histograms.items():
        areas = [Series(named(one), middles, y, style="area") for one, y in shares.items()]
        panels.append(Panel(METHODS[name].title, *axes, areas, marker=threshold))
    notes, warnings = _notes(fitted, gate, gates), threshold_warnings(fitted)
    return Section("gates", title, sentence, panels, tables, notes, warnings)


def _notes(fitted: Fitted, gate: Gated, gates: Gates) -> list[str]:
    notes = [
        "AUROC sets outside rows against shifted rows, or test rows where there are none. "
        f"Small rows are test rows whose box fills under {SMALL_BOX:.0%} of the frame."
    ]
    if gates.recheck_accepted and SHIFTED.role in calibration_roles(fitted.design):
        accepted = in_words(gates.recheck_accepted)
        notes.append(f"The served threshold accepts {accepted} of the {_rechecked_rows(fitted)}.")
    for method in METHODS.values():
        if lacking := method.lacks(gate.inputs):
            notes.append(f"{method.title} needs {' and '.join(need.value for need in lacking)}.")
    if OUTSIDE not in gates.accepted:
        notes.append(
            "To measure what the gate keeps out, add photos of other things as a further source."
        )
    if len(gate.inputs.labels) > BANK_ROWS:
        notes.append(
            f"kNN and ViM are fitted on a stratified sample of {BANK_ROWS:,} training rows."
        )
    if own := [fitted.design.classes[label] for label in gate.threshold.limits.whole.classes]:
        notes.append(
            f"The gate allows more room for classes that vary more than the rest: {listed(own)}."
        )
    if any(row.gate == "learned" for row in gates.compared):
        notes.append(
            "The learned gate is scored only on outside classes, or parts of a lone class, that it "
            'did not learn from. To serve it, set method = "learned" under [gate] in a STUDY.toml.'
        )
    if len(gates.outside_classes) > 1:
        notes.append(
            "The worst outside class is picked on half of its photos and measured on the rest."
        )
    if gates.sampled:
        notes.append(
            f"This table uses a sample of {COMPARED_ROWS_A_ROLE:,} rows of each larger role."
        )
    return notes


def _box(limits: tuple[float, float]) -> str:
    return f"{100 * limits[0]:g} to {100 * limits[1]:g}%"


def sweep_section(figures: Figures) -> Section:
    title, fitted, gate, sweep = (
        "Moving the threshold",
        figures.fitted,
        figures.fitted.gate,
        figures.sweep,
    )
    if gate is None or sweep is None:
        return Section("sweep", title, _NEEDS_A_GATE)
    role, rows, by_box, panels, ends = gate.calibrated.role, [], [], [], []
    for (name, setter), stops in sweep.stops.items():
        for level, (threshold, accepted, boxes) in zip(LEVELS, stops, strict=True):
            set_on = _rechecked_rows(fitted) if setter is None else setter.word
            start: Row = {"gate": METHODS[name].title, "set_on": set_on, "level": level}
            short = None if threshold.level == level else threshold.level
            rows.append(
                start | {"guaranteed": short, "threshold": threshold.value} | _accepted(accepted)
            )
            by_box.append(start | {_box(limits): rate for limits, rate in boxes.items()})
    boxed = [
        cells(b, gate=METHODS[b.gate].title, box_fraction=_box(b.box_fraction)) for b in sweep.boxes
    ]
    tables = [
        Table(
            "boxes",
            "Test rows by how much of the frame the subject fills",
            boxed,
            ("median_score",),
        ),
        Table("sweep", "The threshold sweep", rows, ("threshold",), folded=True),
        Table(
            "box_sweep",
            "Acceptance by box fraction across the sweep",
            boxed and by_box,
            folded=True,
        ),
    ]
    for where in [one for one in (OUTSIDE, SMALL, TEST) if one in sweep.served.accepted][:2]:
        rates = {
            n: [s.accepted[where] for s in stops]
            for (n, r), stops in sweep.stops.items()
            if r == role
        }
        drawn = [series(METHODS[name].title, LEVELS, one) for name, one in rates.items()]
        axes = f"share of {role.word} rows to accept", "accepted"
        panels.append(Panel(f"{named(where).capitalize()} rows accepted", *axes, drawn, "xy"))
        first, *_, last = map(briefly, rates[gate.method])
        ends.append(f"{first} to {last} of {named(where)} rows")
    sentence = (
        f"Loosening the threshold from {percent(LEVELS[0])} to {percent(LEVELS[-1])} of "
        f"{role.word} rows takes acceptance from {' and from '.join(ends) or 'no rows to none'}."
    )
    notes = [] if boxed else ["Acceptance by the subject's size needs boxes on the test rows."]
    slider = _slider(sweep, role.word, fitted.study.settings.gate.max_outside is not None)
    return Section("sweep", title, sentence, panels, tables, notes, slider=slider)


def _slider(sweep: Sweep, role: str, by_budget: bool) -> dict[str, Any]:
    """Every stop is cross-fitted like the tables; the page only shows it."""

    def bar(one: Estimate | None) -> list[Any]:
        return [0, "no rows", ""] if one is None else [one.value, *value_and_range(one)]

    served, stops = sweep.served, []
    by_value = {stop.threshold.value: stop for stop in (*sweep.slider, served)}
    for value, stop in sorted(by_value.items()):
        text = f"threshold {value:.4g}"
        if not (stop is served and by_budget):
            text += f", set to accept {percent(stop.threshold.level)} of {role} rows"
        bars = [*map(bar, (*stop.accepted.values(), *stop.by_box.values()))]
        stops.append({"text": marked(text, stop is served), "bars": bars})
    names = {"groups": [*map(named, served.accepted)], "bins": [*map(_box, served.by_box)]}
    return names | {"stops": stops, "start": sorted(by_value).index(served.threshold.value)}
