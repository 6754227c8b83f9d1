"""A comparison's sections on backbones, heads and views."""

from collections import defaultdict
from typing import Any

from lastlayer.analysis.gates import METHODS
from lastlayer.analysis.significance import ALPHA, Verdict

from ..measure.comparison import Comparison, Models
from ..measure.subsets import deciding
from ..measure.views import Views
from ..rows.design import Role
from ..rows.joining import Joined
from .document import Panel, Row, Section, Table, series
from .publishing import public_recipe
from .words import P_VALUES, briefly, in_words, named, percent, renamed, test_cells, ties

_FIGURES = (
    *("test_accuracy", "shared_accuracy", "shifted_accuracy", "source_gap"),
    *("test_ece", "shifted_ece", "shifted_accepted", "outside_accepted"),
)
_PLOTTED = {"accuracy": "Accuracy", "mean_confidence": "Mean confidence", "accepted": "Accepted"}
_MCNEMAR = "McNemar's exact test, Holm-corrected"
_DETECTABLE = (
    "Detectable is the smallest difference that these rows would find 80% of the time, at "
    f"{percent(ALPHA, 0)} before correction. "
    "It is empty where the two disagree too rarely to find any."
)


def comparison_sections(compared: Comparison) -> list[Section]:
    names, models, views = _backbone_names(compared.backbones), compared.models, compared.views
    sections = _model_sections(compared, models, names) if models else []
    if views:
        sections.append(_views_section(views, names))
    return [*sections, _rankings_section(views, names)] if views and views.rankings else sections


def _view_name(view: dict[str, Any]) -> str:
    parts = [f"{k} {v:g}" if isinstance(v, float) else f"{k} {v}" for k, v in view.items()]
    return ", ".join(parts) or "plain"


def _backbone_names(bases: list[Joined]) -> list[str]:
    """Each model's name, with whatever it takes to tell it from the others."""
    first, recipes = bases[0].recipe.view, [public_recipe(one.recipe) for one in bases]
    models = [r.model if r.view == first else f"{r.model} ({_view_name(r.view)})" for r in recipes]
    names = [
        m if models.count(m) == 1 else f"{m} ({one.name})"
        for m, one in zip(models, bases, strict=True)
    ]
    return [name if names.count(name) == 1 else f"{name} {n}" for n, name in enumerate(names, 1)]


def _model_sections(compared: Comparison, models: Models, backbones: list[str]) -> list[Section]:
    where, entries, rows, printed = named(deciding(models.design)), models.entries, [], []
    names = [f"{backbones[one.backbone]} ({one.fitted.head.kind})" for one in entries]
    beaten = [b for (_, b), test in models.pairs.items() if test.verdict != Verdict.TIE]
    for place, (backbone, fitted, rates) in enumerate(entries):
        rank, model, head = 1 + beaten.count(place), backbones[backbone], fitted.head.kind
        row: Row = {"rank": rank, "model": model, "head": head, **{k: rates[k] for k in _FIGURES}}
        rows.append(row | {"gate": METHODS[fitted.gate.method].title if fitted.gate else None})
        printed.append(f"  {rank:>2}  {model}, {head}: {in_words(rates[f'{where}_accuracy'])}")
    best = briefly(entries[0].rates[f"{where}_accuracy"])
    tied = ", ".join(name for place, name in enumerate(names) if place and place not in beaten)
    rest = f"but it is a tie with {tied}" if tied else "and every other is significantly beaten"
    sentence = f"On {where} rows {names[0]} has the highest accuracy, {best}, {rest}."
    accuracies = {
        role: [e.rates[f"{role}_accuracy"] for e in entries] for role in ("test", "shifted")
    }
    drawn = [
        series(role, range(len(names)), one, "points")
        for role, one in accuracies.items()
        if any(one)
    ]
    notes = [
        f"Ranked on {where} rows; "
        "a rank is one more than the number of significantly better entries."
    ]
    if any(
        len(base.cache.rows) > (shared := len(models.design.roles)) for base in compared.backbones
    ):
        notes.append(
            f"Everything is fitted and scored on the {shared:,} rows that all caches share."
        )
    panels = [Panel("Accuracy", "", "", drawn, "x", entries=names)]
    body = panels, [Table("models", "Backbone by head", rows)], notes, _left_out(compared, models)
    printed += [f"  {note}" for note in notes]
    sections = [Section("models", "Backbones and heads", sentence, *body, printed=printed)]
    rows = [test_cells(t, model=names[a], other=names[b]) for (a, b), t in models.pairs.items()]
    sentence = f"{ties(models.pairs.values())} of {len(rows)} differences on {where} rows are ties."
    tables = [Table("differences", _MCNEMAR, rows, P_VALUES)]
    sections.append(
        Section("differences", "Which differences are real", sentence, [], tables, [_DETECTABLE])
    )
    if not models.gaps:
        return sections
    gaps = zip(names, entries, models.gaps, strict=True)
    rows = [test_cells(t, model=n, source_gap=e.rates["source_gap"]) for n, e, t in gaps]
    sentence = f"{len(rows) - ties(models.gaps)} of {len(rows)} source gaps are significant."
    tables = [Table("gaps", "Fisher's exact test, Holm-corrected", rows, P_VALUES)]
    return [*sections, Section("gaps", "Home against shifted", sentence, [], tables)]


def _left_out(compared: Comparison, models: Models) -> list[str]:
    held = [set(base.cache.rows["source"].unique()) for base in compared.backbones]
    wanted = set().union(*held) - set(compared.first.settings.roles.ignore)
    warnings = [
        f"{base.name} has no row of the source {source!r}, so it is left out for every backbone. "
        "Rows are joined by source and path."
        for base, sources in zip(compared.backbones, held, strict=True)
        for source in sorted(wanted - sources)
    ]
    if names := ", ".join(models.design.classes[number] for number in models.unlearnt):
        warnings.append(f"No probe predicts these, for want of shared training rows: {names}.")
    return warnings


def _views_section(views: Views, names: list[str]) -> Section:
    tests, printed, panels = [], [], []
    rows: list[Row] = []
    for (one, measure), test in views.changes.items():
        row: Row = {"model": names[one.backbone], "view": _view_name(one.view), "measure": measure}
        row |= renamed(
            test_cells(test, "higher", "lower"), rows_won="rows_up", rows_lost="rows_down"
        )
        # A sign test counts rows, and gives no size.
        tests.append(
            row | dict.fromkeys(["difference", "detectable"] if measure == "confidence" else [])
        )
    changes = {one: test for (one, measure), test in views.changes.items() if measure == "accuracy"}
    worst = min(changes, key=lambda one: changes[one].difference)
    base = next(family[0] for family in views.families if worst in family)
    roles = " and ".join(r.word for r in (Role.TEST, Role.SHIFTED) if views.design.has(r).any())
    sentence = (
        f"On {len(views.design.roles):,} {roles} photos, {len(changes) - ties(changes.values())} "
        f"of {len(changes)} views change accuracy significantly; at worst, "
        f"{_view_name(worst.view)} takes {names[worst.backbone]} from "
        f"{briefly(base.rates['accuracy'])} to {briefly(worst.rates['accuracy'])}."
    )
    for one in (one for family in views.families for one in family):
        model, view = names[one.backbone], _view_name(one.view)
        rows.append({"model": model, "head": one.head, "view": view, **one.rates})
        rates = (f"{name.replace('_', ' ')} {briefly(r)}" for name, r in one.rates.items() if r)
        printed.append(f"  {model}, {view}: {', '.join(rates)}")
    entries = list(dict.fromkeys(str(row["view"]) for row in rows))
    for measure, title in _PLOTTED.items():
        drawn = [
            series(
                names[family[0].backbone], places, [one.rates[measure] for one in family], "points"
            )
            for family in views.families
            for places in [[entries.index(_view_name(one.view)) for one in family]]
        ]
        if any(one.x for one in drawn):
            panels.append(Panel(title, "", "", drawn, "x", entries=entries))
    caption = "Changes: McNemar's exact test, or a sign test for confidence, Holm-corrected"
    tables = [
        Table("views", "The same photos under each view", rows),
        Table("view_tests", caption, tests, P_VALUES, folded=len(views.families) > 1),
    ]
    note = (
        "Nothing is refitted: a backbone's served head, temperature and threshold meet each view."
    )
    return Section("views", "Views", sentence, panels, tables, [note], printed=printed)


def _rankings_section(views: Views, names: list[str]) -> Section:
    pairs: dict[tuple[str, str], dict[Verdict, list[str]]] = defaultdict(lambda: defaultdict(list))
    rows, role = [], deciding(views.design).role
    for (a, b), test in views.rankings.items():
        model, other, view = names[a.backbone], names[b.backbone], _view_name(a.view)
        rows.append(test_cells(test, "better", "worse", model=model, other=other, view=view))
        pairs[model, other][test.verdict].append(view)
    warnings = [
        f"The view decides the ranking: {model} beats {other} ({'; '.join(under[Verdict.ABOVE])}), "
        f"and loses to it ({'; '.join(under[Verdict.BELOW])})."
        for (model, other), under in pairs.items()
        if under[Verdict.ABOVE] and under[Verdict.BELOW]
    ]
    sentence = (
        f"On {views.design.has(role).sum():,} {role.word} photos, {len(warnings)} of {len(pairs)} "
        "pairs of backbones change places significantly between views; "
        f"{ties(views.rankings.values())} of {len(rows)} differences are ties."
    )
    tables = [Table("view_rankings", _MCNEMAR, rows, P_VALUES)]
    return Section(
        "view_rankings", "Does the ranking hold?", sentence, [], tables, [_DETECTABLE], warnings
    )
