"""Moving the gate's threshold, and subjects that are small in the frame."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask
from lastlayer.analysis.conformal import Threshold
from lastlayer.analysis.cross_fitting import CrossFit
from lastlayer.analysis.gates import BASELINE
from lastlayer.analysis.heads import LinearHead
from lastlayer.analysis.intervals import Estimate

from ..fit.confidence import calibration_roles
from ..fit.fitted import Fitted, Gated
from ..fit.gating import score_gate
from ..fit.heads import Head
from ..fit.thresholds import (
    GateThreshold,
    needs_training_scores,
    served_threshold,
    setting_rows,
    threshold_at,
)
from ..rows.design import Design, Role
from .gates import Acceptance, acceptance, recheck_rows
from .subsets import Subset, binned, gated

LEVELS = (0.95, 0.96, 0.97, 0.975, 0.98, 0.99, 0.995)
SLIDER_LEVELS = (0.8, 0.85, 0.9, 0.92, 0.94, *LEVELS, 0.985, 0.998, 0.999)


class Stop(NamedTuple):
    """`level` was asked for; `threshold.level` is less if the rows were too few for it."""

    level: float
    threshold: Threshold
    accepted: Acceptance
    by_box: list[Estimate | None]

    @property
    def reached(self) -> bool:
        return self.threshold.level == self.level


class BoxRow(NamedTuple):
    gate: str
    box_fraction: tuple[float, float]
    accepted: Estimate | None
    median_score: float | None
    accuracy: Estimate | None


@dataclass(frozen=True)
class Sweep:
    """`stops` is by gate and by the role that sets it (None for `gate.recheck`), at LEVELS.

    Each stop of the `slider` is what a run with that `accept` gives, and `served` is among them.
    """

    stops: dict[tuple[str, Role | None], list[Stop]]
    slider: list[Stop]
    served: Stop
    box_bins: list[tuple[float, float]]
    boxes: list[BoxRow]


class _Counted(NamedTuple):
    """The rows whose acceptance each stop gives."""

    subsets: dict[Subset, Mask]
    boxes: list[Mask]

    def stop(self, design: Design, level: float, limit: GateThreshold) -> Stop:
        by_box = [design.rate(limit.accepted, mask) for mask in self.boxes]
        return Stop(level, limit.whole, acceptance(design, limit.accepted, self.subsets), by_box)


def sweep_threshold(fitted: Fitted, gate: Gated, every_score: dict[str, Floats]) -> Sweep:
    study, design, head = fitted.study, fitted.design, fitted.head
    asked, predicted = study.settings.gate, fitted.guesses[head.kind].predicted
    fractions = np.where(design.has(Role.TEST), study.cache.rows["box_fraction"], np.nan)
    bins = {} if np.isnan(fractions).all() else binned(fractions, [0, *asked.box_bins, 1])
    counted = _Counted(gated(study), list(bins.values()))
    methods = [name for name in dict.fromkeys([gate.method, BASELINE]) if name in every_score]
    stops: dict[tuple[str, Role | None], list[Stop]] = {}
    boxes, slider = [], []
    for name in methods:
        for role in calibration_roles(design):
            is_served = (name, role) == (gate.method, gate.calibrated.role)
            levels = sorted(SLIDER_LEVELS if is_served else LEVELS)
            runs = _as_if_run(fitted, gate, name, every_score[name], role, levels, counted)
            stops[name, role] = [stop for stop in runs if stop.level in LEVELS]
            slider += [stop for stop in runs if is_served and stop.reached]
        if len(recheck := recheck_rows(study)):
            given = design, name, every_score[name], predicted, recheck, counted
            stops[name, None] = study.memo(_rechecked_stops, *given)
        boxes += _by_box(fitted, gate, name, every_score[name], bins)
    served = counted.stop(design, asked.max_outside or asked.accept, gate.threshold)
    slider = _with_served(slider, served, by_budget=asked.max_outside is not None)
    return Sweep(stops, slider, served, list(bins), boxes)


def _with_served(stops: list[Stop], served: Stop, by_budget: bool) -> list[Stop]:
    if by_budget:
        place = sum(stop.threshold.value < served.threshold.value for stop in stops)
        return [*stops[:place], served, *stops[place:]]
    others = [stop for stop in stops if stop.level != served.level]
    return sorted([*others, served], key=lambda stop: stop.level)


def _as_if_run(
    fitted: Fitted,
    gate: Gated,
    method: str,
    scores: Floats,
    role: Role,
    levels: list[float],
    counted: _Counted,
) -> list[Stop]:
    """A level also decides whether training rows are scored, so that they can help to set it."""
    study, head = fitted.study, fitted.head
    coverage = study.settings.confidence.coverage
    training = [needs_training_scores(fitted.design, level, coverage) for level in levels]
    by_training = {gate.with_training: scores}
    if (other := not gate.with_training) in training:
        by_training[other] = study.memo(_other_scores, head, gate.linear, method, other)
    at_level = {level: by_training[needs] for level, needs in zip(levels, training, strict=True)}
    predicted = fitted.guesses[head.kind].predicted
    return study.memo(_stops, head, method, role, at_level, predicted, counted)


def _other_scores(
    head: Head, linear: CrossFit[LinearHead], method: str, with_training: bool
) -> Floats:
    """A stage of its own, so that it does not push the served gate out of the memo."""
    return score_gate(head, linear, method, with_training).out_of_sample


def _stops(
    head: Head, _: str, role: Role, scores: dict[float, Floats], predicted: Ints, counted: _Counted
) -> list[Stop]:
    design, stops = head.examples.design, []
    for level, its_scores in scores.items():
        limit = threshold_at(design, its_scores, predicted, setting_rows(head, role, level), level)
        stops.append(counted.stop(design, level, limit))
    return stops


def _rechecked_stops(
    design: Design, _: str, scores: Floats, predicted: Ints, rows: Ints, counted: _Counted
) -> list[Stop]:
    return [
        counted.stop(design, level, threshold_at(design, scores, predicted, rows, level))
        for level in LEVELS
    ]


def _by_box(
    fitted: Fitted, gate: Gated, method: str, scores: Floats, bins: dict[tuple[float, float], Mask]
) -> list[BoxRow]:
    if not bins:
        return []
    design, judged, asked = fitted.design, fitted.judged, fitted.study.settings.gate
    limit = served_threshold(fitted.head, scores, judged.predicted, gate.calibrated.role, asked)
    return [
        BoxRow(
            gate=method,
            box_fraction=limits,
            accepted=design.rate(limit.accepted, mask),
            median_score=float(np.median(scores[mask])) if mask.any() else None,
            accuracy=design.rate(judged.correct, mask),
        )
        for limits, mask in bins.items()
    ]
