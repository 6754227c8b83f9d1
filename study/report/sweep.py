"""The section on moving the gate's threshold."""

from lastlayer.analysis.gates import METHODS

from ..fit.fitted import Fitted
from ..measure.figures import Figures
from ..measure.subsets import OUTSIDE, SMALL, TEST, Subset
from ..measure.sweep import Stop, Sweep
from .document import Panel, Row, Section, Table, series
from .gates import NEEDS_A_GATE, accepted_cells, rechecked_photos
from .sliders import accept_slider, box_range
from .words import asked_percent, briefly, capitalised, cells, joined, photos_of, term


def sweep_section(figures: Figures) -> Section:
    title, fitted, sweep = "Refusing more, or less", figures.fitted, figures.sweep
    if fitted.gate is None or sweep is None:
        return Section("sweep", title, NEEDS_A_GATE)
    is_budget = fitted.study.settings.gate.max_outside is not None
    stops = [s for s in sweep.slider if s.reached and not (is_budget and s is sweep.served)]
    shown = [one for one in (OUTSIDE, SMALL, TEST) if one in sweep.served.accepted][:2]
    if len(stops) < 2 or not shown:
        sentence = "There are too few held-out photos to move the threshold."
        return Section("sweep", title, sentence, tables=_tables(fitted, sweep))
    strictest, loosest = stops[0], stops[-1]
    changes = [
        f"from {briefly(strictest.accepted[one])} to {briefly(loosest.accepted[one])} of "
        f"{photos_of(one)}"
        for one in shown
    ]
    sentence = (
        "A stricter gate keeps more strangers out, and refuses more good photos. Moving it from "
        f"{asked_percent(strictest.level)} to {asked_percent(loosest.level)} takes what it accepts "
        f"{joined(changes)}."
    )
    return Section(
        "sweep",
        title,
        sentence,
        slider=accept_slider(fitted.study, sweep),
        panels=[_panel(stops, one) for one in shown if one != TEST],
        tables=_tables(fitted, sweep),
    )


def _panel(stops: list[Stop], subset: Subset) -> Panel:
    drawn = series("", [stop.level for stop in stops], [stop.accepted[subset] for stop in stops])
    return Panel(
        f"{capitalised(photos_of(subset))} accepted",
        [drawn],
        x_label="share of photos of its classes to accept",
        x_percent=True,
    )


def _tables(fitted: Fitted, sweep: Sweep) -> list[Table]:
    levels: list[Row] = []
    by_box: list[Row] = []
    for (method, role), stops in sweep.stops.items():
        set_on = rechecked_photos(fitted) if role is None else term(role)
        for stop in stops:
            start: Row = {"gate": METHODS[method].title, "set_on": set_on, "level": stop.level}
            promised = None if stop.reached else stop.threshold.level
            limits: Row = {"guaranteed": promised, "threshold": stop.threshold.value}
            levels.append(start | limits | accepted_cells(stop.accepted))
            if sweep.box_bins:
                by_box.append(
                    start | dict(zip(map(box_range, sweep.box_bins), stop.by_box, strict=True))
                )
    boxes = [
        cells(one, gate=METHODS[one.gate].title, box_fraction=box_range(one.box_fraction))
        for one in sweep.boxes
    ]
    headings = {
        "gate": "Method",
        "level": "Asked to accept",
        "guaranteed": "Can only promise",
        "box_fraction": "Share of the frame",
    }
    plain = "threshold", "median_score"
    return [
        Table(name, caption, rows, plain=plain, folded=True, headings=headings)
        for name, caption, rows in [
            ("boxes", "Test photos by how much of the frame the subject fills", boxes),
            ("sweep", "Each level in figures", levels),
            ("box_sweep", "Each level, by the subject's share of the frame", by_box),
        ]
    ]
