"""The sections on calibration, prediction sets and answering selectively."""

from ..measure.figures import Figures
from ..measure.subsets import SHIFTED, TEST, deciding
from ..rows.design import Role
from .document import Panel, Row, Section, Series, Table, series
from .summary import calibration_warnings, set_warnings
from .words import briefly, cells, in_words, marked, named, percent


def calibration_section(figures: Figures) -> Section:
    fitted, measured, where = figures.fitted, figures.calibration, deciding(figures.fitted.design)
    served_role = fitted.calibrated.role if fitted.calibrated else None
    errors = {one.scaling: one.ece for one in measured if one.rows == where}
    if (served := errors.get(served_role)) is None:
        return Section("calibration", "Confidence", "This needs test or shifted rows.")

    def scaling(role: Role | None) -> str:
        return "raw" if role is None else marked(f"from {role.word}", role == served_role)

    sentence = (
        f"On {named(where)} rows the served confidence is off by {briefly(served)} on average, "
        f"against {briefly(errors[None])} unscaled and {percent(served.floor, 2)} for perfect "
        "calibration at this n."
    )
    notes = [
        f"ECE has {fitted.study.settings.confidence.bins} equal-width bins; its floor is what "
        "perfect calibration would show. "
        "A temperature from shifted rows is cross-fitted wherever it is reported on them."
    ]
    if served_role is None:
        notes.append("No temperature is fitted: that needs validation rows.")
    panels = [
        Panel(f"Reliability on {named(part)} rows", "confidence", "accuracy", drawn, "xy", True)
        for part in (TEST, SHIFTED)
        if (
            drawn := [
                series(scaling(c.scaling), c.curve, [*c.curve.values()])
                for c in measured
                if c.rows == part
            ]
        )
    ]
    rows = [cells(one, "curve", scaling=scaling(one.scaling)) for one in measured]
    table = Table("calibration", "Calibration", rows, ("temperature", "nll", "brier"))
    warnings = calibration_warnings(fitted)
    return Section("calibration", "Confidence", sentence, panels, [table], notes, warnings)


def sets_section(figures: Figures) -> Section:
    title, fitted, rows, sentence = "Prediction sets", figures.fitted, [], ""
    if fitted.calibrated is None or not figures.sets:
        lacking = (
            "validation rows; the home source is only a test set" if figures.heads else "test rows"
        )
        return Section("sets", title, f"This needs {lacking}.")
    for one in figures.sets:
        served = not one.randomised and one.fitted_on == fitted.calibrated.role
        rows.append(
            {"method": marked("APS" if one.randomised else "LAC", served)}
            | cells(one, "randomised")
        )
        if served and one.rows == deciding(fitted.design):
            size = f", with {one.mean_size.value:.2f} classes on average" if one.mean_size else ""
            held = f"{in_words(one.coverage)} of {named(one.rows)} rows"
            sentence = f"The served sets hold the true class for {held}{size}."
    asked = fitted.study.settings.confidence.coverage
    table = Table("sets", f"Conformal sets meant to cover {percent(asked)}", rows, ("mean_size",))
    return Section("sets", title, sentence, tables=[table], warnings=set_warnings(fitted))


def selective_section(figures: Figures) -> Section:
    title, where = "Answering only when sure", deciding(figures.fitted.design)
    if not figures.selective:
        return Section("selective", title, "This needs test or shifted rows.")
    rows: list[Row] = []
    curves, warnings = [], []
    for part, one in figures.selective.items():
        surest = {f"accuracy_of_surest_{share}%": rate for share, rate in one.surest.items()}
        rows.append({"rows": named(part), **surest} | cells(one, "surest", "ranks_poorly", "curve"))
        curves.append(Series(named(part), [*one.curve], [*one.curve.values()], style="line"))
        if one.ranks_poorly and one.ranking_auroc:
            warnings.append(
                f"On {named(part)} rows confidence does not rank right answers above wrong ones "
                f"(AUROC {one.ranking_auroc.value:.2f}; 0.5 is chance). A high confidence there is "
                "no reason for trust."
            )
    sentence = (
        f"Answering only the surest 80% of {named(where)} rows takes accuracy from "
        f"{briefly(figures.headline[f'{where.role.word}_accuracy'])} to "
        f"{briefly(figures.selective[where].surest[80])}."
    )
    panel = Panel(
        "Accuracy against coverage", "share answered, surest first", "accuracy", curves, "xy"
    )
    table = Table("selective", "Selective accuracy", rows, ("ranking_auroc",))
    return Section("selective", title, sentence, [panel], [table], warnings=warnings)
