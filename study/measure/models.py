"""Backbones and heads ranked on the same rows, with a test of every difference."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.intervals import Estimate
from lastlayer.analysis.significance import (
    ALPHA,
    PairedTest,
    Verdict,
    detectable_unpaired,
    holm,
    paired_tests,
)

from ..fit.fitted import Fitted, fit_study
from ..rows.design import Design, Role
from .accuracy import source_gap
from .confidence import calibration_variants
from .costs import Cost, cost_of
from .headline import Rates, headline_rates
from .subsets import shared_with

Pair = tuple[int, int]


class Entry(NamedTuple):
    """One backbone, by its place among those compared, with one head.

    `accuracy` is on the test and shifted rows together.
    """

    backbone: int
    fitted: Fitted
    accuracy: Estimate | None
    rates: Rates
    cost: Cost | None


class GapTest(NamedTuple):
    detectable: float
    p_value: float
    holm_p_value: float
    verdict: Verdict


@dataclass(frozen=True)
class Models:
    """`entries` come most accurate first, and the tests go by their places.

    `pairs` tests accuracy on all rows that can show it, and `by_role` on test and shifted rows
    apart. `refusing` tests the gates on outside rows, and `accepting` on rows of known classes.
    """

    design: Design
    entries: list[Entry]
    pairs: dict[Pair, PairedTest]
    by_role: dict[Role, dict[Pair, PairedTest]]
    refusing: dict[Pair, PairedTest]
    accepting: dict[Pair, PairedTest]
    gaps: list[GapTest]
    unlearnt_classes: list[int]

    def rank(self, place: int) -> int:
        """One more than the number of significantly more accurate entries."""
        return 1 + sum(beats(self.pairs, other, place) for other in range(len(self.entries)))

    @property
    def leaders(self) -> list[int]:
        return [place for place in range(len(self.entries)) if self.rank(place) == 1]

    @property
    def choice(self) -> int:
        """The most accurate leader, unless another leader's gate is plainly the better."""
        leaders = self.leaders
        unbeaten = (b for b in leaders if not any(self.has_better_gate(a, b) for a in leaders))
        return next(unbeaten, leaders[0])

    def has_better_gate(self, a: int, b: int) -> bool:
        return beats(self.refusing, a, b) and not beats(self.accepting, b, a)


def beats(tests: dict[Pair, PairedTest], a: int, b: int) -> bool:
    test = tests.get((min(a, b), max(a, b)))
    return test is not None and test.verdict == (Verdict.ABOVE if a < b else Verdict.BELOW)


def rank_models(fits: list[Fitted]) -> Models:
    design = fits[0].design
    inside = design.has(Role.TEST, Role.SHIFTED)
    entries = [entry for number, one in enumerate(fits) for entry in _entries(number, one, inside)]
    entries.sort(key=lambda entry: -entry.fitted.judged.correct[inside].sum())
    right = {place: entry.fitted.judged.correct for place, entry in enumerate(entries)}
    accepted = {n: one.fitted.judged.accepted for n, one in enumerate(entries) if one.fitted.gate}
    refused = {place: ~mask for place, mask in accepted.items()}
    roles = [role for role in (Role.TEST, Role.SHIFTED) if design.has(role).any()]
    trained = design.labels[design.rows(Role.TRAIN)]
    unlearnt = np.setdiff1d(design.labels[inside], trained).tolist() if len(trained) else []
    return Models(
        design=design,
        entries=entries,
        pairs=_every_two(design, right, inside),
        by_role={r: _every_two(design, right, design.has(r)) for r in roles if len(roles) > 1},
        refusing=_every_two(design, refused, design.has(Role.OUTSIDE)),
        accepting=_every_two(design, accepted, inside),
        gaps=_gap_tests(design, entries),
        unlearnt_classes=unlearnt,
    )


def _entries(backbone: int, fitted: Fitted, inside: Mask) -> list[Entry]:
    study, entries = fitted.study, []
    cost = cost_of(study.cache.provenance.recipe)
    for kind in fitted.guesses:
        one = fit_study(replace(study, settings=replace(study.settings, head=kind.value)))
        rates = headline_rates(one, calibration_variants(one))
        entries.append(
            Entry(backbone, one, study.design.rate(one.judged.correct, inside), rates, cost)
        )
    return entries


def _every_two(design: Design, outcomes: dict[int, Mask], rows: Mask) -> dict[Pair, PairedTest]:
    pairs = list(combinations(outcomes, 2)) if rows.any() else []
    given = [(outcomes[a][rows], outcomes[b][rows], design.units[rows]) for a, b in pairs]
    return dict(zip(pairs, paired_tests(given), strict=True))


def _gap_tests(design: Design, entries: list[Entry]) -> list[GapTest]:
    shifted = design.has(Role.SHIFTED)
    if not (home := shared_with(design, shifted)).any():
        return []
    sizes = [max(round(design.independent(np.flatnonzero(rows))), 1) for rows in (home, shifted)]
    raw, tests = [source_gap(entry.fitted, shifted).p_value for entry in entries], []
    for entry, p_value, adjusted in zip(entries, raw, holm(raw).tolist(), strict=True):
        least = detectable_unpaired(entry.fitted.judged.correct[home | shifted].mean(), *sizes)
        tests.append(GapTest(least, p_value, adjusted, Verdict(adjusted < ALPHA)))
    return tests
