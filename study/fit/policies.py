"""Prediction sets and confidence cut-offs, for the photos that the gate accepts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask, each_block
from lastlayer.analysis.conformal import (
    Threshold,
    aps_scores,
    conformal_threshold,
    failed_classes,
    lac_scores,
)
from lastlayer.analysis.cross_fitting import CrossFit, cross_fit
from lastlayer.analysis.risk_control import Cutoff, choose_cutoffs
from lastlayer.analysis.temperature import Calibration

from ..rows.design import Design, Role
from .confidence import CALIBRATION_ROWS
from .heads import Head
from .thresholds import by_source, setting_rows

ERROR_TARGETS = (0.01, 0.02, 0.05, 0.1)
# Refusals may use up this much of what the sets are allowed to miss, or every set would be full.
_SHARE_FOR_REFUSALS = 0.8


@dataclass(frozen=True)
class Limits:
    """`classes` holds the own threshold of each class that `sets` would have failed."""

    sets: Threshold
    classes: dict[int, Threshold]
    cutoffs: dict[float, Cutoff]

    def set_thresholds(self, classes: int) -> Floats:
        own = [self.classes.get(label, self.sets).value for label in range(classes)]
        return np.maximum(own, self.sets.value, dtype=np.float32)


def set_threshold(scores: Floats, accepted: Mask, coverage: float, sizes: Floats) -> Threshold:
    """A refused photo gets no set, so the others' must make up for it."""
    if not accepted.any():
        return Threshold(0.0, 0.0, len(scores))
    share = float(accepted.mean())
    level = min(coverage / share, 1 - (1 - _SHARE_FOR_REFUSALS) * (1 - coverage))
    found = conformal_threshold(scores[accepted], level, float(sizes.mean()))
    return Threshold(found.value, min(round(found.level * share, 9), coverage), len(scores))


class Scores(NamedTuple):
    confidence: Floats
    lac: Floats
    aps: Floats


@dataclass(frozen=True)
class SettingRows:
    """The rows that set the limits, with the scores of them all under each fold's calibrator."""

    rows: Ints
    correct: Mask
    scores: CrossFit[Scores]


def score_setting_rows(
    head: Head, calibrations: CrossFit[Calibration], role: Role, coverage: float
) -> SettingRows:
    design = head.examples.design
    sources = by_source(design, setting_rows(head, role, coverage))
    rows = np.sort(np.concatenate([design.sample(part, CALIBRATION_ROWS) for part in sources]))
    labels, uniform, correct = design.labels[rows], design.uniform[rows], np.empty(len(rows), bool)
    each = [Scores(*np.empty((3, len(rows)), np.float32)) for _ in calibrations.fits]

    def fill(block: slice, logits: Floats) -> None:
        correct[block] = logits.argmax(axis=1) == labels[block]
        for fit, scores in zip(calibrations.fits, each, strict=True):
            p = fit.calibrator.probabilities(logits)
            scores.confidence[block] = p.max(axis=1)
            scores.lac[block] = lac_scores(p, labels[block])
            scores.aps[block] = aps_scores(p, labels[block], uniform[block])

    each_block(fill, head.logits(rows), "logits")
    return SettingRows(rows, correct, CrossFit(each, calibrations.judge))


def fit_limits(
    design: Design,
    setting: SettingRows,
    _: Role,
    accepted: Mask,
    coverage: float,
    targets: list[float],
) -> CrossFit[Limits]:
    rows, correct = setting.rows, np.zeros(len(design.roles), bool)
    correct[rows] = setting.correct

    def fit(kept: Ints, fold: int) -> Limits:
        scores, confidence = np.zeros((2, len(design.roles)), np.float32)
        seen = setting.scores.without(fold)
        scores[rows], confidence[rows] = seen.lac, seen.confidence
        parts = by_source(design, kept)
        each = [
            set_threshold(scores[p], accepted[p], coverage, design.unit_sizes[p]) for p in parts
        ]
        sets = max(each, key=lambda one: one.value)
        covered = accepted & (correct | (scores <= sets.value))
        own = _own_thresholds(design, parts[0], scores, accepted, covered, coverage)
        answered = [part[accepted[part]] for part in parts]
        cutoffs = [
            choose_cutoffs(confidence[p], correct[p], design.units[p], targets) for p in answered
        ]
        strictest = [max(both, key=lambda one: one.value) for both in zip(*cutoffs, strict=True)]
        return Limits(sets, own, dict(zip(targets, strictest, strict=True)))

    return cross_fit(fit, rows, design.folds)


def _own_thresholds(
    design: Design, home: Ints, scores: Floats, accepted: Mask, covered: Mask, coverage: float
) -> dict[int, Threshold]:
    sizes, own = design.unit_sizes_in_class, {}
    for label in failed_classes(~covered[home], design.labels[home], sizes[home], coverage):
        rows = home[design.labels[home] == label]
        own[label] = set_threshold(scores[rows], accepted[rows], coverage, sizes[rows])
    return own
