"""The serious findings, as the page, the terminal and the model card all give them."""

import math

import numpy as np

from lastlayer.analysis.conformal import rows_needed
from lastlayer.analysis.risk_control import NEVER
from lastlayer.analysis.temperature import MIN_OF_EACH_OUTCOME

from ..fit.fitted import Fitted
from ..measure.findings import Findings
from ..measure.promises import classes_with_few_photos
from ..rows.study import Study
from ..settings import Budget
from .document import Problem
from .drift import drift_by_source
from .headline import TITLES
from .words import asked_percent, briefly, counted, joined, listed, percent, photos_of, points

_CLASSES_NAMED = 30


def find_problems(findings: Findings) -> list[Problem]:
    """The worst first."""
    fitted = findings.fitted
    by_section = [
        ("budgets", _failed_budgets(findings)),
        ("class_order", _wrong_orders(findings)),
        ("targets", _unmet_target(fitted)),
        ("accuracy", _guessing(findings) + _unlearnt_classes(fitted)),
        ("rows", leak_notes(fitted.study) if findings.many_leaks else []),
        ("sources", _large_gaps(findings)),
        ("offsets", _spikes(findings)),
        ("drift", _drifted(fitted)),
        ("calibration", _uncalibrated(fitted)),
        ("selective", _poor_ranking(findings)),
        ("accuracy", _classes_at_risk(fitted)),
        ("sets", _short_sets(fitted)),
        ("sweep", _short_gate(fitted)),
    ]
    return [Problem(text, section) for section, texts in by_section for text in texts]


def budget_in_words(budget: Budget) -> str:
    limits = {"at least": budget.min, "at most": budget.max}
    return joined([f"{word} {percent(at)}" for word, at in limits.items() if at is not None])


def _failed_budgets(findings: Findings) -> list[str]:
    """One that cannot be measured is not met either."""
    return [
        f"Budget not met: “{TITLES[check.figure]}” ({check.figure}) must be "
        f"{budget_in_words(check.budget)}, and "
        + (f"is {briefly(check.measured)}." if check.measured else "no photos here can measure it.")
        for check in findings.budgets
        if not check.passed
    ]


def _wrong_orders(findings: Findings) -> list[str]:
    return [
        f"The class order looks wrong on {source}: renaming {len(order.swaps)} of the model's "
        f"outputs takes accuracy from {briefly(order.accuracy_as_named)} to "
        f"{briefly(order.accuracy_reordered)}. Check the class list against the labels."
        for source, order in findings.wrong_orders.items()
    ]


def _unmet_target(fitted: Fitted) -> list[str]:
    target = fitted.study.settings.confidence.max_error
    if not (fitted.calibrated and target) or fitted.policies.whole.min_confidence != NEVER:
        return []
    more = fitted.calibrated.limits.whole.cutoffs[target].more_rows
    return [
        f"At most {asked_percent(target)} wrong cannot be promised at any confidence, so every "
        f"accepted photo goes to a person. That target takes {what_a_target_needs(more)}."
    ]


def what_a_target_needs(more_photos: int | None) -> str:
    return f"about {more_photos:,} more labelled photos" if more_photos else "a more accurate model"


def _guessing(findings: Findings) -> list[str]:
    if findings.guessing is None:
        return []
    return [
        "The test photos do not show that it does better than guessing. Always naming the "
        f"commonest class would be right for {percent(findings.guessing)} of them."
    ]


def _unlearnt_classes(fitted: Fitted) -> list[str]:
    names = [fitted.design.classes[label] for label in np.flatnonzero(~fitted.head.learnt)]
    return [f"Never predicted, for want of training photos: {listed(names)}."] if names else []


def leak_notes(study: Study) -> list[str]:
    return [
        f"{count:,} {photos_of(role)} are left out: each is a near copy of a photo that the model "
        "is fitted on, or in its group, and would flatter it. tables/predictions.csv calls them "
        "leaked."
        for role, count in study.decisions.leaked.items()
    ]


def _large_gaps(findings: Findings) -> list[str]:
    return [
        f"Accuracy drops by {points(gap.value)} on {photos_of(subset)}, to "
        f"{briefly(one.accuracy)}. Expect that figure on photos like those."
        for subset in findings.large_gaps
        if (gap := (one := findings.sources[subset]).gap)
    ]


def _spikes(findings: Findings) -> list[str]:
    unit = " minutes" if findings.axis and findings.axis.in_minutes else ""
    return [
        f"{briefly(share)} of {photos_of(subset)} are off by exactly {offset:+g}{unit}: a spike "
        "that points to a fault in the labels or the photos, not to chance."
        for subset, errors in findings.offsets.items()
        for offset, (share, _) in errors.spikes.items()
    ]


def _drifted(fitted: Fitted) -> list[str]:
    return [
        f"The unlabelled photos of {source} are unlike those that the model was measured on, so "
        "its figures may not hold for them."
        for source, (drift, _) in drift_by_source(fitted).items()
        if drift.drifted
    ]


def _uncalibrated(fitted: Fitted) -> list[str]:
    if not fitted.calibrated or (fit := fitted.calibrated.calibrations.whole).supported:
        return []
    cause = "the model scores their labels no higher than the other classes"
    if min(fit.right, fit.wrong) < MIN_OF_EACH_OUTCOME:
        cause = f"they hold {fit.right} right and {fit.wrong} wrong answers"
    return [
        f"The {photos_of(fitted.calibrated.role)} cannot support calibration: {cause}. "
        "Its confidence is therefore kept on the low side."
    ]


def _poor_ranking(findings: Findings) -> list[str]:
    return [
        f"On {photos_of(subset)} confidence does not rank right answers above wrong ones: a right "
        f"one is the surer in {percent(one.ranking_auroc.value, 0)} of pairs, and 50% is chance. "
        "A high confidence there is no reason for trust."
        for subset, one in findings.selective.items()
        if one.ranks_poorly and one.ranking_auroc
    ]


def _few_photos(fitted: Fitted, labels: list[int], needed: int, most: int) -> list[str]:
    if not labels:
        return []
    return [
        "Too few photos to promise acceptance and shortlists class by class for "
        f"{listed([fitted.design.classes[label] for label in labels], most)}. That takes {needed} "
        "held-out photos or groups of a class; until then both promises hold only on average."
    ]


def _classes_at_risk(fitted: Fitted) -> list[str]:
    if fitted.calibrated is None:
        return []
    few = classes_with_few_photos(fitted, fitted.calibrated)
    return _few_photos(fitted, few.at_risk, few.needed, _CLASSES_NAMED)


def small_class_notes(fitted: Fitted, most: int = 12) -> list[str]:
    """On the classes with too few photos that the problems do not already name."""
    if fitted.calibrated is None:
        return []
    few = classes_with_few_photos(fitted, fitted.calibrated)
    others = sorted(set(few.classes) - set(few.at_risk))
    return _few_photos(fitted, few.at_risk[_CLASSES_NAMED:] + others, few.needed, most)


def short_of(promised: float, asked: float) -> str:
    """Rounded down, so that it never reads as the figure that was asked for."""
    return (
        f"{percent(math.floor(1000 * promised) / 1000)}, not the {asked_percent(asked)} asked for"
    )


def _short_sets(fitted: Fitted) -> list[str]:
    asked = fitted.study.settings.confidence.coverage
    if not fitted.calibrated or (got := fitted.calibrated.limits.whole.sets).level >= asked:
        return []
    return [
        "The share of shortlists (prediction sets) that are promised to hold the right class is "
        f"{short_of(got.level, asked)}: a refused photo gets no shortlist, and "
        f"{counted(got.n)} set their length."
    ]


def _short_gate(fitted: Fitted) -> list[str]:
    asked, gate = fitted.study.settings.gate, fitted.gate
    if not gate or asked.max_outside or (got := gate.threshold.whole).level >= asked.accept:
        return []
    return [
        f"Of photos of its own classes it can promise to accept {short_of(got.level, asked.accept)}"
        f". That takes {rows_needed(asked.accept)} independent photos or groups, and there are "
        f"{got.level / (1 - got.level):.0f}."
    ]
