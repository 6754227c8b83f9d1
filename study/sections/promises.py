"""What the model promises, whether held-out photos bear it out, and whether it is good enough."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.calibration.fitting import Source, possible_sources
from lastlayer.analysis.calibration.temperature import MIN_OF_EACH_OUTCOME
from lastlayer.analysis.core.arrays import Mask
from lastlayer.analysis.policy.conformal import rows_needed
from lastlayer.analysis.policy.risk_control import FAILURE_CHANCE, NEVER, rows_to_prove
from lastlayer.analysis.statistics.intervals import Estimate, rate

from ..fitted import Fitted
from .commands import label_command
from .document import Row, Section
from .heads import HEAD_TITLES
from .subsets import ENOUGH_PHOTOS, Subset, Subsets, photos_of
from .words import asked_percent, briefly, counted, in_words, joined, listed, percent

RESTS_ON = (
    "That holds for photos like these, of these classes: any other thing that the gate accepts "
    "gets a wrong answer."
)
_WHOLE_PHOTO = "It judges the whole photo, and misses small defects."
# `accept` and `coverage` hold on average over fits, so one fit may miss a little more than asked.
_SLACK = 1.5
# Worse than this is a warning, unless the study says what error it can live with.
_POOR = 0.2
_ABOUT = (
    "A promise counts as broken when the whole 95% range is beyond it. Refusals and shortlists are "
    f"promised on average over fits, so they may reach {_SLACK} times their limit."
)


class _Promise(NamedTuple):
    """That at most `limit` of some photos suffer the `failure`."""

    subset: Subset
    failure: str
    limit: float
    measured: Estimate | None
    slack: float = 1

    @property
    def broken(self) -> bool:
        return self.measured is not None and self.measured.low > self.slack * self.limit


class Shipping(NamedTuple):
    """The answer to "can I ship this?". `ready` is true for any kind of yes."""

    answer: str
    reason: str
    ready: bool = False


def section(fitted: Fitted) -> Section:
    out = Section("promises", "What it promises", served_in_words(fitted))
    sets = Subsets(fitted.study)
    if fitted.source is None:
        out.warnings = _poor_results(fitted, sets)
        reason = (
            f"A promise of at most 5% wrong takes {rows_to_prove(0.05)} or more labelled photos "
            "that were picked at random, and that it did not learn from."
        )
        out.advise("Label some photos.", reason, label_command(fitted.study))
        return out
    table = out.add_table("promises", "Promised and measured", about=_ABOUT, unfolded=True)
    fails_elsewhere = False
    for one in _promises(fitted, sets):
        cells: Row = {"share_of": one.failure, "at_most": one.limit, "measured": one.measured}
        table.add(rows=one.subset, **cells, broken=one.broken)
        if one.broken:
            fails_elsewhere |= one.subset not in (sets.test, sets.outside)
            out.warnings.append(
                f"A promise fails on {one.subset}: {in_words(one.measured)} of {one.failure}, "
                f"against at most {asked_percent(round(one.limit, 3))}."
            )
    out.warnings += _poor_results(fitted, sets) + _too_few_photos(fitted, fitted.source)
    if fails_elsewhere and fitted.source != possible_sources(fitted.head)[-1]:
        reason = 'In a study file, set serve_from = "shifted". Expect fewer automatic answers.'
        out.advise("Set the thresholds on the photos from elsewhere too.", reason)
    elif not out.warnings:
        reason = "The audit command says which to check, and whether the error target holds there."
        out.advise("Once it is in use, check some of its answers.", reason)
    return out


def shipping_verdict(fitted: Fitted) -> Shipping:
    """For a study without warnings."""
    settings, sets = fitted.study.settings, Subsets(fitted.study)
    if fitted.source is None:
        reason = "No labelled photo could be held out, so it promises nothing and answers nothing."
        return Shipping("Only with a person checking every answer.", reason)
    if len(fitted.split.classes) == 1:
        if (accepted := _outside_accepted(fitted, sets)) is None:
            return Shipping("Not known.", f"No outside photos show what it refuses. {_WHOLE_PHOTO}")
        answer = f"Yes, if you can live with {briefly(accepted)} of other things accepted."
        reason = f"It accepted {in_words(accepted)} of the outside photos. {_WHOLE_PHOTO}"
        return Shipping(answer, reason, ready=True)
    if (worst := _worst_error(fitted, sets)) is None:
        return Shipping("Not known.", "Too few test photos were answered automatically to tell.")
    subset, wrong = worst
    reason = f"On {subset}, {in_words(wrong)} of its automatic answers were wrong. {RESTS_ON}"
    if (target := settings.confidence.max_error) is None:
        return Shipping(f"Yes, if you can live with {briefly(wrong)} wrong.", reason, ready=True)
    reason = f"It promises at most {asked_percent(target)} wrong. {reason}"
    if wrong.value > target:
        return Shipping("Perhaps: more test photos would tell.", reason)
    return Shipping("Yes.", reason, ready=True)


def _worst_error(fitted: Fitted, sets: Subsets) -> tuple[Subset, Estimate] | None:
    """Of the automatic answers, or of all if it has none, where that is highest."""
    answered, wrong = fitted.held_out.automatic | (fitted.source is None), ~fitted.held_out.correct
    rates = [(one, one.where(answered).rate(wrong)) for one in sets.each_source]
    errors = [(subset, error) for subset, error in rates if error]
    return max(errors, key=lambda pair: pair[1].value, default=None)


def _promises(fitted: Fitted, sets: Subsets) -> Iterator[_Promise]:
    split, held_out, settings = fitted.split, fitted.held_out, fitted.study.settings
    refusals = 1 - fitted.policy.gate_thresholds.final_fit.common.level
    misses = 1 - fitted.policy.set_thresholds.final_fit.common.level
    wrong, max_outside = ~held_out.correct, settings.gate.max_outside
    kept = ~np.isin(split.all_rows, fitted.head.strays.found)
    for subset in sets.each_source:
        share = partial(_share_in_use, fitted, subset.where(kept), subset == sets.test)
        if target := settings.confidence.max_error:
            measured = share(wrong, held_out.automatic)
            yield _Promise(subset, "the automatic answers are wrong", target, measured)
        for name, limit in (fitted.classifier.max_missed or {}).items():
            measured = share(wrong & held_out.automatic, split.labels == split.classes.index(name))
            failure = f"the photos of {name} are answered automatically as another class"
            yield _Promise(subset, failure, limit, measured)
        if max_outside is None:
            measured = share(~held_out.accepted, kept)
            yield (refused := _Promise(subset, "them are refused", refusals, measured, _SLACK))
            if refused.broken:  # a refused photo has no shortlist, so those fail with it
                continue
        if len(split.classes) > 1:
            measured = share(~held_out.covered, kept)
            yield _Promise(subset, "the shortlists miss the class", misses, measured, _SLACK)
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
    return rate(failed[subset.rows][kept], subset.groups[kept], weights)


def _poor_results(fitted: Fitted, sets: Subsets) -> list[str]:
    settings, counts, warnings = fitted.study.settings, np.bincount(sets.test.labels), []
    balanced = sets.test.balanced_rate(fitted.held_out.correct)
    # Any guess has a balanced accuracy of one over the number of classes, however rare some are.
    if balanced and (classes := np.count_nonzero(counts)) > 1 and balanced.low <= 1 / classes:
        warnings.append(
            "The test photos do not show that it does better than guessing. Always naming the "
            f"commonest class would be right for {percent(counts.max() / counts.sum())} of them."
        )
    budgeted = settings.budgets.keys() & {"test_accuracy", "shifted_accuracy", "automatic_error"}
    worst = None if budgeted or settings.confidence.max_error else _worst_error(fitted, sets)
    if worst and worst[1].value > _POOR:
        warnings.append(
            f"On {worst[0]}, {briefly(worst[1])} of its answers are wrong. Set --max-error, "
            "and the unsure ones go to a person."
        )
    limited = settings.gate.max_outside or "outside_accepted" in settings.budgets
    if not limited and (accepted := _outside_accepted(fitted, sets)) and accepted.value > _POOR:
        warnings.append(
            f"It accepts {briefly(accepted)} of the outside photos, and names one of its classes "
            "for each of those."
        )
    return warnings


def _outside_accepted(fitted: Fitted, sets: Subsets) -> Estimate | None:
    """None without a gate, or with too few outside photos to speak of."""
    enough = fitted.source and len(sets.outside) >= ENOUGH_PHOTOS
    return sets.outside.rate(fitted.held_out.accepted) if enough else None


def _too_few_photos(fitted: Fitted, source: Source) -> list[str]:
    """What was asked for and cannot be promised."""
    settings, cutoff, warnings = fitted.study.settings, fitted.policy.cutoffs.final_fit, []
    if (target := settings.confidence.max_error) and cutoff.value == NEVER:
        warnings.append(
            f"At most {asked_percent(target)} wrong cannot be promised at any confidence, so every "
            "accepted photo goes to a person. That target takes "
            f"{what_a_target_needs(cutoff.more_rows)}."
        )
    several = len(fitted.split.classes) > 1
    if several and not (fit := fitted.calibrations.final_fit).supported:
        cause = "the model scores their labels no higher than the other classes"
        if min(fit.right, fit.wrong) < MIN_OF_EACH_OUTCOME:
            cause = f"they hold {fit.right} right and {fit.wrong} wrong answers"
        warnings.append(
            f"The {photos_of(source)} cannot support calibration: {cause}. "
            "Its confidence is therefore kept on the low side."
        )
    sets, coverage = fitted.policy.set_thresholds.final_fit.common, settings.confidence.coverage
    # A refused photo gets no shortlist, so a shortfall that `accept` explains was asked for.
    if several and sets.level < coverage * settings.gate.accept:
        warnings.append(
            "The share of shortlists (prediction sets) that are promised to hold the right class "
            f"is {short_of(sets.level, coverage)}: a refused photo gets no shortlist, and "
            f"{counted(sets.n)} set their length."
        )
    asked, level = settings.gate, fitted.policy.gate_thresholds.final_fit.common.level
    if not asked.max_outside and level < asked.accept:
        warnings.append(
            f"Of photos of its own classes it can promise to accept {short_of(level, asked.accept)}"
            f". That takes {rows_needed(asked.accept)} independent photos or groups, and there are "
            f"{level / (1 - level):.0f}."
        )
    return warnings


def served_in_words(fitted: Fitted) -> str:
    names, settings = fitted.split.classes, fitted.study.settings
    text = f"The model uses {HEAD_TITLES[fitted.head.kind]}."
    if len(names) == 1:
        text = f"The model answers {names[0]}, or refuses. {_WHOLE_PHOTO}"
    if fitted.source is None:
        return f"{text} It refuses nothing and promises nothing: every answer goes to a person."
    level = percent(fitted.policy.gate_thresholds.final_fit.common.level)
    accepts = f"{level} of photos of its classes"
    if settings.gate.max_outside is not None:
        accepts = f"at most {level} of outside photos"
    elif fitted.source == Source.SHIFTED:
        accepts += ", from elsewhere too"
    text += f" Its gate, which refuses photos unlike any class, is set to accept {accepts}."
    target, cutoff = settings.confidence.max_error, fitted.layer.policy.min_confidence
    limits = [
        f"at most {asked_percent(limit)} of the photos of {name} are answered as another class"
        for name, limit in (fitted.classifier.max_missed or {}).items()
    ]
    if target and cutoff != NEVER:
        text += f" {review_rule(cutoff)}."
        if rare := listed([names[label] for label in fitted.policy.reviews.final_fit.rare], 5):
            text += f" An answer also goes to a person if it may be of a rare class: {rare}."
        limits.insert(0, f"at most {asked_percent(target)} of the automatic answers are wrong")
    if not limits:
        return text
    return f"{text} It is {percent(1 - FAILURE_CHANCE, 0)} sure that {joined(limits)}. {RESTS_ON}"


def review_rule(cutoff: float) -> str:
    if not cutoff:
        return "No answer needs to go to a person"
    return f"Answers under {percent(cutoff)} confidence go to a person"


def what_a_target_needs(more_photos: int | None) -> str:
    return f"about {more_photos:,} more labelled photos" if more_photos else "a more accurate model"


def short_of(promised: float, asked: float) -> str:
    """Rounded down, so that it never reads as the figure that was asked for."""
    shown = percent(math.floor(1000 * promised) / 1000)
    return f"{shown}, not the {asked_percent(asked)} asked for"
