"""What each error target would answer automatically, and what it would pass to a person."""

import numpy as np

from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.risk_control import FAILURE_CHANCE, NEVER

from ..fit.fitted import Calibrated, Fitted
from ..rows.design import Role
from .commands import export_command, served_accept
from .document import Row, Section, Slider, SliderStop, Table
from .promises import review_rule, what_a_target_needs
from .subsets import labelled_subsets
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
    design, masks, calibrated = fitted.design, labelled_subsets(fitted.study), fitted.calibrated
    if calibrated is None or not masks:
        return None
    asked, cutoffs = fitted.study.settings.confidence.max_error, calibrated.limits.whole.cutoffs
    rows: list[Row] = []
    sentences = []
    for target, cutoff in cutoffs.items():
        automatic, possible = _automatic(fitted, calibrated, target), cutoff.value != NEVER
        outside = design.rate(automatic, design.has(Role.OUTSIDE))
        for subset, mask in masks.items():
            share = design.rate(automatic, mask)
            wrong = design.rate(~fitted.judged.correct, mask & automatic)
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
    if fitted.gate and design.has(Role.TEST).any():
        targets = [*cutoffs, None]
        stops = [_stop(fitted, calibrated, target) for target in targets]
        label = "Most wrong answers wanted among automatic ones"
        slider = Slider("max-error", label, stops, targets.index(asked))
    note = (
        f"Each cut-off is {percent(1 - FAILURE_CHANCE, 0)} sure to keep its target on new photos "
        "of the known classes that are like these. Photos of anything else count as neither right "
        "nor wrong."
    )
    rule = _rule(calibrated, asked or _EXAMPLE_TARGET)
    return Section(
        "targets",
        "Answer, or pass to a person",
        " ".join(
            ["An error target sends the least sure answers to a person.", rule, *sentences[:2]]
        ),
        slider=slider,
        tables=[Table("error_targets", "The cut-off for each target", rows, headings=_HEADINGS)],
        notes=[note],
    )


def _automatic(fitted: Fitted, calibrated: Calibrated, target: float | None) -> Mask:
    """The rows that a run with this `max_error` would answer by itself."""
    judged, limits = fitted.judged, calibrated.limits
    if target is None:
        return judged.accepted
    if limits.whole.cutoffs[target].value == NEVER:
        return np.zeros_like(judged.accepted)
    cutoffs = np.array([one.cutoffs[target].value for one in limits.fits], np.float32)
    return judged.accepted & (judged.confidence >= cutoffs[limits.judge])


def _rule(calibrated: Calibrated, target: float | None) -> str:
    if target is None:
        return "No target: no answer goes to a person."
    cutoff, wanted = (
        calibrated.limits.whole.cutoffs[target],
        f"At most {asked_percent(target)} wrong",
    )
    if cutoff.value == NEVER:
        needs = what_a_target_needs(cutoff.more_rows)
        return f"{wanted} takes {needs}; until then every answer goes to a person."
    return f"{wanted} can be promised. {review_rule(cutoff.value)}."


def _stop(fitted: Fitted, calibrated: Calibrated, target: float | None) -> SliderStop:
    design, judged, test = fitted.design, fitted.judged, fitted.design.has(Role.TEST)
    automatic = _automatic(fitted, calibrated, target)
    decisions = {
        "Answered automatically": design.rate(automatic, test),
        "Passed to a person": design.rate(judged.accepted & ~automatic, test),
        "Refused": design.rate(~judged.accepted, test),
    }
    errors = {"Wrong among automatic answers": design.rate(~judged.correct, test & automatic)}
    if outside := design.rate(automatic, design.has(Role.OUTSIDE)):
        errors["Outside photos answered automatically"] = outside
    command = export_command(fitted.study, served_accept(fitted.study), target)
    charts = {"Test photos": decisions, "Errors": errors}
    return SliderStop(_rule(calibrated, target), command, charts)
