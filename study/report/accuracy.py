"""The sections on budgets, classes, sources and slices."""

from ..measure.accuracy import ClassFigures
from ..measure.figures import Figures
from ..measure.subsets import SHIFTED
from .document import Panel, Row, Section, Series, Table, Term, series
from .headline import TITLES
from .problems import budget_in_words, small_class_notes
from .words import (
    ABOUT_P_VALUES,
    P_VALUES,
    briefly,
    cells,
    in_words,
    percent,
    photos_of,
    points,
    renamed,
    subset_key,
    term,
)

_CLASSES_IN_PLOT = 15
_CLASSES_IN_PAGE = 2000


def budgets_section(figures: Figures) -> Section:
    if not figures.budgets:
        hint = "Set limits under [budgets] in a study file, and report --strict fails on them."
        return Section("budgets", "Budgets", hint)
    rows: list[Row] = []
    printed = []
    for check in figures.budgets:
        asked = budget_in_words(check.budget)
        result = {True: "pass", False: "fail", None: "not measured"}[check.passed]
        printed.append(f"Budget: {check.figure} {asked}: {result}")
        rows.append(
            {
                "figure": Term(check.figure, TITLES[check.figure]),
                "budget": asked,
                "measured": check.measured,
                "result": result,
                "whole_interval_within": check.whole_interval_within,
            }
        )
    met = sum(bool(check.passed) for check in figures.budgets)
    headings = {"whole_interval_within": "Met over its whole 95% range"}
    return Section(
        "budgets",
        "Budgets",
        f"Budgets are the limits that the study file sets. Met: {met} of {len(rows)}.",
        tables=[Table("budgets", "Each limit", rows, headings=headings)],
        printed=printed,
    )


def classes_section(figures: Figures) -> Section:
    table = Table(
        "classes",
        "Every class, worst first. Click a heading to sort.",
        [renamed(cells(one), name="class") for one in figures.classes],
        about=(
            "Recall is the share of a class's test photos that it gets right. Precision is the "
            "share of answers naming that class that are right; their mean confidence should "
            "match it."
        ),
        headings={
            "train_rows": "Training photos",
            "test_rows": "Test photos",
            "test_accuracy": "Recall",
            "shifted_accuracy": "Recall elsewhere",
            "set_coverage": "In the shortlist",
        },
        sorted_by="test_accuracy",
        most_in_page=_CLASSES_IN_PAGE,
    )
    ranked = sorted((one for one in figures.classes if one.test_accuracy), key=_recall)
    sentence, panels = "No class has test photos.", []
    if ranked:
        worst, best = ranked[0], ranked[-1]
        sentence = f"Every class is right for {briefly(worst.test_accuracy)} of its test photos."
        if briefly(worst.test_accuracy) != briefly(best.test_accuracy):
            sentence = (
                f"The hardest class is {worst.name}, right for {in_words(worst.test_accuracy)} of "
                f"its test photos. The easiest, {best.name}, is right for "
                f"{briefly(best.test_accuracy)}."
            )
        panels = [_worst_classes(ranked)]
    notes = small_class_notes(figures.fitted)
    return Section(
        "accuracy", "Class by class", sentence, panels=panels, tables=[table], notes=notes
    )


def _recall(one: ClassFigures) -> float:
    return one.test_accuracy.value if one.test_accuracy else 1.0


def _worst_classes(ranked: list[ClassFigures]) -> Panel:
    shown = ranked[:_CLASSES_IN_PLOT]
    drawn = series("", range(len(shown)), [one.test_accuracy for one in shown], "points")
    return Panel(
        f"The {len(shown)} hardest classes" if len(ranked) > len(shown) else "Each class",
        [drawn],
        x_label="test photos answered rightly, with the 95% range",
        entries=[one.name for one in shown],
    )


def sources_section(figures: Figures) -> Section:
    title, everything = "Photos from elsewhere", figures.headline["test_accuracy"]
    if not figures.sources:
        hint = "This needs a second source of the same classes, such as another camera or site."
        return Section("sources", title, hint)
    rows: list[Row] = [
        {"rows": Term("home test, all classes", "test photos"), "accuracy": everything}
    ]
    for where, one in figures.sources.items():
        like = Term(
            f"home test, classes shared with {subset_key(where)}",
            f"test photos, in the class mix of the {photos_of(where)}",
        )
        rows.append({"rows": like, "accuracy": one.at_home})
        rows.append({"rows": term(where)} | cells(one, "at_home"))
    pooled = figures.sources[SHIFTED]
    sentence = f"It is right for {briefly(pooled.accuracy)} of the photos from elsewhere."
    if gap := pooled.gap:
        sentence = (
            f"It is right for {briefly(pooled.accuracy)} of the photos from elsewhere, and for "
            f"{briefly(pooled.at_home)} of test photos in the same mix of classes: a "
            f"{'drop' if gap.value >= 0 else 'rise'} of {points(abs(gap.value))}."
        )
    overall = Panel(
        "Accuracy",
        [series("", range(3), [everything, pooled.at_home, pooled.accuracy], "points")],
        ticks=["test", "test, same mix", "elsewhere"],
    )
    both = [(a, b) for c in figures.classes if (a := c.test_accuracy) and (b := c.shifted_accuracy)]
    each = Panel(
        "Each class",
        [Series("", [a.value for a, _ in both], [b.value for _, b in both], style="points")],
        x_label="right on test photos",
        y_label="right on photos from elsewhere",
        x_percent=True,
        diagonal=True,
    )
    table = Table(
        "sources",
        "Source by source (Fisher's exact test)",
        rows,
        plain=P_VALUES,
        folded=True,
        about=ABOUT_P_VALUES,
        headings={"gap": "Drop"},
    )
    return Section("sources", title, sentence, panels=[overall, each], tables=[table])


def slices_section(figures: Figures) -> Section:
    study = figures.fitted.study
    if not study.settings.slices:
        example = next(iter(study.cache.extra_columns), "width")
        hint = f'For accuracy by any column, add to a study file: slices = ["{example}"]'
        return Section("slices", "Slices", hint)
    rows, spread = [], []
    for one in figures.slices:
        value = "{:.4g} to {:.4g}".format(*one.value) if isinstance(one.value, tuple) else one.value
        value = value or "(empty)"
        rows.append(cells(one, value=value))
        if one.accuracy:
            which = f"{photos_of(one.rows)} whose {one.column} is {value}"
            spread.append((one.accuracy.value, which))
    sentence = "No slice has labelled photos."
    if spread:
        (low, worst), (high, best) = min(spread), max(spread)
        sentence = f"Accuracy runs from {percent(low)} on {worst} to {percent(high)} on {best}."
    table = Table("slices", "Slice by slice", rows, folded=len(rows) > 30)
    return Section("slices", "Slices", sentence, tables=[table])
