"""Whether to ship.

Only a promise that was asked for and is not given, or a plainly unfit model, says "Not yet".
Unfit is judged by a rate and not by its interval, which more photos of the same kind would narrow.
"""

import numpy as np

from lastlayer.analysis.policy.risk_control import NEVER
from lastlayer.analysis.statistics.intervals import Estimate

from ..fitted import Fitted
from ..results import Verdict
from ..results.document import Section, Step
from ..results.words import asked_percent, briefly, in_words, percent
from . import steps
from .served import RESTS_ON, WHOLE_PHOTO
from .subsets import ENOUGH_PHOTOS, Subset, Subsets

POOR = 0.2  # a worse failure rate is unfit, unless the study says what it can live with
_SUGGESTED_TARGETS = (0.05, 0.1, POOR)


def verdict_of(fitted: Fitted, sections: list[Section]) -> Verdict:
    if blockers := [blocker for section in sections for blocker in section.blockers]:
        return Verdict("Not yet.", blockers[0].reason, blockers)
    sets, unmeasured = Subsets(fitted.study), "Yes, as far as these photos show."
    if len(fitted.split.classes) == 1:
        if (accepted := _outside_accepted(fitted, sets)) is None:
            return Verdict(unmeasured, f"No outside photos show what it refuses. {WHOLE_PHOTO}")
        answer = f"Yes, if you can live with {briefly(accepted)} of other things accepted."
        reason = f"It accepted {in_words(accepted)} of the outside photos. {WHOLE_PHOTO}"
        return Verdict(answer, reason)
    if (worst := _worst_error(fitted, sets)) is None:
        return Verdict(unmeasured, "Too few test photos were answered to measure its error.")
    subset, wrong = worst
    reason = (
        f"It answered {briefly(subset.rate(fitted.held_out.automatic))} of the {subset} "
        f"automatically, {in_words(wrong)} of those wrongly. {RESTS_ON}"
    )
    if (target := fitted.policy.targets.max_error) is None:
        price = f", if you can live with {briefly(wrong)} wrong on {subset}" if wrong.value else ""
        return Verdict(f"Yes{price}.", reason)
    reason = f"It promises at most {asked_percent(target)} wrong. {reason}"
    if wrong.value > target and subset != sets.test:
        return Verdict(f"Yes, but label more {subset} before you rely on it there.", reason)
    return Verdict("Yes.", reason)


def block_if_unfit(out: Section, fitted: Fitted, sets: Subsets) -> None:
    study, settings = fitted.study, fitted.study.settings
    budgeted = settings.budgets.keys() & {"test_accuracy", "shifted_accuracy", "automatic_error"}
    worst = None if budgeted or settings.confidence.max_error else _worst_error(fitted, sets)
    if _no_better_than_guessing(fitted, sets.test):
        commonest = np.bincount(sets.test.labels).max() / len(sets.test)
        out.block(
            "The test photos do not show that it does better than guessing. Always naming the "
            f"commonest class would be right for {percent(commonest)} of them.",
            steps.better_model(study),
        )
    elif worst and worst[1].value > POOR:
        reason = f"On {worst[0]}, {briefly(worst[1])} of its answers are wrong."
        out.block(reason, steps.learn_from(study, worst[0].by_source()) or _set_a_target(fitted))
    limited = settings.gate.max_outside or "outside_accepted" in settings.budgets
    if not limited and (accepted := _outside_accepted(fitted, sets)) and accepted.value > POOR:
        out.block(
            f"It accepts {briefly(accepted)} of the outside photos, and names one of its classes "
            "for each of those.",
            steps.in_study_file(
                "max_outside = 0.1", "gate", "It will refuse more good photos too."
            ),
        )
    if study.notes.rows_in_runs and study.notes.searched_rows:
        out.block(
            f"Some photos are related, as video frames are, but only {study.notes.searched_rows:,} "
            "could be searched for that, so the figures may be too good.",
            steps.in_study_file("near_copies = false", "splits", "Give a group column instead."),
        )


def _no_better_than_guessing(fitted: Fitted, test: Subset) -> bool:
    """Both measures count, since one photo of a new class widens the balanced one's interval."""
    counts, correct = np.bincount(test.labels), fitted.held_out.correct
    balanced, plain = test.balanced_rate(correct), test.rate(correct)
    if balanced is None or plain is None or (classes := np.count_nonzero(counts)) < 2:
        return False
    return bool(balanced.low <= 1 / classes and plain.low <= counts.max() / len(test))


def _set_a_target(fitted: Fitted) -> Step:
    for target in _SUGGESTED_TARGETS:
        if fitted.policy.another(max_error=target).cutoffs.final_fit.value != NEVER:
            return Step(f"Give --max-error {target}, and the unsure ones go to a person.")
    return steps.better_model(fitted.study)


def _worst_error(fitted: Fitted, sets: Subsets) -> tuple[Subset, Estimate] | None:
    """Of the automatic answers, on the photos where that is highest."""
    rates = [(one, one.automatic_error(fitted.held_out)) for one in sets.each_source]
    errors = [(subset, error) for subset, error in rates if error]
    return max(errors, key=lambda pair: pair[1].value, default=None)


def _outside_accepted(fitted: Fitted, sets: Subsets) -> Estimate | None:
    """None without a gate, or with too few outside photos to speak of."""
    enough = fitted.calibrated and len(sets.outside) >= ENOUGH_PHOTOS
    return sets.outside.rate(fitted.held_out.accepted) if enough else None
