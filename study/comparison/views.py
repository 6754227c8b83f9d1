"""A served model under other views of the same photos. Nothing is refitted."""

from collections import defaultdict
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from lastlayer.analysis.arrays import Ints, Mask, Rows
from lastlayer.analysis.gate_fitting import fit_gates, held_out_scores
from lastlayer.analysis.held_out import Outcomes, apply_thresholds, predict
from lastlayer.analysis.significance import Verdict, paired_tests
from lastlayer.cache.errors import InputError

from ..fitted import Fitted
from ..rows.joining import Joined, in_all
from ..rows.split import Role, Split
from ..rows.study import load_if_small
from ..sections.document import Row, Section, Table
from ..sections.subsets import main_subset
from ..sections.words import briefly, count_significant, paired_cells, percent

Answers = dict[str, dict[str, Outcomes]]  # by model and then by view, the fitted view first


def view_name(view: dict[str, Any]) -> str:
    parts = [f"{k} {v:g}" if isinstance(v, float) else f"{k} {v}" for k, v in view.items()]
    return ", ".join(parts) or "plain"


def view_sections(models: dict[str, tuple[Fitted, list[Joined]]]) -> list[Section]:
    """`models` gives each name its fit and its caches, of which the first is the fitted one."""
    split = next(iter(models.values()))[0].split
    common = in_all([view for _, views in models.values() for view in views])
    inside = np.flatnonzero(common & split.has(Role.TEST, Role.SHIFTED))
    outside = np.flatnonzero(common & split.has(Role.OUTSIDE))
    if not len(inside):
        raise InputError("the views share no test or shifted rows with the first cache")
    answers: Answers = {}
    for model, (fitted, (own, *views)) in models.items():
        views.sort(key=lambda one: sorted(one.recipe.view.items()))
        answers[model] = {
            view_name(view.recipe.view): _answer(fitted, view, np.union1d(inside, outside))
            for view in (own, *views)
        }
    fits = {model: fitted for model, (fitted, _) in models.items()}
    sections = _changes(fits, answers, inside, outside), _rankings(split, answers, inside)
    return [section for section in sections if section]


def _answer(fitted: Fitted, view: Joined, rows: Ints) -> Outcomes:
    if not fitted.takes_features:
        raise InputError("views need a head that is one linear layer on the features")
    # A head answers every row at once. The view's first photo stands in for those it lacks.
    features = Rows(load_if_small(view.cache.features), view.places.clip(0))
    head = replace(fitted.head, data=replace(fitted.data, features=features))
    review = fitted.layer.thresholds.review_probabilities
    predictions = predict(head, fitted.calibrations, rows, review)
    gates = fitted.study.memo(fit_gates, fitted.head, fitted.gate_method)
    scores = held_out_scores(gates, features, rows)
    return apply_thresholds(
        fitted.data, fitted.layer.classes, predictions, scores, fitted.thresholds
    )


def _changes(fits: dict[str, Fitted], answers: Answers, inside: Ints, outside: Ints) -> Section:
    rows: list[Row] = []
    printed = []
    for model, fitted in fits.items():
        split, gate = fitted.split, fitted.source
        for view, one in answers[model].items():
            own = {
                "accuracy": split.rate(one.correct, inside),
                "mean_confidence": split.mean(one.confidence, inside),
                "accepted": split.rate(one.accepted, inside) if gate else None,
                "outside_accepted": split.rate(one.accepted, outside) if gate else None,
            }
            rows.append({"model": model, "head": fitted.head.kind, "view": view, **own})
            figures = (f"{name.replace('_', ' ')} {briefly(r)}" for name, r in own.items() if r)
            printed.append(f"  {model}, {view}: {', '.join(figures)}")
    sentence, tests = _test_changes(fits, answers, inside)
    return Section(
        "views",
        "Altered photos",
        f"A view is the same photos, altered. {sentence}",
        tables=[Table("views", "The same photos under each view", rows, unfolded=True), tests],
        notes=["Nothing is refitted: each view meets the model as it would be served."],
        printed=printed,
    )


def _test_changes(fits: dict[str, Fitted], answers: Answers, rows: Ints) -> tuple[str, Table]:
    pairs = {}
    for model, by_view in answers.items():
        (_, old), *others = by_view.items()
        for view, new in others:
            pairs[model, view, "accuracy"] = new.correct, old.correct
            if fits[model].source:
                pairs[model, view, "acceptance"] = new.accepted, old.accepted
            surer, less_sure = new.confidence > old.confidence, new.confidence < old.confidence
            pairs[model, view, "confidence"] = surer, less_sure
    groups = next(iter(fits.values())).split.groups[rows]
    tests = paired_tests([(a[rows], b[rows], groups) for a, b in pairs.values()])
    table: list[Row] = []
    of_accuracy, renamed = {}, {"rows_won": "rows_up", "rows_lost": "rows_down"}
    for (model, view, measure), test in zip(pairs, tests, strict=True):
        cells = {renamed.get(k, k): v for k, v in paired_cells(test, "higher", "lower").items()}
        if measure == "confidence":  # a sign test counts photos, and gives no size
            cells |= {"difference": None, "detectable": None}
        elif measure == "accuracy":
            of_accuracy[model, view] = test
        table.append({"model": model, "view": view, "measure": measure, **cells})
    model, view = min(of_accuracy, key=lambda key: of_accuracy[key].difference)
    after, before = (percent(right[rows].mean()) for right in pairs[model, view, "accuracy"])
    sentence = (
        f"On {len(rows):,} photos, {count_significant(of_accuracy.values())} of {len(of_accuracy)} "
        f"views change accuracy significantly; at worst, {view} takes {model} from {before} to "
        f"{after}."
    )
    headings = {"rows_up": "Photos up", "rows_down": "Photos down"}
    return sentence, Table("view_tests", "Which changes are real", table, headings=headings)


def _rankings(split: Split, answers: Answers, inside: Ints) -> Section | None:
    """For every two models that have at least two views in common."""
    main = main_subset(split.select(inside))
    rows = inside[split.has(main.role)[inside]]
    pairs: dict[tuple[str, str, str], tuple[Mask, Mask]] = {}
    for a, b in combinations(answers, 2):
        if len(both := [view for view in answers[a] if view in answers[b]]) > 1:
            pairs |= {(a, b, v): (answers[a][v].correct, answers[b][v].correct) for v in both}
    if not pairs:
        return None
    tests = paired_tests([(a[rows], b[rows], split.groups[rows]) for a, b in pairs.values()])
    views: dict[tuple[str, str], dict[Verdict, list[str]]] = defaultdict(lambda: defaultdict(list))
    table: list[Row] = []
    for (model, other, view), test in zip(pairs, tests, strict=True):
        table.append({"model": model, "other": other, "view": view, **paired_cells(test)})
        views[model, other][test.verdict].append(view)
    warnings = [
        f"The view decides the ranking: {model} beats {other} ({'; '.join(under[Verdict.ABOVE])}), "
        f"and loses to it ({'; '.join(under[Verdict.BELOW])})."
        for (model, other), under in views.items()
        if under[Verdict.ABOVE] and under[Verdict.BELOW]
    ]
    return Section(
        "view_rankings",
        "Does the ranking hold?",
        f"On {len(rows):,} {main.photos}, {len(warnings)} of {len(views)} pairs of backbones "
        f"change places significantly between views; {len(tests) - count_significant(tests)} of "
        f"{len(tests)} differences are ties.",
        tables=[
            Table("view_rankings", "Every two backbones under each view", table, unfolded=True)
        ],
        warnings=warnings,
    )
