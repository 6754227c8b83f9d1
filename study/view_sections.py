"""A comparison's sections on other views of the same photos."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask, softmax
from lastlayer.analysis.intervals import Estimate, mean, rate
from lastlayer.cache.errors import InputError
from lastlayer.cache.matrices import take

from .document import Panel, Row, Section, Table, briefly, series
from .joining import Joined, in_all
from .model_sections import ranking_role
from .roles import Role
from .study import Study
from .verdicts import DETECTABLE_NOTE, P_VALUES, TIE, paired_test, with_verdicts

_UP_AND_DOWN = ("rows_up", "rows_down")
_PLOTTED = {"accuracy": "Accuracy", "mean_confidence": "Mean confidence", "accepted": "Accepted"}


@dataclass(frozen=True)
class Viewed:
    """A backbone's study, and its caches: first the one that was fitted, then its views."""

    model: str
    study: Study
    views: list[Joined]


@dataclass(frozen=True)
class Seen:
    """How one served model answers the compared rows under one view."""

    model: str
    head: str
    view: str
    correct: Mask
    confidence: Floats
    accepted: Mask | None
    outside_accepted: Estimate | None

    @property
    def rates(self) -> dict[str, Estimate | None]:
        return {
            "accuracy": rate(self.correct),
            "mean_confidence": mean(self.confidence),
            "accepted": None if self.accepted is None else rate(self.accepted),
            "outside_accepted": self.outside_accepted,
        }


def view_sections(backbones: list[Viewed]) -> list[Section]:
    """Nothing is refitted: each backbone's head, temperature and threshold meet its views."""
    design = backbones[0].study.design
    common = in_all([view for one in backbones for view in one.views])
    inside = np.flatnonzero(common & design.has(Role.TEST, Role.SHIFTED))
    outside = np.flatnonzero(common & design.has(Role.OUTSIDE))
    if not len(inside):
        raise InputError("the views share no test or shifted rows with the first cache")
    families = [
        [_seen(one, view, inside, outside) for view in (one.views[0], *_in_order(one.views[1:]))]
        for one in backbones
    ]
    compared = design.select(inside)
    described = " and ".join(r.word for r in (Role.TEST, Role.SHIFTED) if compared.has(r).any())
    sections = [_views_section(families, f"{len(inside):,} {described} photos")]
    role = ranking_role(compared)
    if tests := _ranking_tests(families, compared.has(role)):
        sections.append(
            _rankings_section(tests, f"{compared.has(role).sum():,} {role.word} photos")
        )
    return sections


def _in_order(views: list[Joined]) -> list[Joined]:
    return sorted(views, key=lambda one: sorted(one.recipe.view.items()))


def _seen(backbone: Viewed, view: Joined, inside: Ints, outside: Ints) -> Seen:
    study = backbone.study
    assert study.head is not None  # only imported caches lack one, and they have no views
    features = take(view.cache.features, view.places[inside])
    logits = study.head.logits(features)
    accepted = let_in = None
    if study.cut is not None:
        gate, against = study.gate.gate, np.broadcast_to(study.cut.against, len(view.places))
        accepted = gate.score(features) <= against[inside]
        let_in = rate(
            gate.score(take(view.cache.features, view.places[outside])) <= against[outside]
        )
    correct = logits.argmax(axis=1) == study.design.labels[inside]
    confidence = softmax(logits, study.judging_temperatures[inside, None]).max(axis=1)
    return Seen(
        backbone.model, study.choice.head, view.view_name, correct, confidence, accepted, let_in
    )


def _changes(base: Seen, one: Seen) -> list[Row]:
    tests = {"accuracy": paired_test(one.correct, base.correct, _UP_AND_DOWN)}
    if one.accepted is not None and base.accepted is not None:
        tests["acceptance"] = paired_test(one.accepted, base.accepted, _UP_AND_DOWN)
    signs = one.confidence > base.confidence, one.confidence < base.confidence
    tests["confidence"] = paired_test(*signs, _UP_AND_DOWN)
    return [
        {"model": one.model, "view": one.view, "measure": measure} | test
        for measure, test in tests.items()
    ]


def _views_section(families: list[list[Seen]], described: str) -> Section:
    changes = [row for base, *views in families for one in views for row in _changes(base, one)]
    tests = with_verdicts(changes, "higher", "lower")
    for row in tests:
        if row["measure"] == "confidence":  # a sign test counts rows, and gives no size
            row["difference"] = row["detectable"] = None
    verdicts = [row["verdict"] for row in tests if row["measure"] == "accuracy"]
    base, worst = max(
        ((base, one) for base, *views in families for one in views),
        key=lambda pair: pair[0].correct.sum() - pair[1].correct.sum(),
    )
    sentence = (
        f"On {described}, {len(verdicts) - verdicts.count(TIE)} of {len(verdicts)} views change "
        f"accuracy significantly; at worst, {worst.view} takes {worst.model} "
        f"from {briefly(rate(base.correct))} to {briefly(rate(worst.correct))}."
    )
    rows: list[Row] = [
        {"model": one.model, "head": one.head, "view": one.view, **one.rates}
        for family in families
        for one in family
    ]
    tables = [
        Table("views", "The same photos under each view", rows),
        Table(
            "view_tests",
            "Changes: McNemar's exact test, or a sign test for confidence, Holm-corrected",
            tests,
            P_VALUES,
            folded=len(families) > 1,
        ),
    ]
    note = (
        "Nothing is refitted: a backbone's served head, temperature and threshold meet each view."
    )
    return Section("views", "Views", sentence, _panels(families), tables, [note])


def _panels(families: list[list[Seen]]) -> list[Panel]:
    views = list(dict.fromkeys(one.view for family in families for one in family))
    panels = []
    for measure, title in _PLOTTED.items():
        drawn = [
            series(
                family[0].model,
                [views.index(one.view) for one in family],
                [one.rates[measure] for one in family],
                "points",
            )
            for family in families
        ]
        if any(one.x for one in drawn):
            panels.append(Panel(title, "", "", drawn, "x", entries=views))
    return panels


def _ranking_tests(families: list[list[Seen]], ranked: Mask) -> list[Row]:
    """Every two backbones under each view that both have, if they have several in common."""
    tests: list[Row] = []
    for ours, theirs in combinations(families, 2):
        both = [(a, b) for a in ours for b in theirs if a.view == b.view]
        tests += [
            {"model": a.model, "other": b.model, "view": a.view}
            | paired_test(a.correct[ranked], b.correct[ranked])
            for a, b in (both if len(both) > 1 else ())
        ]
    return with_verdicts(tests, "better", "worse")


def _rankings_section(tests: list[Row], described: str) -> Section:
    pairs: dict[tuple[str, str], dict[object, list[str]]] = {}
    for row in tests:
        verdicts = pairs.setdefault((str(row["model"]), str(row["other"])), {})
        verdicts.setdefault(row["verdict"], []).append(str(row["view"]))
    warnings = [
        f"The view decides the ranking: {model} beats {other} ({'; '.join(views['better'])}), "
        f"and loses to it ({'; '.join(views['worse'])})."
        for (model, other), views in pairs.items()
        if {"better", "worse"} <= views.keys()
    ]
    ties = sum(row["verdict"] == TIE for row in tests)
    sentence = (
        f"On {described}, {len(warnings)} of {len(pairs)} pairs of backbones change places "
        f"significantly between views; {ties} of {len(tests)} differences are ties."
    )
    table = Table("view_rankings", "McNemar's exact test, Holm-corrected", tests, P_VALUES)
    title = "Does the ranking hold?"
    return Section("view_rankings", title, sentence, [], [table], [DETECTABLE_NOTE], warnings)
