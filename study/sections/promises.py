"""What the model promises, whether held-out photos bear it out, and whether it is good enough."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Ints, Mask
from lastlayer.analysis.calibration_rows import Source, possible_sources
from lastlayer.analysis.conformal import rows_needed
from lastlayer.analysis.intervals import Estimate, rate
from lastlayer.analysis.risk_control import FAILURE_CHANCE, NEVER, rows_to_prove
from lastlayer.analysis.temperature import MIN_OF_EACH_OUTCOME

from ..fitted import Fitted
from ..rows.split import Role
from .commands import label_commands
from .document import NextStep, Row, Section, Table
from .heads import HEAD_TITLES
from .subsets import ENOUGH_PHOTOS, OUTSIDE, TEST, Subset, class_weights, each_source
from .words import (
    asked_percent,
    briefly,
    counted,
    in_words,
    joined,
    listed,
    percent,
    photos_of,
    term,
)

RESTS_ON = (
    "That holds for photos like these, of these classes: any other thing that the gate accepts "
    "gets a wrong answer."
)
_WHOLE_PHOTO = "It judges the whole photo, and misses small defects."
# `accept` and `coverage` hold on average over fits, so one fit may miss a little more than asked.
_SLACK = 1.5
# Worse than this is a warning, unless the study says what error it can live with.
_POOR = 0.2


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
    return Section(
        "promises",
        "What it promises",
        served_in_words(fitted),
        tables=[Table("promises", "Promised and measured", rows, about=about, unfolded=True)],
        warnings=warnings,
        next_steps=_next_steps(fitted, promises, bool(warnings)),
    )


def _next_steps(fitted: Fitted, promises: list[_Promise], warned: bool) -> list[NextStep]:
    if fitted.source is None:
        reason = (
            f"A promise of at most 5% wrong takes {rows_to_prove(0.05)} or more labelled photos "
            "that were picked at random, and that it did not learn from."
        )
        return [NextStep("Label some photos.", reason, label_commands(fitted.study))]
    fails_elsewhere = any(one.broken and one.subset.role == Role.SHIFTED for one in promises)
    if fails_elsewhere and fitted.source != possible_sources(fitted.head)[-1]:
        reason = 'In a study file, set serve_from = "shifted". Expect fewer automatic answers.'
        return [NextStep("Set the thresholds on the photos from elsewhere too.", reason)]
    reason = "The audit command says which to check, and whether the error target holds there."
    return [] if warned else [NextStep("Once it is in use, check some of its answers.", reason)]


def shipping_verdict(fitted: Fitted) -> Shipping:
    """For a study without warnings."""
    settings = fitted.study.settings
    if fitted.source is None:
        reason = "No labelled photo could be held out, so it promises nothing and answers nothing."
        return Shipping("Only with a person checking every answer.", reason)
    if len(fitted.split.classes) == 1:
        if (accepted := outside_accepted(fitted)) is None:
            return Shipping("Not known.", f"No outside photos show what it refuses. {_WHOLE_PHOTO}")
        answer = f"Yes, if you can live with {briefly(accepted)} of other things accepted."
        reason = f"It accepted {in_words(accepted)} of the outside photos. {_WHOLE_PHOTO}"
        return Shipping(answer, reason, ready=True)
    if (worst := _worst_error(fitted)) is None:
        return Shipping("Not known.", "Too few test photos were answered automatically to tell.")
    subset, wrong = worst
    reason = (
        f"On {subset.photos}, {in_words(wrong)} of its automatic answers were wrong. {RESTS_ON}"
    )
    if (target := settings.confidence.max_error) is None:
        return Shipping(f"Yes, if you can live with {briefly(wrong)} wrong.", reason, ready=True)
    reason = f"It promises at most {asked_percent(target)} wrong. {reason}"
    if wrong.value > target:
        return Shipping("Perhaps: more test photos would tell.", reason)
    return Shipping("Yes.", reason, ready=True)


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
    refusals = 1 - fitted.gate_thresholds.final_fit.common.level
    misses = 1 - fitted.set_thresholds.final_fit.common.level
    wrong, max_outside, promises = ~held_out.correct, settings.gate.max_outside, []
    for subset, rows in each_source(fitted.study).items():
        kept = np.setdiff1d(np.flatnonzero(rows), fitted.head.strays.found)
        share = partial(_share_in_use, fitted, subset, kept)
        if target := settings.confidence.max_error:
            measured = share(wrong, held_out.automatic)
            promises.append(_Promise(subset, "the automatic answers are wrong", target, measured))
        for name, limit in (fitted.classifier.max_missed or {}).items():
            measured = share(wrong & held_out.automatic, split.labels == split.classes.index(name))
            failure = f"the photos of {name} are answered automatically as another class"
            promises.append(_Promise(subset, failure, limit, measured))
        if max_outside is None:
            refused = share(~held_out.accepted, rows)
            promises.append(_Promise(subset, "them are refused", refusals, refused, _SLACK))
            if promises[-1].broken:  # a refused photo has no shortlist, so those fail with it
                continue
        if len(split.classes) > 1:
            missed = share(~held_out.covered, rows)
            promises.append(
                _Promise(subset, "the shortlists miss the class", misses, missed, _SLACK)
            )
    if max_outside is not None:
        accepted = split.rate(held_out.accepted, split.has(Role.OUTSIDE))
        promises.append(_Promise(OUTSIDE, "them are accepted", max_outside, accepted, _SLACK))
    return promises


def _share_in_use(
    fitted: Fitted, subset: Subset, rows: Ints, failed: Mask, among: Mask
) -> Estimate | None:
    """Weighted to the study's `class_mix` wherever the thresholds are."""
    data, kept = fitted.data, among[rows]
    weights = data.weights(rows)
    if subset == TEST and data.class_mix is not None:
        labels = data.labels[rows]
        weights = data.class_mix[labels] / np.bincount(labels)[labels]
    rows = rows[kept]
    return rate(failed[rows], data.groups[rows], None if weights is None else weights[kept])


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
    budgeted = settings.budgets.keys() & {"test_accuracy", "shifted_accuracy", "automatic_error"}
    worst = None if budgeted or settings.confidence.max_error else _worst_error(fitted)
    if worst and worst[1].value > _POOR:
        warnings.append(
            f"On {worst[0].photos}, {briefly(worst[1])} of its answers are wrong. Set --max-error, "
            "and the unsure ones go to a person."
        )
    limited = settings.gate.max_outside or "outside_accepted" in settings.budgets
    if not limited and (accepted := outside_accepted(fitted)) and accepted.value > _POOR:
        warnings.append(
            f"It accepts {briefly(accepted)} of the outside photos, and names one of its classes "
            "for each of those."
        )
    return warnings


def outside_accepted(fitted: Fitted) -> Estimate | None:
    """None without a gate, or with too few outside photos to speak of."""
    accepted = fitted.split.rate(fitted.held_out.accepted, fitted.split.has(Role.OUTSIDE))
    return accepted if fitted.source and accepted and accepted.n >= ENOUGH_PHOTOS else None


def _too_few_photos(fitted: Fitted, source: Source) -> list[str]:
    """What was asked for and cannot be promised."""
    settings, cutoffs, warnings = fitted.study.settings, fitted.cutoffs.final_fit, []
    if (target := settings.confidence.max_error) and cutoffs[target].value == NEVER:
        warnings.append(
            f"At most {asked_percent(target)} wrong cannot be promised at any confidence, so every "
            "accepted photo goes to a person. That target takes "
            f"{what_a_target_needs(cutoffs[target].more_rows)}."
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
    sets, coverage = fitted.set_thresholds.final_fit.common, settings.confidence.coverage
    # A refused photo gets no shortlist, so a shortfall that `accept` explains was asked for.
    if several and sets.level < coverage * settings.gate.accept:
        warnings.append(
            "The share of shortlists (prediction sets) that are promised to hold the right class "
            f"is {short_of(sets.level, coverage)}: a refused photo gets no shortlist, and "
            f"{counted(sets.n)} set their length."
        )
    asked, level = settings.gate, fitted.gate_thresholds.final_fit.common.level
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
    level = percent(fitted.gate_thresholds.final_fit.common.level)
    accepts = f"{level} of photos of its classes"
    if settings.gate.max_outside is not None:
        accepts = f"at most {level} of outside photos"
    elif fitted.source == Source.SHIFTED:
        accepts += ", from elsewhere too"
    text += f" Its gate, which refuses photos unlike any class, is set to accept {accepts}."
    target, cutoff = settings.confidence.max_error, fitted.layer.thresholds.min_confidence
    limits = [
        f"at most {asked_percent(limit)} of the photos of {name} are answered as another class"
        for name, limit in (fitted.classifier.max_missed or {}).items()
    ]
    if target and cutoff != NEVER:
        text += f" {review_rule(cutoff)}."
        if rare := listed([names[label] for label in fitted.reviews.rare], 5):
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
