"""Moving the threshold, and subjects that are small in the frame."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Floats
from lastlayer.analysis.conformal import Threshold
from lastlayer.analysis.gates import BASELINE
from lastlayer.analysis.intervals import Estimate

from ..fit.confidence import calibration_roles
from ..fit.fitted import Fitted, Gated
from ..fit.thresholds import GateThreshold, served_threshold, setting_rows, threshold_at
from ..rows.design import Role
from .gates import Acceptance, acceptance, recheck_rows
from .subsets import binned, gated

LEVELS = (0.95, 0.96, 0.97, 0.975, 0.98, 0.99, 0.995)
_SLIDER_LEVELS = (0.8, 0.85, 0.9, 0.92, 0.94, *LEVELS, 0.985, 0.998, 0.999)


class Stop(NamedTuple):
    threshold: Threshold
    accepted: Acceptance
    by_box: dict[tuple[float, float], Estimate | None]


class BoxRow(NamedTuple):
    gate: str
    box_fraction: tuple[float, float]
    accepted: Estimate | None
    median_score: float | None
    accuracy: Estimate | None


@dataclass(frozen=True)
class Sweep:
    """`stops` is by gate and by the role that sets it (None for `gate.recheck`), at LEVELS."""

    stops: dict[tuple[str, Role | None], list[Stop]]
    slider: list[Stop]
    served: Stop
    boxes: list[BoxRow]


def sweep_threshold(fitted: Fitted, gate: Gated, every_score: dict[str, Floats]) -> Sweep:
    study, design, asked = fitted.study, fitted.design, fitted.study.settings.gate
    masks, role, predicted, boxes = gated(study), gate.calibrated.role, fitted.judged.predicted, []
    boxed = np.where(design.has(Role.TEST), study.cache.rows["box_fraction"], np.nan)
    bins = {} if np.isnan(boxed).all() else binned(boxed, [0, *asked.box_bins, 1])
    scores = {name: every_score[name] for name in (gate.method, BASELINE) if name in every_score}
    setters = {
        one: setting_rows(fitted.head, one, asked.accept) for one in calibration_roles(design)
    }

    def stop(limit: GateThreshold) -> Stop:
        by_box = {limits: design.rate(limit.accepted, mask) for limits, mask in bins.items()}
        return Stop(limit.whole, acceptance(design, limit.accepted, masks), by_box)

    stops = {
        (name, setter): [
            stop(threshold_at(design, one, predicted, rows, level)) for level in LEVELS
        ]
        for name, one in scores.items()
        for setter, rows in [*setters.items(), (None, recheck_rows(study))]
        if len(rows)
    }
    for name, one in scores.items():
        accepted = served_threshold(fitted.head, one, predicted, role, asked).accepted
        for limits, mask in bins.items():
            median = float(np.median(one[mask])) if mask.any() else None
            accuracy = design.rate(fitted.judged.correct, mask)
            boxes.append(BoxRow(name, limits, design.rate(accepted, mask), median, accuracy))
    own = scores[gate.method]
    slider = [threshold_at(design, own, predicted, setters[role], at) for at in _SLIDER_LEVELS]
    return Sweep(stops, [*map(stop, slider)], stop(gate.threshold), boxes)
