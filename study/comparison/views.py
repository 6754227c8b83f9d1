"""A served model under other views of the same photos. Nothing is refitted."""

from collections import defaultdict
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from lastlayer.analysis.core.arrays import Ints, Mask, Rows
from lastlayer.analysis.gates.fitting import fit_gates, held_out_scores
from lastlayer.analysis.policy.held_out import Outcomes, apply_policies, predict
from lastlayer.analysis.statistics.significance import Verdict
from lastlayer.cache.errors import InputError

from ..fitted import Fitted
from ..results.document import Section
from ..results.words import briefly, counted, joined, paired_cells
from ..rows.joining import Joined, in_all
from ..rows.split import Role
from ..rows.study import load_if_small
from ..sections.subsets import Subset, Subsets, main_subset

Answers = dict[str, dict[str, Outcomes]]  # by model and then by view, the fitted view first


def view_name(view: dict[str, Any]) -> str:
    parts = [f"{k} {v:g}" if isinstance(v, float) else f"{k} {v}" for k, v in view.items()]
    return ", ".join(parts) or "plain"


def with_common_layers(one: Joined, every: list[Joined]) -> Joined:
    """Without `middle` if another view of its backbone has none, so that one model reads both."""
    recipe = replace(one.recipe, middle=[])
    cache = replace(one.cache, middle=None, provenance=replace(one.cache.provenance, recipe=recipe))
    plain = replace(one, cache=cache)
    return plain if one.recipe.middle and any(view.is_view_of(plain) for view in every) else one


def view_sections(models: dict[str, tuple[Fitted, list[Joined]]]) -> list[Section]:
    """`models` gives each name its fit and its caches, of which the first is the fitted one."""
    study = next(iter(models.values()))[0].study
    common, sets = in_all([view for _, views in models.values() for view in views]), Subsets(study)
    if not (inside := Subset.of(study, Role.TEST, Role.SHIFTED).where(common)):
        raise InputError("the views share no test or shifted rows with the first cache")
    outside = sets.outside.where(common)
    out = Section("views", "Altered photos", "A view is the same photos, altered.")
    out.small_print = ["Nothing is refitted: each view meets the model as it would be served."]
    if plain := [model for model, (fitted, _) in models.items() if not fitted.data.n_middle]:
        out.small_print.append(f"No middle layers are read for {joined(plain)}.")
    table = out.add_table("views", "The same photos under each view", unfolded=True)
    answers: Answers = {model: {} for model in models}
    for model, (fitted, (own, *views)) in models.items():
        for view in (own, *sorted(views, key=lambda one: sorted(one.recipe.view.items()))):
            name, rows = view_name(view.recipe.view), np.union1d(inside.rows, outside.rows)
            answers[model][name] = _answer(fitted, view, rows)
        for name, one in answers[model].items():
            rates = {
                "accuracy": inside.rate(one.correct),
                "mean_confidence": inside.mean(one.confidence),
                "accepted": inside.rate(one.accepted) if fitted.calibrated else None,
                "outside_accepted": outside.rate(one.accepted) if fitted.calibrated else None,
            }
            table.add(model=model, head=fitted.head.kind, view=name, **rates)
            figures = (f"{what.replace('_', ' ')} {briefly(r)}" for what, r in rates.items() if r)
            out.printed.append(f"  {model}, {name}: {', '.join(figures)}")
    _test_changes(out, answers, inside, [model for model in models if models[model][0].calibrated])
    rankings = _rankings(answers, main_subset(sets.test.where(common), sets.shifted.where(common)))
    return [out, rankings] if rankings else [out]


def _answer(fitted: Fitted, view: Joined, rows: Ints) -> Outcomes:
    if not fitted.takes_features:
        raise InputError("views need a head that is one linear layer on the features")
    # A head answers every row at once. The view's first photo stands in for those it lacks.
    features = Rows(load_if_small(view.cache.head_inputs), view.places.clip(0))
    head = replace(fitted.head, data=replace(fitted.data, features=features))
    review = fitted.layer.policy.review_probabilities
    predictions = predict(head, fitted.calibrations, rows, review)
    gates = fitted.study.memo(fit_gates, fitted.head, fitted.gate_method)
    scores = held_out_scores(head, gates, rows)
    return apply_policies(
        fitted.data, fitted.layer.classes, predictions, scores, fitted.policy.policies
    )


def _test_changes(out: Section, answers: Answers, inside: Subset, gated: list[str]) -> None:
    pairs = {}
    for model, by_view in answers.items():
        (_, old), *others = by_view.items()
        for view, new in others:
            pairs[model, view, "accuracy"] = new.correct, old.correct
            if model in gated:
                pairs[model, view, "acceptance"] = new.accepted, old.accepted
            surer, less_sure = new.confidence > old.confidence, new.confidence < old.confidence
            pairs[model, view, "confidence"] = surer, less_sure
    table = out.add_table("view_tests", "Which changes are real")
    of_accuracy, renamed = {}, {"rows_won": "rows_up", "rows_lost": "rows_down"}
    for (model, view, measure), test in inside.paired_tests(pairs).items():
        cells = {renamed.get(k, k): v for k, v in paired_cells(test, "higher", "lower").items()}
        if measure == "confidence":  # a sign test counts photos, and gives no size
            cells |= {"difference": None, "detectable": None}
        elif measure == "accuracy":
            of_accuracy[model, view] = test
        table.add(model=model, view=view, measure=measure, **cells)
    real = sum(test.verdict != Verdict.TIE for test in of_accuracy.values())
    model, view = min(of_accuracy, key=lambda key: of_accuracy[key].difference)
    after, before = (briefly(inside.rate(right)) for right in pairs[model, view, "accuracy"])
    out.say(
        f"On {counted(len(inside))}, {real} of {len(of_accuracy)} views change accuracy "
        f"significantly; at worst, {view} takes {model} from {before} to {after}."
    )


def _rankings(answers: Answers, subset: Subset) -> Section | None:
    """For every two models that have at least two views in common."""
    pairs: dict[tuple[str, str, str], tuple[Mask, Mask]] = {}
    for a, b in combinations(answers, 2):
        if len(both := [view for view in answers[a] if view in answers[b]]) > 1:
            pairs |= {(a, b, v): (answers[a][v].correct, answers[b][v].correct) for v in both}
    if not (tests := subset.paired_tests(pairs)):
        return None
    out = Section("view_rankings", "Does the ranking hold?")
    table = out.add_table("view_rankings", "Every two backbones under each view", unfolded=True)
    views: dict[tuple[str, str], dict[Verdict, list[str]]] = defaultdict(lambda: defaultdict(list))
    for (model, other, view), test in tests.items():
        table.add(model=model, other=other, view=view, **paired_cells(test))
        views[model, other][test.verdict].append(view)
    out.notes = [
        f"The view decides the ranking: {model} beats {other} ({'; '.join(under[Verdict.ABOVE])}), "
        f"and loses to it ({'; '.join(under[Verdict.BELOW])})."
        for (model, other), under in views.items()
        if under[Verdict.ABOVE] and under[Verdict.BELOW]
    ]
    ties = sum(test.verdict == Verdict.TIE for test in tests.values())
    out.say(
        f"On {len(subset):,} {subset}, {len(out.notes)} of {len(views)} pairs of backbones "
        f"change places significantly between views; {ties} of {len(tests)} differences are ties."
    )
    return out
