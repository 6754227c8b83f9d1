"""What each error target would answer automatically, and what it would pass to a person."""

from dataclasses import replace

from lastlayer.analysis.policy.fitting import PolicyFit
from lastlayer.analysis.policy.risk_control import FAILURE_CHANCE, NEVER

from ..fitted import Fitted
from ..results.document import Section, Slider, SliderStop
from ..results.words import asked_percent, briefly, counted, percent
from ..rows.study import Study
from ..settings import Settings
from .commands import MAX_ERROR, export_command, export_option
from .served import RESTS_ON, review_rule
from .subsets import Subset, Subsets

_EXAMPLE_TARGET = 0.05
_ERROR_TARGETS = (0.01, 0.02, 0.05, 0.1)


def policies_by_target(fitted: Fitted) -> dict[float, PolicyFit]:
    """For the usual error targets and the study's own, strictest first."""
    targets = sorted({*_ERROR_TARGETS, fitted.policy.targets.max_error or _EXAMPLE_TARGET})
    return {target: fitted.policy.another(max_error=target) for target in targets}


def section(fitted: Fitted) -> Section | None:
    if not fitted.calibrated or not (sets := Subsets(fitted.study)).labelled:
        return None
    asked, plain = fitted.policy.targets.max_error, fitted.policy.another(max_error=None)
    example, policies = asked or _EXAMPLE_TARGET, policies_by_target(fitted)
    out = Section("targets", "Answer, or pass to a person", _rule(policies[example]))
    table = out.add_table("error_targets", "The cut-off for each target")
    for target, policy in policies.items():
        cutoff = policy.cutoffs.final_fit
        automatic, possible = policy.held_out.automatic, cutoff.value != NEVER
        for subset in sets.labelled:
            share = subset.rate(automatic)
            wrong = subset.automatic_error(policy.held_out)
            table.add(
                max_error=target,
                rows=subset,
                cutoff=cutoff.value if possible else None,
                automatic_share=share if possible else None,
                automatic_error=wrong,
                outside_automatic=sets.outside.rate(automatic) if possible else None,
                more_photos=cutoff.more_rows,
                needs=None if possible or cutoff.more_rows else _needs(None),
            )
            if target == example and possible and subset in sets.labelled[:2]:
                out.say(
                    f"Of {subset}, {briefly(share)} are answered automatically, {briefly(wrong)} "
                    "of them wrongly."
                )
    if sets.test:
        targets = [*policies, None]
        stops = [_stop(fitted, sets, policy) for policy in (*policies.values(), plain)]
        label = "Most wrong answers wanted among automatic ones"
        out.slider = Slider(MAX_ERROR, label, stops, targets.index(asked))
    sure = percent(1 - FAILURE_CHANCE, 0)
    out.small_print = [f"Each cut-off is {sure} sure to keep its target. {RESTS_ON}"]
    if not asked:
        _advise_a_target(out, fitted, policies, sets.main)
    return out


def _settings(study: Study, target: float | None) -> Settings:
    return replace(study.settings, confidence=replace(study.settings.confidence, max_error=target))


def _advise_a_target(
    out: Section, fitted: Fitted, policies: dict[float, PolicyFit], subset: Subset
) -> None:
    """The loosest target that would cut the error by a quarter, if one can be promised."""
    now = subset.automatic_error(fitted.held_out)
    for target in reversed(policies):
        automatic = policies[target].held_out.automatic
        then = subset.automatic_error(policies[target].held_out)
        if now and then and then.value <= target < 0.75 * now.value:
            reason = (
                f"With a target of {asked_percent(target)}, it answers "
                f"{briefly(subset.rate(automatic))} of {subset} by itself, and {briefly(then)} of "
                "those wrongly."
            )
            command = export_command(fitted.study, _settings(fitted.study, target))
            out.advise("Pass the unsure answers to a person.", reason, str(command or ""))
            return


def _rule(policy: PolicyFit) -> str:
    if (target := policy.targets.max_error) is None:
        return f"No target. {review_rule(policy)}"
    cutoff = policy.cutoffs.final_fit
    wanted = f"At most {asked_percent(target)} wrong among automatic answers"
    state = f"takes {_needs(cutoff.more_rows)}" if cutoff.value == NEVER else "can be promised"
    return f"{wanted} {state}. {review_rule(policy)}"


def _needs(more_photos: int | None) -> str:
    if more_photos is None:
        return "a more accurate model"
    return f"about {counted(more_photos, 'more labelled photo')}"


def _stop(fitted: Fitted, sets: Subsets, policy: PolicyFit) -> SliderStop:
    held_out, automatic = policy.held_out, policy.held_out.automatic
    decisions = {
        "Answered automatically": sets.test.rate(automatic),
        "Passed to a person": sets.test.rate(held_out.accepted & ~automatic),
        "Refused": sets.test.rate(~held_out.accepted),
    }
    errors = {"Wrong among automatic answers": sets.test.automatic_error(held_out)}
    if sets.outside:
        errors["Outside photos answered automatically"] = sets.outside.rate(automatic)
    charts = {"Test photos": decisions, "Errors": errors}
    wanted = _settings(fitted.study, policy.targets.max_error)
    return SliderStop(_rule(policy), export_option(fitted.study, wanted, MAX_ERROR), charts)
