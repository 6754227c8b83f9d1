"""Errors between classes that lie on a line or a circle, such as times, grades and angles."""

import re
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.checks.offsets import count_offsets, signed_errors
from lastlayer.analysis.core.arrays import Floats
from lastlayer.cache.errors import InputError

from ..fitted import Fitted
from ..results.document import Plot, Section, Series
from ..results.words import briefly
from ..settings import Scale
from .galleries import gallery
from .subsets import Subsets

_CLOCK = re.compile(r"([01]?\d|2[0-3])[-_:]([0-5]\d)")
# A hyphen straight after a letter joins words, as in grade-1. Anywhere else it is a minus sign.
_NUMBER = re.compile(r"\D*?((?:(?<![^\W_])-)?\d+(?:\.\d+)?)\D*")


class Axis(NamedTuple):
    values: Floats
    period: float | None
    unit: str = ""


def class_axis(classes: list[str], scale: Scale) -> Axis | None:
    """Clock times are recognised. Plain numbers may be mere ids, so they need the setting."""
    times = [found for name in classes if (found := _CLOCK.fullmatch(name))]
    if scale.kind != "none" and len(times) == len(classes):
        minutes = np.array([60.0 * int(time[1]) + int(time[2]) for time in times])
        period = scale.period or (720 if minutes.max() < 13 * 60 else 1440)
        return Axis(minutes, None if scale.kind == "ordered" else period, " minutes")
    if scale.kind in ("auto", "none"):
        return None
    values = []
    for name in classes:
        if not (number := _NUMBER.fullmatch(name.replace("\N{MINUS SIGN}", "-"))):
            raise InputError(f"[scale] needs one number in each class name, which {name!r} lacks")
        values.append(float(number[1]))
    if scale.kind == "circular" and scale.period is None:
        raise InputError("a circular [scale] needs its period, such as period = 360")
    return Axis(np.array(values), scale.period)


def section(fitted: Fitted) -> Section | None:
    split = fitted.split
    axis = class_axis(split.classes, fitted.study.settings.scale)
    if axis is None or not (sets := Subsets(fitted.study)).labelled:
        return None
    answers, labels = axis.values[fitted.held_out.predicted], axis.values[split.labels]
    errors = signed_errors(answers, labels, axis.period)
    step = float(min(np.diff(np.unique(axis.values)), default=1.0))
    out, examples = Section("offsets", "How far off"), []
    table = out.add_table("offsets", "Errors", unfolded=True)
    spikes = out.add_table("spikes", "Offsets that stand out", unfolded=True)
    for subset in sets.labelled:
        table.add(
            rows=subset,
            mean_absolute_error=subset.mean(np.abs(errors)),
            median_absolute_error=float(np.median(np.abs(errors[subset.rows]))),
            mean_signed_error=float(errors[subset.rows].mean()),
        )
        offsets = count_offsets(errors[subset.rows], step, axis.period)
        bars = Series(offsets.values.tolist(), (offsets.counts / len(subset)).tolist(), "bars")
        x_label = f"answer less label{axis.unit and ', in'}{axis.unit}"
        out.plots.append(Plot(f"Errors on {subset}", [bars], x_label, "share of photos"))
        for offset in offsets.values[offsets.spikes].tolist():
            share = subset.rate(np.isclose(errors, offset))
            spikes.add(rows=subset, offset=offset, share=share)
            examples += subset.where(np.isclose(errors, offset)).rows[:3].tolist()
            out.notes.append(
                f"{briefly(share)} of {subset} are off by exactly {offset:+g}{axis.unit}: a spike "
                "that points to a fault in the labels or the photos, not to chance."
            )
    out.say(
        f"On {sets.main} an answer is {np.abs(errors[sets.main.rows]).mean():.3g}{axis.unit} off "
        f"on average{', the short way round' if axis.period else ''}, and "
        f"{'some' if spikes.rows else 'no'} offsets stand out."
    )
    out.galleries = [gallery(fitted, "Photos with an offset that stands out", examples)]
    return out
