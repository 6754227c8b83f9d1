"""The report's section for classes that lie on a line or a circle, such as times and angles."""

import re
from dataclasses import dataclass

import numpy as np

from lastlayer.analysis.arrays import Floats
from lastlayer.analysis.intervals import mean, proportion
from lastlayer.analysis.offsets import count_offsets, signed_errors
from lastlayer.cache.errors import InputError

from .accuracy_sections import reported_rows
from .document import Finding, Panel, Row, Section, Series, Table, briefly
from .settings import Scale
from .study import Study

_CLOCK = re.compile(r"([01]?\d|2[0-3])[-_:]([0-5]\d)")
_NUMBER = re.compile(r"\D*?(-?\d+(?:\.\d+)?)\D*")


@dataclass(frozen=True)
class Axis:
    values: Floats
    period: float | None
    unit: str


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
        if not (number := _NUMBER.fullmatch(name)):
            raise InputError(f"[scale] needs one number in each class name, which {name!r} lacks")
        values.append(float(number[1]))
    if scale.kind == "circular" and scale.period is None:
        raise InputError("a circular [scale] needs its period, such as period = 360")
    return Axis(np.array(values), scale.period, "")


def offsets_section(study: Study) -> Section:
    title, design = "How far off", study.design
    axis, reported = class_axis(design.classes, study.settings.scale), reported_rows(study)
    if axis is None or not reported:
        return Section(
            "offsets",
            title,
            "This needs classes that are clock times, or numbers and a [scale] setting.",
        )
    errors = signed_errors(
        axis.values[study.served.predicted], axis.values[design.labels], axis.period
    )
    gaps = np.diff(np.unique(axis.values))
    step = float(gaps.min()) if len(gaps) else 1.0
    rows: list[Row] = []
    spikes: list[Row] = []
    panels, warnings, findings = [], [], []
    for where, mask in reported.items():
        offsets, n = count_offsets(errors[mask], step, axis.period), int(mask.sum())
        rows.append(
            {
                "rows": where,
                "mean_absolute_error": mean(np.abs(errors[mask])),
                "median_absolute_error": float(np.median(np.abs(errors[mask]))),
                "mean_signed_error": float(errors[mask].mean()),
            }
        )
        bars = Series(where, offsets.values.tolist(), (offsets.counts / n).tolist(), style="bars")
        panels.append(
            Panel(
                f"Errors on {where} rows",
                f"predicted less label{axis.unit and ', in' + axis.unit}",
                "share of rows",
                [bars],
            )
        )
        for value, count in zip(
            offsets.values[offsets.spikes], offsets.counts[offsets.spikes], strict=True
        ):
            spikes.append({"rows": where, "offset": float(value), "share": proportion(count, n)})
            warnings.append(
                f"{briefly(proportion(count, n))} of {where} rows are off by exactly "
                f"{value:+g}{axis.unit}: "
                "a spike that points to a fault in the labels or the photos, not to chance."
            )
            for row in np.flatnonzero(mask & np.isclose(errors, value))[:3].tolist():
                names = (
                    design.classes[design.labels[row]],
                    design.classes[study.served.predicted[row]],
                )
                findings.append(Finding("labelled {}, read as {}".format(*names), [row]))
    where = "shifted" if "shifted" in reported else "test"
    sentence = (
        f"On {where} rows an answer is {np.abs(errors[reported[where]]).mean():.3g}{axis.unit} "
        f"off on average{', the short way round' if axis.period else ''}, "
        f"and {'some' if spikes else 'no'} offsets stand out."
    )
    tables = [
        Table("offsets", "Errors", rows, tuple(rows[0])),
        Table("spikes", "Spikes", spikes, ("offset",)),
    ]
    return Section("offsets", title, sentence, panels, tables, warnings=warnings, findings=findings)
