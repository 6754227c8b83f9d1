"""A served model under other views of the same photos. Nothing is refitted."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from lastlayer.analysis.arrays import Ints
from lastlayer.analysis.intervals import Estimate
from lastlayer.analysis.significance import PairedTest, paired_tests
from lastlayer.cache.errors import InputError
from lastlayer.cache.matrices import subset

from ..fit.fitted import Fitted
from ..fit.gating import fit_gates, out_of_sample
from ..fit.heads import HeadKind
from ..fit.outcomes import Outcomes, believe, tabulate
from ..rows.design import Design, Role
from ..rows.joining import Joined, in_all
from .subsets import deciding


@dataclass(frozen=True, eq=False)
class Seen:
    """How one backbone's served model answers under one view."""

    backbone: int
    head: HeadKind
    view: dict[str, Any]
    outcomes: Outcomes
    rates: dict[str, Estimate | None]


@dataclass(frozen=True)
class Views:
    """Each family starts with the fitted view, against which `changes` tests the others."""

    design: Design
    families: list[list[Seen]]
    changes: dict[tuple[Seen, str], PairedTest]
    rankings: dict[tuple[Seen, Seen], PairedTest]


def compare_views(backbones: dict[int, tuple[Fitted, list[Joined]]]) -> Views:
    design = next(iter(backbones.values()))[0].design
    common = in_all([view for _, views in backbones.values() for view in views])
    inside = np.flatnonzero(common & design.has(Role.TEST, Role.SHIFTED))
    outside = np.flatnonzero(common & design.has(Role.OUTSIDE))
    if not len(inside):
        raise InputError("the views share no test or shifted rows with the first cache")
    families, changes = [], {}
    rankings: dict[tuple[Seen, Seen], object] = {}
    for number, (fitted, (own, *views)) in backbones.items():
        views.sort(key=lambda one: sorted(one.recipe.view.items()))
        families.append([_seen(number, fitted, view, inside, outside) for view in (own, *views)])
        for one in families[-1][1:]:
            new, old = one.outcomes, families[-1][0].outcomes
            changes[one, "accuracy"] = new.correct, old.correct
            if fitted.gate:
                changes[one, "acceptance"] = new.accepted, old.accepted
            changes[one, "confidence"] = (
                new.confidence > old.confidence,
                new.confidence < old.confidence,
            )
    ranked = inside[design.roles[inside] == deciding(design.select(inside)).role]
    for ours, theirs in combinations(families, 2):
        if len(both := [(a, b) for a in ours for b in theirs if a.view == b.view]) > 1:
            rankings |= {(a, b): (a.outcomes.correct, b.outcomes.correct) for a, b in both}

    def tested(pairs: dict[Any, Any], rows: Ints) -> dict[Any, PairedTest]:
        tests = paired_tests([(a[rows], b[rows], design.units[rows]) for a, b in pairs.values()])
        return dict(zip(pairs, tests, strict=True))

    return Views(design.select(inside), families, tested(changes, inside), tested(rankings, ranked))


def _seen(backbone: int, fitted: Fitted, view: Joined, inside: Ints, outside: Ints) -> Seen:
    rows = np.union1d(inside, outside)
    # A head answers every row at once. The view's first photo stands in for those it lacks.
    features = subset(view.cache.features, view.places.clip(0))
    head = replace(fitted.head, examples=replace(fitted.head.examples, features=features))
    scores, gate, design = np.zeros(len(view.places), np.float32), fitted.gate, fitted.design
    if gate:
        gates = fitted.study.memo(
            fit_gates, fitted.head, gate.linear, gate.method, gate.with_training
        )
        scores = out_of_sample(gates, features, rows)
    table = tabulate(
        believe(head, fitted.calibrations, rows), design.labels, fitted.policies, scores
    )
    rates = {
        "accuracy": design.rate(table.correct, inside),
        "mean_confidence": design.mean(table.confidence, inside),
        "accepted": design.rate(table.accepted, inside) if gate else None,
        "outside_accepted": design.rate(table.accepted, outside) if gate else None,
    }
    return Seen(backbone, head.kind, view.recipe.view, table, rates)
