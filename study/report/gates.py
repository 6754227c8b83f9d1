"""The section on what the gate refuses, with every other gate beside it."""

from lastlayer.analysis.gates import METHODS

from ..fit.confidence import calibration_roles
from ..fit.fitted import Fitted, Gated
from ..fit.gating import BANK_ROWS
from ..measure.figures import Figures
from ..measure.gates import COMPARED_ROWS_A_ROLE, Acceptance, GateRow, Gates, Histogram
from ..measure.subsets import OUTSIDE, SHIFTED, SMALL, SMALL_BOX, UNLABELLED, deciding
from .document import Panel, Row, Section, Series, Table
from .galleries import galleries
from .summary import gate_rule
from .words import briefly, cells, in_words, joined, listed, marked, photos_of, renamed, subset_key

NEEDS_A_GATE = (
    "This needs validation photos and a linear last layer; without them nothing is refused."
)
_AT_95 = "outside_accepted_when_95%_of_inside_are"
_HEADINGS = {
    "gate": "Method",
    "auroc": "Separation",
    _AT_95: "Outside accepted when 95% of the rest are",
    "its_acceptance": "Of it, accepted",
}


def accepted_cells(rates: Acceptance) -> Row:
    return {f"{subset_key(where)}_accepted": rate for where, rate in rates.items()}


def rechecked_photos(fitted: Fitted) -> str:
    conditions = joined([f"{k} {v}" for k, v in fitted.study.settings.gate.recheck.items()])
    return f"{photos_of(calibration_roles(fitted.design)[-1])} with {conditions}"


def gates_section(figures: Figures) -> Section:
    title, fitted, gates = "What it refuses", figures.fitted, figures.gates
    if (gate := fitted.gate) is None or gates is None:
        return Section("gates", title, NEEDS_A_GATE)
    sentence = (
        "A check called the gate scores how unfamiliar each photo is, and refuses those above a "
        f"threshold. It {gate_rule(fitted, gate)}."
    )
    if leading := [
        s for s in (deciding(fitted.design), OUTSIDE, UNLABELLED) if s in gates.accepted
    ]:
        shares = [f"{briefly(gates.accepted[one])} of {photos_of(one)}" for one in leading]
        sentence += f" Here it accepts {joined(shares)}."
    let_in, refused = figures.mistakes.let_in, figures.mistakes.refused
    histogram = gates.histograms.get(gate.method)
    return Section(
        "gates",
        title,
        sentence,
        panels=[_scores_panel(gate.method, histogram)] if histogram else [],
        galleries=[
            *galleries(fitted, "Outside photos that got in, most familiar first", let_in),
            *galleries(fitted, "Photos of its classes that it refused, strangest first", refused),
        ],
        tables=_tables(fitted, gate, gates),
        notes=_notes(fitted, gate, gates),
    )


def _scores_panel(method: str, histogram: Histogram) -> Panel:
    areas = [
        Series(photos_of(subset), histogram.middles, shares, style="area")
        for subset, shares in histogram.shares.items()
    ]
    return Panel(
        f"The gate's scores (method: {METHODS[method].title})",
        areas,
        x_label="score; larger is less familiar",
        y_label="share of photos",
        marker=histogram.threshold,
    )


def _gate_row(one: GateRow, served: str) -> Row:
    title = METHODS[one.gate].title
    row: Row = {"gate": marked(title, title, one.gate == served), "threshold": one.threshold}
    row |= accepted_cells(one.accepted)
    if one.auroc:
        row |= renamed(cells(one, "gate", "threshold", "accepted"), outside_at_95=_AT_95)
    return row


def _tables(fitted: Fitted, gate: Gated, gates: Gates) -> list[Table]:
    def of_gates(name: str, caption: str, measured: list[GateRow], about: str = "") -> Table:
        rows = [_gate_row(one, gate.method) for one in measured]
        plain = "threshold", "auroc"
        return Table(name, caption, rows, plain=plain, folded=True, about=about, headings=_HEADINGS)

    classes: list[Row] = [{"class": name, "accepted": one} for name, one in gates.outside_classes]
    rechecked = f"The same, set only by the {rechecked_photos(fitted)}"
    return [
        Table("outside_classes", "Outside photos accepted, by kind", classes, folded=True),
        of_gates("gates", "Every method of scoring", gates.compared, _about_methods(gate, gates)),
        of_gates("gates_rechecked", rechecked, gates.rechecked),
    ]


def _about_methods(gate: Gated, gates: Gates) -> str:
    parts = ["Each method's threshold is set by the same rule."]
    if OUTSIDE in gates.accepted:
        parts.append(
            "Separation (AUROC) is the chance that an outside photo scores as less familiar than "
            "one of the known classes: 1 is perfect and 0.5 is chance."
        )
    if len(gates.outside_classes) > 1:
        parts.append(
            "The worst outside class is picked on half of its photos and measured on the rest."
        )
    if SMALL in gates.accepted:
        parts.append(f"A small subject fills under {SMALL_BOX:.0%} of the frame.")
    if any(row.gate == "learned" for row in gates.compared):
        parts.append(
            "The learned gate is scored only on outside classes, or parts of a lone class, that it "
            'did not learn from. To serve it, set method = "learned" under [gate] in a study file.'
        )
    for method in METHODS.values():
        if lacking := method.lacks(gate.inputs):
            parts.append(f"{method.title} needs {joined([need.value for need in lacking])}.")
    if len(gate.inputs.labels) > BANK_ROWS:
        parts.append(f"kNN and ViM are fitted on a sample of {BANK_ROWS:,} training photos.")
    if gates.sampled:
        parts.append(f"Larger sets are sampled down to {COMPARED_ROWS_A_ROLE:,} photos.")
    return " ".join(parts)


def _notes(fitted: Fitted, gate: Gated, gates: Gates) -> list[str]:
    notes = []
    if gates.recheck_accepted and SHIFTED.role in calibration_roles(fitted.design):
        accepted = in_words(gates.recheck_accepted)
        notes.append(f"It accepts {accepted} of the {rechecked_photos(fitted)}.")
    if OUTSIDE not in gates.accepted:
        notes.append("To measure what it keeps out, give extract other photos with --outside.")
    if own := [fitted.design.classes[label] for label in gate.threshold.limits.whole.classes]:
        notes.append(
            f"It allows more room for classes that vary more than the rest: {listed(own)}."
        )
    return notes
