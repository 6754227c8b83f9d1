"""The sections on calibration, prediction sets and answering selectively."""

from ..measure.confidence import CalibrationRow
from ..measure.figures import Figures
from ..measure.subsets import SHIFTED, TEST, Subset, deciding
from ..rows.design import Role
from .document import Panel, Row, Section, Series, Table, Term, series
from .words import asked_percent, briefly, cells, in_words, marked, photos_of, points, term


def _scaling(role: Role | None, served: Role | None) -> Term:
    if role is None:
        return Term("raw", "not corrected")
    return marked(f"from {role.word}", f"corrected on {photos_of(role)}", role == served)


def calibration_section(figures: Figures) -> Section:
    title, fitted, measured = "Does its confidence hold?", figures.fitted, figures.calibration
    where, served = deciding(fitted.design), fitted.calibrated.role if fitted.calibrated else None
    errors = {one.scaling: one.ece for one in measured if one.rows == where}
    if (error := errors.get(served)) is None or (raw := errors[None]) is None:
        return Section("calibration", title, "This needs test photos.")
    sentence = (
        f"Answers given with 80% confidence should be right 80% of the time. On "
        f"{photos_of(where)}, confidence and accuracy are {points(error.value)} apart on average; "
        f"chance alone would give {points(error.floor)} with this many photos."
    )
    note = "Confidence is not corrected: that needs validation photos."
    if served is not None:
        note = (
            "Confidence is corrected (calibrated) by one number, the temperature, which is "
            f"{fitted.policies.whole.calibrator.temperature:.3f} here. Without it the two would be "
            f"{points(raw.value)} apart. No photo is judged by a temperature that it helped to set."
        )
    table = Table(
        "calibration",
        "Further measures of calibration",
        [cells(one, "curve", scaling=_scaling(one.scaling, served)) for one in measured],
        plain=("temperature", "nll", "brier"),
        folded=True,
        about=(
            "The mean gap is the expected calibration error (ECE) over "
            f"{fitted.study.settings.confidence.bins} equal bins of confidence. Log loss and the "
            "Brier score judge all of an answer's probabilities. Lower is better in each."
        ),
        headings={
            "scaling": "Confidence",
            "ece": "Mean gap",
            "debiased_rms": "Root-mean-square gap, less chance",
            "mce": "Largest gap",
            "nll": "Log loss",
        },
    )
    panels = [_reliability(measured, subset, served) for subset in (TEST, SHIFTED)]
    panels = [panel for panel in panels if panel.series]
    return Section("calibration", title, sentence, panels=panels, tables=[table], notes=[note])


def _reliability(measured: list[CalibrationRow], subset: Subset, served: Role | None) -> Panel:
    by_scaling = {one.scaling: one.curve for one in measured if one.rows == subset}
    labels = {served: "as served"} | ({None: "not corrected"} if served else {})
    return Panel(
        f"On {photos_of(subset)}; the dashed line is perfect",
        [
            series(label, by_scaling[role], by_scaling[role].values())
            for role, label in labels.items()
            if by_scaling
        ],
        x_label="confidence",
        y_label="accuracy",
        x_percent=True,
        diagonal=True,
    )


def sets_section(figures: Figures) -> Section:
    title, fitted = "Shortlists", figures.fitted
    if fitted.calibrated is None or not figures.sets:
        return Section("sets", title, "This needs validation photos and test photos.")
    asked = asked_percent(fitted.study.settings.confidence.coverage)
    sentence = (
        "Each answer comes with a shortlist of classes (a prediction set), meant to hold the "
        f"right one {asked} of the time."
    )
    rows: list[Row] = []
    for one in figures.sets:
        served = not one.randomised and one.fitted_on == fitted.calibrated.role
        method = Term("APS", "adaptive") if one.randomised else marked("LAC", "shortest", served)
        rows.append({"method": method} | cells(one, "randomised"))
        if served and one.rows == deciding(fitted.design):
            size = f", with {one.mean_size.value:.2f} classes on average" if one.mean_size else ""
            sentence += f" It does for {in_words(one.coverage)} of {photos_of(one.rows)}{size}."
    table = Table(
        "sets",
        "Two ways of making shortlists",
        rows,
        plain=("mean_size",),
        folded=True,
        about=(
            "The shortest lists (LAC) take every class above one probability. Adaptive ones (APS) "
            "add classes until their probabilities sum to enough. A refused photo gets no list."
        ),
        headings={"coverage": "Holds the right class", "mean_size": "Mean length"},
    )
    return Section("sets", title, sentence, tables=[table])


def selective_section(figures: Figures) -> Section:
    title, where = "Answering only when sure", deciding(figures.fitted.design)
    if not figures.selective:
        return Section("selective", title, "This needs test photos.")
    rows: list[Row] = []
    curves = []
    for subset, one in figures.selective.items():
        surest = {f"accuracy_of_surest_{share}%": rate for share, rate in one.surest.items()}
        rows.append(
            {"rows": term(subset), **surest} | cells(one, "surest", "ranks_poorly", "curve")
        )
        curves.append(Series(photos_of(subset), [*one.curve], [*one.curve.values()], style="line"))
    sentence = (
        f"Answering only the surest 80% of {photos_of(where)} takes accuracy from "
        f"{briefly(figures.headline[f'{where.role.word}_accuracy'])} to "
        f"{briefly(figures.selective[where].surest[80])}."
    )
    panel = Panel(
        "Accuracy against the share answered",
        curves,
        x_label="share answered, surest first",
        y_label="accuracy",
        x_percent=True,
    )
    table = Table(
        "selective",
        "The same in figures",
        rows,
        folded=True,
        headings={
            "aurc": "Mean error along the curve",
            "best_aurc": "The same if mistakes came last",
            "ranking_auroc": "Chance that a right answer is surer than a wrong one",
        },
    )
    note = (
        "A cut-off read from this curve would not hold on new photos. Use --max-error to set one."
    )
    return Section("selective", title, sentence, panels=[panel], tables=[table], notes=[note])
