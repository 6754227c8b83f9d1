"""A comparison's sections on the same photos under other views."""

from collections import defaultdict
from typing import Any

from lastlayer.analysis.significance import Verdict

from ..measure.subsets import deciding
from ..measure.views import Views
from .document import Panel, Row, Section, Table, series
from .paired import paired_table
from .words import briefly, photos_of, renamed, test_cells, ties

_PLOTTED = {"accuracy": "Accuracy", "mean_confidence": "Mean confidence", "accepted": "Accepted"}


def view_name(view: dict[str, Any]) -> str:
    parts = [f"{k} {v:g}" if isinstance(v, float) else f"{k} {v}" for k, v in view.items()]
    return ", ".join(parts) or "plain"


def views_section(views: Views, names: list[str]) -> Section:
    rows: list[Row] = []
    printed = []
    for one in (one for family in views.families for one in family):
        model, view = names[one.backbone], view_name(one.view)
        rows.append({"model": model, "head": one.head, "view": view, **one.rates})
        rates = (f"{name.replace('_', ' ')} {briefly(r)}" for name, r in one.rates.items() if r)
        printed.append(f"  {model}, {view}: {', '.join(rates)}")
    tests = paired_table("view_tests", "Which changes are real", _test_rows(views, names), True)
    return Section(
        "views",
        "Altered photos",
        _in_words(views, names),
        panels=_panels(views, names),
        tables=[Table("views", "The same photos under each view", rows), tests],
        notes=["Nothing is refitted: each view meets the model as it would be served."],
        printed=printed,
    )


def _in_words(views: Views, names: list[str]) -> str:
    changes = {one: test for (one, measure), test in views.changes.items() if measure == "accuracy"}
    worst = min(changes, key=lambda one: changes[one].difference)
    base = next(family[0] for family in views.families if worst in family)
    return (
        f"A view is the same photos, altered. On {len(views.design.roles):,} photos, "
        f"{len(changes) - ties(changes.values())} of {len(changes)} views change accuracy "
        f"significantly; at worst, {view_name(worst.view)} takes {names[worst.backbone]} from "
        f"{briefly(base.rates['accuracy'])} to {briefly(worst.rates['accuracy'])}."
    )


def _test_rows(views: Views, names: list[str]) -> list[Row]:
    rows = []
    for (one, measure), test in views.changes.items():
        row: Row = {"model": names[one.backbone], "view": view_name(one.view), "measure": measure}
        result = test_cells(test, "higher", "lower")
        row |= renamed(result, rows_won="rows_up", rows_lost="rows_down")
        if measure == "confidence":  # a sign test counts photos, and gives no size
            row |= {"difference": None, "detectable": None}
        rows.append(row)
    return rows


def _panels(views: Views, names: list[str]) -> list[Panel]:
    entries = list(dict.fromkeys(view_name(one.view) for each in views.families for one in each))
    panels = []
    for measure, title in _PLOTTED.items():
        drawn = []
        for family in views.families:
            places = [entries.index(view_name(one.view)) for one in family]
            rates = [one.rates[measure] for one in family]
            drawn.append(series(names[family[0].backbone], places, rates, "points"))
        if any(one.x for one in drawn):
            panels.append(Panel(title, drawn, entries=entries))
    return panels


def rankings_section(views: Views, names: list[str]) -> Section:
    pairs: dict[tuple[str, str], dict[Verdict, list[str]]] = defaultdict(lambda: defaultdict(list))
    rows, role = [], deciding(views.design).role
    for (a, b), test in views.rankings.items():
        model, other, view = names[a.backbone], names[b.backbone], view_name(a.view)
        rows.append(test_cells(test, "better", "worse", model=model, other=other, view=view))
        pairs[model, other][test.verdict].append(view)
    warnings = [
        f"The view decides the ranking: {model} beats {other} ({'; '.join(under[Verdict.ABOVE])}), "
        f"and loses to it ({'; '.join(under[Verdict.BELOW])})."
        for (model, other), under in pairs.items()
        if under[Verdict.ABOVE] and under[Verdict.BELOW]
    ]
    sentence = (
        f"On {views.design.has(role).sum():,} {photos_of(role)}, {len(warnings)} of {len(pairs)} "
        "pairs of backbones change places significantly between views; "
        f"{ties(views.rankings.values())} of {len(rows)} differences are ties."
    )
    tables = [paired_table("view_rankings", "Every two backbones under each view", rows)]
    title = "Does the ranking hold?"
    return Section("view_rankings", title, sentence, tables=tables, warnings=warnings)
