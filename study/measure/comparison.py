"""Backbones and heads side by side, on the rows that their caches share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.significance import (
    ALPHA,
    PairedTest,
    Verdict,
    detectable_unpaired,
    holm,
    paired_tests,
)
from lastlayer.cache import Cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.matrices import held_if_small

from ..fit.fitted import Fitted, fit_study
from ..rows.design import Design, Role
from ..rows.joining import Joined, by_backbone, in_all, join
from ..rows.roles import assign_roles
from ..rows.study import Study, study_of
from .accuracy import source_gap
from .confidence import calibration_variants
from .headline import Rates, headline_rates
from .subsets import deciding, shared_with
from .views import Views, compare_views


class Entry(NamedTuple):
    """One backbone, by its place in `Comparison.backbones`, with one head."""

    backbone: int
    fitted: Fitted
    rates: Rates


class GapTest(NamedTuple):
    detectable: float
    p_value: float
    holm_p_value: float
    verdict: Verdict


@dataclass(frozen=True)
class Models:
    """`entries` come best first, and `pairs` is by their places. `unlearnt` holds classes."""

    design: Design
    entries: list[Entry]
    pairs: dict[tuple[int, int], PairedTest]
    gaps: list[GapTest]
    unlearnt: list[int]


@dataclass(frozen=True)
class Comparison:
    first: Study
    backbones: list[Joined]
    models: Models | None
    views: Views | None


def compare(first: Study, others: Sequence[Cache], names: Sequence[str]) -> Comparison:
    if not first.cache.may_be_tuned and any(other.may_be_tuned for other in others):
        given = first.cache, first.settings, first.examples.features
        first = study_of(*given, *assign_roles(*given, first.memo, tuned=True), first.memo)
    caches, models = zip([first.cache, *others], names, strict=True), None
    families = by_backbone([join(first.cache, cache, name) for cache, name in caches])
    bases = [family[0] for family in families]
    viewed = {0: (fit_study(first), families[0])} if len(families[0]) > 1 else {}
    if len(bases) > 1:
        common = np.flatnonzero(in_all(bases))
        fits = [_refit(base.on(common), first, first.design.select(common)) for base in bases]
        models = _models(fits)
        if any(len(family) > 1 for family in families[1:]):
            shared = {n: [one.on(common) for one in family] for n, family in enumerate(families)}
            viewed = {n: (fits[n], family) for n, family in shared.items() if len(family) > 1}
    return Comparison(first, bases, models, compare_views(viewed) if viewed else None)


def _refit(base: Joined, first: Study, design: Design) -> Fitted:
    """`base` on the shared rows, without settings that fit only the first cache."""
    if not design.has(Role.TEST, Role.SHIFTED).any():
        raise InputError("the caches share no test or shifted rows to be compared on")
    if design.has(Role.TRAIN).any() and not design.has(Role.VALIDATION).any():
        raise InputError("the caches share training rows but no validation rows")
    gate = replace(first.settings.gate, method="auto", recheck={})
    settings = replace(first.settings, head="auto", augment=(), slices=(), gate=gate)
    cache = base.cache.select(base.places)
    study = study_of(
        cache, settings, held_if_small(cache.features), design, first.decisions, first.memo
    )
    if study.examples.own_columns is None and not design.has(Role.TRAIN).any():
        raise InputError(
            f"{base.name} has no head of its own for these classes, and the caches share no "
            "training rows to fit a probe on"
        )
    return fit_study(study)


def _models(fits: list[Fitted]) -> Models:
    design, entries, gaps = fits[0].design, [], []
    for number, fitted in enumerate(fits):
        for kind in fitted.guesses:
            settings = replace(fitted.study.settings, head=kind.value)
            one = fit_study(replace(fitted.study, settings=settings))
            entries.append(Entry(number, one, headline_rates(one, calibration_variants(one))))
    ranked, shifted = design.has(deciding(design).role), design.has(Role.SHIFTED)
    entries.sort(key=lambda entry: -entry.fitted.judged.correct[ranked].sum())
    right, home = [entry.fitted.judged.correct for entry in entries], shared_with(design, shifted)
    places = list(combinations(range(len(entries)), 2))
    tests = paired_tests(
        [(right[a][ranked], right[b][ranked], design.units[ranked]) for a, b in places]
    )
    raw = [source_gap(entry.fitted, shifted).p_value for entry in entries if home.any()]
    for correct, p_value, adjusted in zip(right, raw, holm(raw).tolist(), strict=False):
        least = detectable_unpaired(
            correct[home | shifted].mean(),
            *(max(round(design.independent(np.flatnonzero(m))), 1) for m in (home, shifted)),
        )
        gaps.append(GapTest(least, p_value, adjusted, Verdict(adjusted < ALPHA)))
    trained = design.labels[design.rows(Role.TRAIN)]
    unlearnt = np.setdiff1d(design.labels[design.rows(Role.TEST, Role.SHIFTED)], trained).tolist()
    pairs = dict(zip(places, tests, strict=True))
    return Models(design, entries, pairs, gaps, unlearnt if len(trained) else [])
