"""What the model promises, whether held-out photos bear it out, and whether it is good enough."""

import math
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.calibration_rows import Source, possible_sources
from lastlayer.analysis.conformal import rows_needed
from lastlayer.analysis.intervals import Estimate, rate
from lastlayer.analysis.risk_control import FAILURE_CHANCE, NEVER
from lastlayer.analysis.temperature import MIN_OF_EACH_OUTCOME

from ..fitted import Fitted
from ..rows.split import Role
from .document import NextStep, Row, Section, Table
from .heads import HEAD_TITLES
from .subsets import ENOUGH_PHOTOS, OUTSIDE, Subset, class_weights, each_source
from .words import asked_percent, briefly, counted, in_words, listed, percent, photos_of, term

_MOST_CLASSES_NAMED = 30
# `accept` and `coverage` hold on average over fits, so one fit may miss a little more than asked.
_SLACK = 1.5
# Worse than this is a warning, unless the study says what error it can live with.
_POOR = 0.2
_SERVE_FROM_SHIFTED = NextStep(
    "Set the thresholds on the photos from elsewhere too.",
    'In a study file, set serve_from = "shifted". Expect fewer automatic answers, and a gate that '
    "lets more in.",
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


def section(fitted: Fitted) -> Section:
    promises = _promises(fitted)
    rows: list[Row] = [
        {
            "rows": term(one.subset),
            "share_of": one.failure,
            "at_most": one.limit,
            "measured": one.measured,
            "broken": one.broken,
        }
        for one in promises
    ]
    about = (
        "A promise counts as broken when the whole 95% range is beyond it. Refusals and shortlists "
        f"are promised on average over fits, so they may reach {_SLACK} times their limit."
    )
    warnings = [*broken_promises(fitted), *_poor_results(fitted)]
    if fitted.source:
        warnings += _too_few_photos(fitted, fitted.source)
    could_hold_elsewhere = (
        any(one.broken and one.subset.role == Role.SHIFTED for one in promises)
        and fitted.source != Source.SHIFTED
        and Source.SHIFTED in possible_sources(fitted.head)
    )
    return Section(
        "promises",
        "What it promises",
        served_in_words(fitted),
        tables=[Table("promises", "Promised and measured", rows, about=about, unfolded=True)],
        warnings=warnings,
        next_steps=[_SERVE_FROM_SHIFTED] if could_hold_elsewhere else [],
    )


def shipping_verdict(fitted: Fitted) -> tuple[str, str]:
    """For a study without warnings: a short answer, and what it rests on."""
    settings = fitted.study.settings
    if fitted.source is None or (worst := _worst_error(fitted)) is None:
        return (
            "Only if a person checks its answers.",
            "Its automatic answers could not be measured.",
        )
    subset, wrong = worst
    measured = f"On {subset.photos}, {in_words(wrong)} of its automatic answers were wrong."
    budgets = " Every budget is met." if settings.budgets else ""
    if target := settings.confidence.max_error:
        promise = f"It promises at most {asked_percent(target)} wrong, and no check disproved that."
        return "Yes, for photos like these.", f"{promise} {measured}{budgets}"
    answer = f"Yes, if you can live with {briefly(wrong)} wrong."
    return answer, f"{measured} No check found anything serious.{budgets}"


def _worst_error(fitted: Fitted) -> tuple[Subset, Estimate] | None:
    """Of the automatic answers, or of all if it has none, where that is highest."""
    answered = fitted.held_out.automatic | (fitted.source is None)
    errors = [
        (subset, wrong)
        for subset, rows in each_source(fitted.study).items()
        if (wrong := fitted.split.rate(~fitted.held_out.correct, rows & answered))
    ]
    return max(errors, key=lambda pair: pair[1].value, default=None)


def broken_promises(fitted: Fitted) -> list[str]:
    """A sentence for each promise that held-out photos show to fail. These are said first."""
    return [
        f"A promise fails on {one.subset.photos}: {in_words(one.measured)} of {one.failure}, "
        f"against at most {asked_percent(round(one.limit, 3))}."
        for one in _promises(fitted)
        if one.broken
    ]


def _promises(fitted: Fitted) -> list[_Promise]:
    if fitted.source is None:
        return []
    split, held_out, settings = fitted.split, fitted.held_out, fitted.study.settings
    max_outside, promises = settings.gate.max_outside, []
    for subset, rows in each_source(fitted.study).items():
        if target := settings.confidence.max_error:
            wrong = split.rate(~held_out.correct, rows & held_out.automatic)
            promises.append(_Promise(subset, "the automatic answers are wrong", target, wrong))
        if max_outside is None:
            limit, refused = (
                1 - fitted.gate_thresholds.final_fit.common.level,
                split.rate(~held_out.accepted, rows),
            )
            promises.append(_Promise(subset, "them are refused", limit, refused, _SLACK))
        limit = 1 - fitted.set_thresholds.final_fit.common.level
        missed = split.rate(~held_out.covered, rows)
        promises.append(_Promise(subset, "the shortlists miss the class", limit, missed, _SLACK))
    if max_outside is not None:
        accepted = split.rate(held_out.accepted, split.has(Role.OUTSIDE))
        promises.append(_Promise(OUTSIDE, "them are accepted", max_outside, accepted, _SLACK))
    return promises


def _poor_results(fitted: Fitted) -> list[str]:
    split, held_out, settings = fitted.split, fitted.held_out, fitted.study.settings
    test, warnings = split.has(Role.TEST), []
    counts = np.bincount(split.labels[test])
    balanced = rate(held_out.correct[test], split.groups[test], class_weights(split, test))
    # Any guess has a balanced accuracy of one over the number of classes, however rare some are.
    if balanced and (classes := np.count_nonzero(counts)) > 1 and balanced.low <= 1 / classes:
        warnings.append(
            "The test photos do not show that it does better than guessing. Always naming the "
            f"commonest class would be right for {percent(counts.max() / counts.sum())} of them."
        )
    error_is_limited = settings.confidence.max_error or settings.budgets.keys() & {
        "test_accuracy",
        "automatic_error",
    }
    if not error_is_limited and (worst := _worst_error(fitted)) and worst[1].value > _POOR:
        warnings.append(
            f"On {worst[0].photos}, {briefly(worst[1])} of its answers are wrong. Set --max-error, "
            "and the unsure ones go to a person."
        )
    outside_is_limited = settings.gate.max_outside or "outside_accepted" in settings.budgets
    accepted = split.rate(held_out.accepted, split.has(Role.OUTSIDE))
    if (
        fitted.source
        and not outside_is_limited
        and accepted
        and accepted.n >= ENOUGH_PHOTOS
        and accepted.value > _POOR
    ):
        warnings.append(
            f"It accepts {briefly(accepted)} of the outside photos, and names one of its classes "
            "for each of those."
        )
    if unlearnt := [split.classes[label] for label in np.flatnonzero(~fitted.head.learnt)]:
        warnings.append(f"Never predicted, for want of training photos: {listed(unlearnt)}.")
    return warnings


def _too_few_photos(fitted: Fitted, source: Source) -> list[str]:
    """What was asked for and cannot be promised."""
    settings, cutoffs, warnings = fitted.study.settings, fitted.cutoffs.final_fit, []
    if (target := settings.confidence.max_error) and cutoffs[target].value == NEVER:
        warnings.append(
            f"At most {asked_percent(target)} wrong cannot be promised at any confidence, so every "
            "accepted photo goes to a person. That target takes "
            f"{what_a_target_needs(cutoffs[target].more_rows)}."
        )
    if not (fit := fitted.calibrations.final_fit).supported:
        cause = "the model scores their labels no higher than the other classes"
        if min(fit.right, fit.wrong) < MIN_OF_EACH_OUTCOME:
            cause = f"they hold {fit.right} right and {fit.wrong} wrong answers"
        warnings.append(
            f"The {photos_of(source)} cannot support calibration: {cause}. "
            "Its confidence is therefore kept on the low side."
        )
    warnings += small_class_notes(fitted, _MOST_CLASSES_NAMED, only_at_risk=True)
    if (sets := fitted.set_thresholds.final_fit.common).level < settings.confidence.coverage:
        warnings.append(
            "The share of shortlists (prediction sets) that are promised to hold the right class "
            f"is {short_of(sets.level, settings.confidence.coverage)}: a refused photo gets "
            f"no shortlist, and {counted(sets.n)} set their length."
        )
    asked, level = settings.gate, fitted.gate_thresholds.final_fit.common.level
    if not asked.max_outside and level < asked.accept:
        warnings.append(
            f"Of photos of its own classes it can promise to accept {short_of(level, asked.accept)}"
            f". That takes {rows_needed(asked.accept)} independent photos or groups, and there are "
            f"{level / (1 - level):.0f}."
        )
    return warnings


def small_class_notes(fitted: Fitted, most: int = 12, only_at_risk: bool = False) -> list[str]:
    """A sentence on the classes with too few held-out photos for a promise of their own, if any.

    A class is at risk if it is far rarer than others, or the common thresholds failed it.
    """
    if fitted.source is None:
        return []
    split, settings = fitted.split, fitted.study.settings
    level = max(settings.gate.accept, settings.confidence.coverage)
    rows, needed = np.flatnonzero(fitted.data.calibration), rows_needed(level)
    counts = np.bincount(split.labels[rows], minlength=len(split.classes))
    sizes = np.bincount(
        split.labels[rows], fitted.data.group_sizes(rows, by_class=True), len(counts)
    )
    independent = counts**2 / np.maximum(sizes, 1)
    named = independent < needed
    if only_at_risk:
        at_risk = independent < independent.max() / 3
        at_risk[[*fitted.set_thresholds.final_fit.own, *fitted.gate_thresholds.final_fit.own]] = (
            True
        )
        named &= at_risk
    if not (names := [split.classes[label] for label in np.flatnonzero(named)]):
        return []
    return [
        "Too few photos to promise acceptance and shortlists class by class for "
        f"{listed(names, most)}. That takes {needed} held-out photos or groups of a class; until "
        "then both promises hold only on average."
    ]


def served_in_words(fitted: Fitted) -> str:
    text = f"The model uses {HEAD_TITLES[fitted.head.kind]}."
    if fitted.source is None:
        return f"{text} Without validation photos it refuses nothing and promises nothing."
    level, settings = percent(fitted.gate_thresholds.final_fit.common.level), fitted.study.settings
    accepts = f"{level} of photos of its classes"
    if settings.gate.max_outside is not None:
        accepts = f"at most {level} of outside photos"
    elif fitted.source == Source.SHIFTED:
        accepts += ", from elsewhere too"
    text += f" Its gate, which refuses photos unlike any class, is set to accept {accepts}."
    target, cutoff = settings.confidence.max_error, fitted.layer.thresholds.min_confidence
    if target is None or cutoff == NEVER:
        return text
    return (
        f"{text} {review_rule(cutoff)}. On photos like those that set that cut-off, it is "
        f"{percent(1 - FAILURE_CHANCE, 0)} sure that at most {asked_percent(target)} of the "
        "automatic answers are wrong."
    )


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
