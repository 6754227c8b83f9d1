"""The controls for `accept` and `max_error`. Each stop shows a run at that level."""

from lastlayer.analysis.risk_control import NEVER

from ..measure.promises import TargetStop
from ..measure.sweep import Stop, Sweep
from ..rows.study import Study
from .document import Chart, Slider, SliderStop
from .problems import short_of, what_a_target_needs
from .summary import review_rule
from .words import asked_percent, capitalised, command, photos_of


def box_range(limits: tuple[float, float]) -> str:
    return f"{100 * limits[0]:g} to {100 * limits[1]:g}%"


def _export(study: Study, accept: float | None, max_error: float | None) -> str:
    """With both options, since the report's own may have come from its command line."""
    options = {"--accept": accept, "--max-error": max_error}
    given = [word for pair in options.items() if pair[1] is not None for word in pair]
    return command("export", study.file_name, *given, "--out", "model")


def _served_accept(study: Study) -> float | None:
    return study.settings.gate.accept if study.settings.gate.max_outside is None else None


def accept_slider(study: Study, sweep: Sweep) -> Slider:
    groups = [capitalised(photos_of(subset)) for subset in sweep.served.accepted]
    charts = [Chart("accepted-groups", "Accepted", groups)]
    if sweep.box_bins:
        title = "Test photos accepted, by the subject's share of the frame"
        charts.append(Chart("accepted-bins", title, [*map(box_range, sweep.box_bins)]))
    return Slider(
        key="threshold",
        label="Share of photos of its classes to accept",
        charts=charts,
        stops=[_accept_stop(study, stop, stop is sweep.served) for stop in sweep.slider],
        served=[stop is sweep.served for stop in sweep.slider].index(True),
    )


def _accept_stop(study: Study, stop: Stop, served: bool) -> SliderStop:
    by_budget = study.settings.gate.max_outside is not None
    accept: float | None = stop.level
    text, setting = f"Accept {asked_percent(stop.level)}", f"accept = {stop.level}"
    if by_budget and served:
        text = f"Accept at most {asked_percent(stop.level)} of outside photos"
        accept, setting = None, f"max_outside = {stop.level}"
    elif by_budget:
        setting += " in place of max_outside"
    elif not stop.reached:
        text = f"Accept {short_of(stop.threshold.level, stop.level)}, for want of photos"
    return SliderStop(
        text=f"{text}.",
        command=_export(study, accept, study.settings.confidence.max_error),
        setting=f"Or in the study file, under [gate]: {setting}",
        bars=[*stop.accepted.values(), *stop.by_box],
    )


def target_slider(study: Study, stops: list[TargetStop]) -> Slider:
    mistakes = ["Wrong among automatic answers"]
    if stops[0].outside_automatic:
        mistakes.append("Outside photos answered automatically")
    decisions = ["Answered automatically", "Passed to a person", "Refused"]
    return Slider(
        key="max-error",
        label="Most wrong answers wanted among automatic ones",
        charts=[Chart("decisions", "Test photos", decisions), Chart("errors", "Errors", mistakes)],
        stops=[_target_stop(study, stop) for stop in stops],
        served=[stop.max_error for stop in stops].index(study.settings.confidence.max_error),
    )


def _target_stop(study: Study, stop: TargetStop) -> SliderStop:
    setting = f"Or in the study file, under [confidence]: max_error = {stop.max_error}"
    if stop.max_error is None:
        text, setting = "No target: no answer goes to a person.", "With no max_error in the study."
    elif stop.cutoff.value == NEVER:
        text = (
            f"At most {asked_percent(stop.max_error)} wrong takes "
            f"{what_a_target_needs(stop.cutoff.more_rows)}; until then every answer goes to a "
            "person."
        )
    else:
        text = f"At most {asked_percent(stop.max_error)} wrong. {review_rule(stop.cutoff.value)}."
    bars = [stop.automatic, stop.review, stop.refused, stop.automatic_error]
    return SliderStop(
        text=text,
        command=_export(study, _served_accept(study), stop.max_error),
        setting=setting,
        bars=[*bars, stop.outside_automatic] if stop.outside_automatic else bars,
    )
