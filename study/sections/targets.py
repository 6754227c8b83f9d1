"""What each error target would answer automatically, and what it would pass to a person."""

from dataclasses import replace

import numpy as np

from lastlayer.analysis.classifier import min_confidences
from lastlayer.analysis.core.arrays import Mask
from lastlayer.analysis.policy.risk_control import FAILURE_CHANCE, NEVER

from ..fitted import Fitted, fit_study
from ..rows.study import Study
from ..settings import Settings
from .commands import export_command
from .document import Section, Slider, SliderStop
from .promises import RESTS_ON, review_rule, what_a_target_needs
from .subsets import Subset, Subsets
from .words import asked_percent, briefly, percent

_EXAMPLE_TARGET = 0.05


def section(fitted: Fitted) -> Section | None:
    if fitted.source is None or not (sets := Subsets(fitted.study)).labelled:
        return None
    asked, plain = fitted.study.settings.confidence.max_error, _run_with(fitted, None)
    example = asked or _EXAMPLE_TARGET
    fitted = _run_with(fitted, example)
    out = Section("targets", "Answer, or pass to a person", _rule(fitted, example))
    table = out.add_table("error_targets", "The cut-off for each target")
    for target, cutoff in fitted.cutoffs.final_fit.items():
        automatic, possible = _automatic(fitted, target), cutoff.value != NEVER
        for subset in sets.labelled:
            share = subset.rate(automatic)
            wrong = subset.where(automatic).rate(~fitted.held_out.correct)
            table.add(
                max_error=target,
                rows=subset,
                cutoff=cutoff.value if possible else None,
                automatic_share=share if possible else None,
                automatic_error=wrong,
                outside_automatic=sets.outside.rate(automatic) if possible else None,
                more_photos=cutoff.more_rows,
                needs=None if possible or cutoff.more_rows else what_a_target_needs(None),
            )
            if target == example and possible and subset in sets.labelled[:2]:
                out.say(
                    f"Of {subset}, {briefly(share)} are answered automatically, {briefly(wrong)} "
                    "of them wrongly."
                )
    if sets.test:
        targets = [*fitted.cutoffs.final_fit, None]
        stops = [_stop(fitted if target else plain, sets, target) for target in targets]
        label = "Most wrong answers wanted among automatic ones"
        out.slider = Slider("max-error", label, stops, targets.index(asked))
    sure = percent(1 - FAILURE_CHANCE, 0)
    out.notes = [f"Each cut-off is {sure} sure to keep its target. {RESTS_ON}"]
    if not asked:
        _advise_a_target(out, fitted, plain, sets.main)
    return out


def _settings(study: Study, target: float | None) -> Settings:
    return replace(study.settings, confidence=replace(study.settings.confidence, max_error=target))


def _run_with(fitted: Fitted, target: float | None) -> Fitted:
    """Rare classes are guarded only under a target. Without any, one fit serves every target."""
    if not fitted.reviews.rare or bool(target) == bool(fitted.classifier.max_error):
        return fitted
    return fit_study(replace(fitted.study, settings=_settings(fitted.study, target)))


def _automatic(fitted: Fitted, target: float | None) -> Mask:
    """The rows that a run with this `max_error` would answer by itself."""
    cutoffs = min_confidences(fitted.cutoffs, target)
    sure = fitted.held_out.confidence >= np.array(cutoffs.fits, np.float32)[cutoffs.fold_of]
    return np.asarray(fitted.held_out.accepted & ~fitted.held_out.rivalled & sure)


def _advise_a_target(out: Section, fitted: Fitted, plain: Fitted, subset: Subset) -> None:
    """The loosest target that would cut the error by a quarter, if one can be promised."""
    wrong = ~fitted.held_out.correct
    now = subset.where(_automatic(plain, None)).rate(wrong)
    for target in sorted(fitted.cutoffs.final_fit, reverse=True):
        automatic = _automatic(fitted, target)
        then = subset.where(automatic).rate(wrong)
        if now and then and then.value <= target < 0.75 * now.value:
            reason = (
                f"With a target of {asked_percent(target)}, it answers "
                f"{briefly(subset.rate(automatic))} of {subset} by itself, and {briefly(then)} of "
                "those wrongly."
            )
            command = export_command(fitted.study, _settings(fitted.study, target))
            out.advise("Pass the unsure answers to a person.", reason, command)
            return


def _rule(fitted: Fitted, target: float | None) -> str:
    if target is None:
        guarded = " for its confidence alone" if fitted.classifier.max_missed else ""
        return f"No target: no answer goes to a person{guarded}."
    cutoff = fitted.cutoffs.final_fit[target]
    wanted = f"At most {asked_percent(target)} wrong among automatic answers"
    if cutoff.value == NEVER:
        needs = what_a_target_needs(cutoff.more_rows)
        return f"{wanted} takes {needs}; until then every answer goes to a person."
    return f"{wanted} can be promised. {review_rule(cutoff.value)}."


def _stop(fitted: Fitted, sets: Subsets, target: float | None) -> SliderStop:
    held_out, automatic = fitted.held_out, _automatic(fitted, target)
    decisions = {
        "Answered automatically": sets.test.rate(automatic),
        "Passed to a person": sets.test.rate(held_out.accepted & ~automatic),
        "Refused": sets.test.rate(~held_out.accepted),
    }
    errors = {"Wrong among automatic answers": sets.test.where(automatic).rate(~held_out.correct)}
    if sets.outside:
        errors["Outside photos answered automatically"] = sets.outside.rate(automatic)
    charts = {"Test photos": decisions, "Errors": errors}
    command = export_command(fitted.study, _settings(fitted.study, target))
    return SliderStop(_rule(fitted, target), command, charts)
