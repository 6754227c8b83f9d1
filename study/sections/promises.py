"""What the model promises, and whether held-out photos bear it out."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.calibration.temperature import MIN_OF_EACH_OUTCOME
from lastlayer.analysis.core.arrays import Mask
from lastlayer.analysis.policy.conformal import rows_needed
from lastlayer.analysis.policy.risk_control import NEVER
from lastlayer.analysis.statistics.intervals import Estimate

from ..fitted import Fitted
from ..results.document import Row, Section
from ..results.words import asked_percent, counted, in_words, short_of
from ..settings import Confidence, Gate
from . import served, steps
from .subsets import Subset, Subsets, photos_of
from .verdict import POOR, block_if_unfit

# `accept` and `coverage` hold on average over fits, so one fit may miss a little more than asked.
_SLACK = 1.5
_ABOUT = (
    "A promise counts as broken when the whole 95% range is beyond it. Refusals and shortlists are "
    f"promised on average over fits, so they may reach {_SLACK} times their limit."
)


class _Promise(NamedTuple):
    """That at most `limit` of some photos suffer the `failure`.

    asked: the user set it, so it decides whether to ship. A default does only if it fails badly.
    """

    subset: Subset
    failure: str
    limit: float
    measured: Estimate | None
    slack: float = 1
    asked: bool = True

    @property
    def broken(self) -> bool:
        return self.measured is not None and self.measured.low > self.slack * self.limit

    @property
    def blocks(self) -> bool:
        return self.asked or (self.measured is not None and self.measured.value > POOR)


def section(fitted: Fitted) -> Section:
    out = Section("promises", "What it promises", served.in_words(fitted), leading=True)
    sets = Subsets(fitted.study)
    if fitted.calibrated:
        _check_promises(out, fitted, sets)
    block_if_unfit(out, fitted, sets)
    for shortfall in fitted.classifier.verdict_.shortfalls:
        out.block(shortfall.reason, steps.for_shortfall(fitted, shortfall))
    if fitted.calibrated:
        _note_too_few_photos(out, fitted)
    if not out.blockers:
        reason = "The review command picks some to check, and says how often they are wrong."
        out.advise("Once it is in use, check some of its answers.", reason)
    return out


def _check_promises(out: Section, fitted: Fitted, sets: Subsets) -> None:
    table = out.add_table("promises", "Promised and measured", about=_ABOUT, unfolded=True)
    for one in _promises(fitted, sets):
        cells: Row = {"share_of": one.failure, "at_most": one.limit, "measured": one.measured}
        table.add(rows=one.subset, **cells, broken=one.broken)
        if one.broken:
            text = (
                f"A promise fails on {one.subset}: {in_words(one.measured)} of {one.failure}, "
                f"against at most {asked_percent(round(one.limit, 3))}."
            )
            if one.blocks:
                out.block(text, steps.for_broken_promise(one.subset, sets))
            else:
                out.notes.append(text)
    table = out.add_table("decisions", "What it does with the photos")
    for subset in sets.labelled:
        table.add(
            rows=subset,
            automatic_share=subset.rate(fitted.held_out.automatic),
            automatic_error=subset.automatic_error(fitted.held_out),
            passed_to_a_person=subset.rate(fitted.held_out.accepted & ~fitted.held_out.automatic),
            refused=subset.rate(~fitted.held_out.accepted),
        )


def _promises(fitted: Fitted, sets: Subsets) -> Iterator[_Promise]:
    split, held_out, settings = fitted.split, fitted.held_out, fitted.study.settings
    refusals = 1 - fitted.policy.gate_thresholds.final_fit.common.level
    misses = 1 - fitted.policy.set_thresholds.final_fit.common.level
    wrong, max_outside = ~held_out.correct, settings.gate.max_outside
    has_cutoff = fitted.layer.policy.min_confidence != NEVER
    accept_asked = settings.gate.accept != Gate.accept
    coverage_asked = settings.confidence.coverage != Confidence.coverage
    kept = ~np.isin(split.all_rows, fitted.head.strays.suspected)
    for subset in sets.each_source:
        share = partial(_share_in_use, fitted, subset.where(kept), subset == sets.test)
        if (target := settings.confidence.max_error) and has_cutoff:
            measured = share(wrong, held_out.automatic)
            yield _Promise(subset, "the automatic answers are wrong", target, measured)
        for name, limit in (fitted.classifier.max_missed or {}).items():
            measured = share(wrong & held_out.automatic, split.labels == split.classes.index(name))
            failure = f"the photos of {name} are answered automatically as another class"
            yield _Promise(subset, failure, limit, measured)
        if max_outside is None:
            measured = share(~held_out.accepted, kept)
            refused = _Promise(subset, "them are refused", refusals, measured, _SLACK, accept_asked)
            yield refused
            if refused.broken:  # a refused photo has no shortlist, so those fail with it
                continue
        if len(split.classes) > 1:
            measured = share(~held_out.covered, kept)
            failure = "the shortlists miss the class"
            yield _Promise(subset, failure, misses, measured, _SLACK, coverage_asked)
    if max_outside is not None:
        measured = sets.outside.rate(held_out.accepted)
        yield _Promise(sets.outside, "them are accepted", max_outside, measured, _SLACK)


def _share_in_use(
    fitted: Fitted, subset: Subset, is_test: bool, failed: Mask, among: Mask
) -> Estimate | None:
    """Weighted to the study's `class_mix` wherever the thresholds are."""
    mix, kept, weights = fitted.data.class_mix, among[subset.rows], None
    if mix is not None and (is_test or fitted.data.calibration[subset.rows].all()):
        weights = (mix[subset.labels] / np.bincount(subset.labels)[subset.labels])[kept]
    return fitted.split.rate(failed, subset.rows[kept], weights)


def _note_too_few_photos(out: Section, fitted: Fitted) -> None:
    """Calibration and levels that fall short. A level that the user set blocks shipping."""
    study, policy, asked = fitted.study, fitted.policy, fitted.policy.targets

    def falls_short(text: str, level: float, default: float) -> None:
        if level == default:
            out.notes.append(text)
        else:
            needed = f"That takes {rows_needed(level):,} or more unrelated, held-out photos."
            out.block(text, steps.more_labels(study, needed))

    several = len(fitted.split.classes) > 1
    if several and fitted.source and not (fit := fitted.calibrations.final_fit).supported:
        cause = "the model scores their labels no higher than the other classes"
        if min(fit.right, fit.wrong) < MIN_OF_EACH_OUTCOME:
            cause = f"it is right for {fit.right:,} of them and wrong for {fit.wrong:,}"
        out.notes.append(
            f"The {photos_of(fitted.source)} cannot support calibration: {cause}. "
            "Its confidence is only what that count supports."
        )
    sets = policy.set_thresholds.final_fit.common
    # A refused photo gets no shortlist, so a shortfall that `accept` explains was asked for.
    if several and sets.level < asked.coverage * asked.accept:
        text = (
            "The share of shortlists (prediction sets) that are promised to hold the right class "
            f"is {short_of(sets.level, asked.coverage)}: a refused photo gets no shortlist, and "
            f"{counted(sets.n)} set their length."
        )
        falls_short(text, asked.coverage, Confidence.coverage)
    level = policy.gate_thresholds.final_fit.common.level
    if not asked.max_outside and level < asked.accept:
        text = (
            f"Of photos of its own classes it can promise to accept {short_of(level, asked.accept)}"
            f": the held-out photos count as {level / (1 - level):.0f} unrelated ones."
        )
        falls_short(text, asked.accept, Gate.accept)
