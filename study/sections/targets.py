"""What each error target would answer automatically, and what it would pass to a person."""

from dataclasses import replace

import numpy as np

from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.classifier import min_confidences
from lastlayer.analysis.risk_control import FAILURE_CHANCE, NEVER

from ..fitted import Fitted, fit_study
from ..rows.split import Role
from ..rows.study import Study
from ..settings import Settings
from .commands import export_command
from .document import NextStep, Row, Section, Slider, SliderStop, Table
from .promises import RESTS_ON, review_rule, what_a_target_needs
from .subsets import labelled_subsets, main_subset
from .words import asked_percent, briefly, percent, term

_EXAMPLE_TARGET = 0.05
_HEADINGS = {
    "cutoff": "Least confidence",
    "automatic_share": "Answered automatically",
    "automatic_error": "Wrong among those",
    "outside_automatic": "Outside photos answered",
    "more_photos": "More labelled photos needed",
}


def section(fitted: Fitted) -> Section | None:
    split, masks = fitted.split, labelled_subsets(fitted.study)
    if fitted.source is None or not masks:
        return None
    asked, plain = fitted.study.settings.confidence.max_error, _run_with(fitted, None)
    fitted = _run_with(fitted, asked or _EXAMPLE_TARGET)
    cutoffs = fitted.cutoffs.final_fit
    rows: list[Row] = []
    sentences = []
    for target, cutoff in cutoffs.items():
        automatic, possible = _automatic(fitted, target), cutoff.value != NEVER
        outside = split.rate(automatic, split.has(Role.OUTSIDE))
        for subset, mask in masks.items():
            share = split.rate(automatic, mask)
            wrong = split.rate(~fitted.held_out.correct, mask & automatic)
            rows.append(
                {
                    "max_error": target,
                    "rows": term(subset),
                    "cutoff": cutoff.value if possible else None,
                    "automatic_share": share if possible else None,
                    "automatic_error": wrong,
                    "outside_automatic": outside if possible else None,
                    "more_photos": cutoff.more_rows,
                    "needs": None if possible or cutoff.more_rows else what_a_target_needs(None),
                }
            )
            if target == (asked or _EXAMPLE_TARGET) and possible:
                sentences.append(
                    f"Of {subset.photos}, {briefly(share)} are answered automatically, "
                    f"{briefly(wrong)} of them wrongly."
                )
    slider = None
    if split.has(Role.TEST).any():
        targets = [*cutoffs, None]
        stops = [_stop(fitted if target else plain, target) for target in targets]
        label = "Most wrong answers wanted among automatic ones"
        slider = Slider("max-error", label, stops, targets.index(asked))
    note = f"Each cut-off is {percent(1 - FAILURE_CHANCE, 0)} sure to keep its target. {RESTS_ON}"
    rule = _rule(fitted, asked or _EXAMPLE_TARGET)
    return Section(
        "targets",
        "Answer, or pass to a person",
        " ".join([rule, *sentences[:2]]),
        slider=slider,
        tables=[Table("error_targets", "The cut-off for each target", rows, headings=_HEADINGS)],
        notes=[note],
        next_steps=[] if asked else _set_a_target(fitted, plain),
    )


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


def _set_a_target(fitted: Fitted, plain: Fitted) -> list[NextStep]:
    """The loosest target that would cut the error by a quarter, if one can be promised."""
    split, wrong = fitted.split, ~fitted.held_out.correct
    rows = split.has(main_subset(split).role)
    if (now := split.rate(wrong, rows & _automatic(plain, None))) is None:
        return []
    for target in sorted(fitted.cutoffs.final_fit, reverse=True):
        automatic = _automatic(fitted, target)
        then = split.rate(wrong, rows & automatic)
        if target < 0.75 * now.value and then and then.value <= target:
            reason = (
                f"With a target of {asked_percent(target)}, it answers "
                f"{briefly(split.rate(automatic, rows))} of {main_subset(split).photos} by itself, "
                f"and {briefly(then)} of those wrongly."
            )
            commands = (command,) if (command := _command(fitted.study, target)) else ()
            return [NextStep("Pass the unsure answers to a person.", reason, commands)]
    return []


def _command(study: Study, target: float | None) -> str:
    return export_command(study, _settings(study, target))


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


def _stop(fitted: Fitted, target: float | None) -> SliderStop:
    split, held_out, test = fitted.split, fitted.held_out, fitted.split.has(Role.TEST)
    automatic = _automatic(fitted, target)
    decisions = {
        "Answered automatically": split.rate(automatic, test),
        "Passed to a person": split.rate(held_out.accepted & ~automatic, test),
        "Refused": split.rate(~held_out.accepted, test),
    }
    errors = {"Wrong among automatic answers": split.rate(~held_out.correct, test & automatic)}
    if outside := split.rate(automatic, split.has(Role.OUTSIDE)):
        errors["Outside photos answered automatically"] = outside
    charts = {"Test photos": decisions, "Errors": errors}
    return SliderStop(_rule(fitted, target), _command(fitted.study, target), charts)
