"""The sections on budgets, rows, heads, sources and slices."""

import numpy as np

from ..fit.fitted import Fitted
from ..fit.heads import HeadKind
from ..measure.accuracy import role_counts
from ..measure.figures import Figures
from ..measure.subsets import SHIFTED
from ..rows.design import Role
from ..rows.study import probe_rows
from .document import Panel, Row, Section, Series, Table, series
from .publishing import public_recipe
from .summary import HEAD_TITLES, class_remarks, leak_warnings, role_notes
from .words import P_VALUES, briefly, cells, in_words, marked, named, percent, renamed, test_cells


def budgets_section(figures: Figures) -> Section:
    rows: list[Row] = []
    for name, budget, measured, passed, within in figures.budgets:
        limits = {"at least": budget.min, "at most": budget.max}.items()
        asked = " and ".join(f"{word} {percent(at)}" for word, at in limits if at is not None)
        result = {True: "pass", False: "fail", None: "not measured"}[passed]
        row: Row = {"figure": name, "budget": asked, "measured": measured, "result": result}
        rows.append(row | {"whole_interval_within": within})
    sentence = f"Stated budgets met: {sum(bool(b.passed) for b in figures.budgets)} of {len(rows)}."
    printed = [f"Budget: {row['figure']} {row['budget']}: {row['result']}" for row in rows]
    return Section(
        "budgets", "Budgets", sentence, [], [Table("budgets", "Budgets", rows)], printed=printed
    )


def rows_section(figures: Figures) -> Section:
    study = figures.fitted.study
    cache, notes = study.cache, role_notes(study)
    sentence = (
        f"The cache holds {len(cache.rows):,} rows of {cache.features.shape[1]:,} features from "
        f"{public_recipe(cache.provenance.recipe).model}; {study.decisions.home} is home, with "
        f"{len(study.design.classes):,} classes."
    )
    if len(cache.skipped):
        absent = int((cache.skipped["reason"] == "absent").sum())
        notes.append(
            f"Listed but not in the cache: {absent:,} absent and {len(cache.skipped) - absent:,} "
            "unreadable photos, named in tables/skipped.csv."
        )
    table = Table("roles", "Roles", [*map(cells, role_counts(study))])
    # A few copies are routine; many mean that the split itself is unsound.
    held_out = study.design.rows(Role.VALIDATION, Role.TEST, Role.SHIFTED, Role.LEAKED)
    many = sum(study.decisions.leaked.values()) > 0.05 * len(held_out)
    return Section(
        "rows", "Rows and roles", sentence, [], [table], notes, leak_warnings(study) if many else []
    )


def _why_this_head(fitted: Fitted) -> str:
    if fitted.study.settings.head != "auto":
        return "the study file asks for it"
    if (test := fitted.head_test) is None:
        return (
            fitted.study.why_not_own_head
            if fitted.probe
            else "there are no training rows for a probe"
        )
    finding = "it is" if fitted.head.kind == HeadKind.PROBE else "the probe is not"
    counts = f"{test.rows_won} rows won, {test.rows_lost} lost, p = {test.p_value:.2g}"
    return f"{finding} significantly better on validation ({counts})"


def heads_section(figures: Figures) -> Section:
    fitted, design, served = figures.fitted, figures.fitted.design, figures.fitted.head.kind
    heads = [cells(one, head=marked(one.head, one.head == served)) for one in figures.heads]
    tests = [
        {
            "rows": named(where),
            "only_own_right": test.rows_won,
            "only_probe_right": test.rows_lost,
            "p_value": test.p_value,
            "holm_p_value": test.holm_p_value,
            "better": test_cells(test, "own", "probe")["verdict"],
        }
        for where, test in figures.head_tests.items()
    ]
    classes = [renamed(cells(one), name="class") for one in figures.classes]
    tables = [
        Table("heads", "Accuracy by head", heads),
        Table("head_tests", "Own rows against the probe", tests, P_VALUES),
        Table("classes", "Accuracy by class", classes, folded=True),
    ]
    notes, warnings = class_remarks(fitted)
    if fitted.probe is not None:
        notes.append(
            f"The probe's penalty, {fitted.probe.penalty:g}, was chosen on held-out photos."
        )
        if (used := len(probe_rows(design))) < (there := len(design.rows(Role.TRAIN))):
            notes.append(
                f"It learnt from a stratified sample of {used:,} of {there:,} training rows."
            )
        if views := sum(len(view.rows) for view in fitted.study.examples.views):
            notes.append(f"It also learnt from {views:,} views of them.")
    if unlearnt := [design.classes[number] for number in np.flatnonzero(~fitted.head.learnt)]:
        warnings.append(f"Never predicted, for want of training rows: {', '.join(unlearnt)}.")
    sentence = (
        f"Accuracy on the home test rows is {in_words(figures.headline['test_accuracy'])} "
        f"with {HEAD_TITLES[served]}, served because {_why_this_head(fitted)}."
    )
    test = sorted((a for one in figures.classes if (a := one.test_accuracy)), key=lambda a: a.value)
    drawn = series("test", range(1, len(test) + 1), [*test], "points")
    panel = Panel("Test accuracy of each class", "classes, worst first", "accuracy", [drawn])
    return Section(
        "accuracy", "Accuracy", sentence, [panel] if test else [], tables, notes, warnings
    )


def sources_section(figures: Figures) -> Section:
    title, everything = "Photos from elsewhere", figures.headline["test_accuracy"]
    if not figures.sources:
        return Section(
            "sources", title, "This needs a second source with photos of the home classes."
        )
    rows: list[Row] = [{"rows": "home test, all classes", "accuracy": everything}]
    for where, one in figures.sources.items():
        rows.append(
            {"rows": f"home test, classes shared with {named(where)}", "accuracy": one.at_home}
        )
        rows.append({"rows": named(where)} | cells(one, "at_home"))
    at_home, shifted, gap, *_ = figures.sources[SHIFTED]
    sentence = (
        f"In the same class mix, accuracy is {briefly(at_home)} at home and {briefly(shifted)} on "
        f"shifted photos: a gap of {in_words(gap)}."
    )
    both = [(a, b) for c in figures.classes if (a := c.test_accuracy) and (b := c.shifted_accuracy)]
    overall = series("", [0, 1, 2], [everything, at_home, shifted], "points")
    each = Series("", [a.value for a, _ in both], [b.value for _, b in both], style="points")
    panels = [
        Panel(
            "Accuracy",
            "",
            "accuracy",
            [overall],
            ticks=["home, all classes", "home, shared", "shifted"],
        ),
        Panel("Each shared class", "home test accuracy", "shifted accuracy", [each], "xy", True),
    ]
    table = Table(
        "sources", "Home against shifted (Fisher's exact test, Holm-corrected)", rows, P_VALUES
    )
    return Section("sources", title, sentence, panels, [table])


def slices_section(figures: Figures) -> Section:
    if not figures.fitted.study.settings.slices:
        example = next(iter(figures.fitted.study.cache.extra_columns), "width")
        hint = f'This needs a STUDY.toml line such as slices = ["{example}"].'
        return Section("slices", "Slices", hint)
    rows, spread, sentence = [], [], "No slice has labelled rows."
    for one in figures.slices:
        value = "{:.4g} to {:.4g}".format(*one.value) if isinstance(one.value, tuple) else one.value
        rows.append(cells(one, value=(value := value or "(empty)")))
        if one.accuracy:
            spread.append(
                (one.accuracy.value, f"{one.rows.word} rows whose {one.column} is {value}")
            )
    if spread:
        (low, worst), (high, best) = min(spread), max(spread)
        sentence = f"Accuracy runs from {low:.1%} on {worst} to {high:.1%} on {best}."
    table = Table("slices", "As served, slice by slice", rows, folded=len(rows) > 30)
    return Section("slices", "Slices", sentence, tables=[table])
