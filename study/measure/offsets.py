"""Errors between classes that lie on a line or a circle, such as times and angles."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Floats
from lastlayer.analysis.intervals import Estimate, mean
from lastlayer.analysis.offsets import count_offsets, signed_errors
from lastlayer.cache.errors import InputError

from ..fit.fitted import Fitted
from ..settings import Scale
from .subsets import Subset, labelled

_CLOCK = re.compile(r"([01]?\d|2[0-3])[-_:]([0-5]\d)")
_NUMBER = re.compile(r"\D*?(-?\d+(?:\.\d+)?)\D*")


@dataclass(frozen=True)
class Axis:
    values: Floats
    period: float | None
    in_minutes: bool


def class_axis(classes: list[str], scale: Scale) -> Axis | None:
    """Clock times are recognised. Plain numbers may be mere ids, so they need the setting."""
    times = [found for name in classes if (found := _CLOCK.fullmatch(name))]
    if scale.kind != "none" and len(times) == len(classes):
        minutes = np.array([60.0 * int(time[1]) + int(time[2]) for time in times])
        period = scale.period or (720 if minutes.max() < 13 * 60 else 1440)
        return Axis(minutes, None if scale.kind == "ordered" else period, True)
    if scale.kind in ("auto", "none"):
        return None
    values = []
    for name in classes:
        if not (number := _NUMBER.fullmatch(name)):
            raise InputError(f"[scale] needs one number in each class name, which {name!r} lacks")
        values.append(float(number[1]))
    if scale.kind == "circular" and scale.period is None:
        raise InputError("a circular [scale] needs its period, such as period = 360")
    return Axis(np.array(values), scale.period, False)


class Errors(NamedTuple):
    """`shares` and `spikes` are by offset; a spike has its share and some rows that show it."""

    mean_absolute_error: Estimate | None
    median_absolute_error: float
    mean_signed_error: float
    shares: dict[float, float]
    spikes: dict[float, tuple[Estimate | None, list[int]]]


def measure_offsets(fitted: Fitted, axis: Axis) -> dict[Subset, Errors]:
    values, found = axis.values, {}
    errors = signed_errors(
        values[fitted.judged.predicted], values[fitted.design.labels], axis.period
    )
    step = float(min(np.diff(np.unique(values)), default=1.0))
    for subset, mask in labelled(fitted.study).items():
        offsets, sizes = count_offsets(errors[mask], step, axis.period), np.abs(errors[mask])
        shares = dict(
            zip(offsets.values.tolist(), (offsets.counts / len(sizes)).tolist(), strict=True)
        )
        spikes = {}
        for value in offsets.values[offsets.spikes].tolist():
            rows = np.flatnonzero(mask & np.isclose(errors, value)).tolist()
            spikes[value] = fitted.design.rate(np.isclose(errors, value), mask), rows[:3]
        middles = float(np.median(sizes)), float(errors[mask].mean())
        found[subset] = Errors(mean(sizes, fitted.design.units[mask]), *middles, shares, spikes)
    return found
