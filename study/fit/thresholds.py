"""A gate's threshold: one that keeps its promise at home, on shifted rows and for every class."""

from dataclasses import dataclass

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask
from lastlayer.analysis.conformal import (
    Threshold,
    budget_threshold,
    conformal_threshold,
    failed_classes,
    interpolated_threshold,
    rows_needed,
)
from lastlayer.analysis.cross_fitting import CrossFit, cross_fit

from .. import settings
from ..rows.design import Design, Role
from .heads import Head


def home_rows(design: Design, level: float) -> Ints:
    """The validation rows; unseen training rows join them if they are too few for `level`."""
    rows = design.rows(Role.VALIDATION)
    enough = design.independent(rows) >= rows_needed(level) or design.training_seen
    return rows if enough else design.rows(Role.TRAIN, Role.VALIDATION)


def needs_training_scores(design: Design, *levels: float) -> bool:
    borrowed = design.has(Role.TRAIN)[home_rows(design, max(levels))].any()
    return bool(design.cross_validated or borrowed)


def setting_rows(head: Head, role: Role, level: float) -> Ints:
    """Home's held-out rows, and the shifted ones too where that is the `role`."""
    design = head.examples.design
    setting = design.has(role)
    setting[home_rows(design, level)] = True
    return np.flatnonzero(setting & head.can_judge)


def by_source(design: Design, rows: Ints) -> list[Ints]:
    """Home's rows, then the shifted ones, where there are any. A promise holds for each apart."""
    shifted = design.roles[rows] == Role.SHIFTED
    return [part for part in (rows[~shifted], rows[shifted]) if len(part)]


@dataclass(frozen=True)
class GateLimit:
    """`classes` holds the own threshold of each class that `threshold` would have failed."""

    threshold: Threshold
    classes: dict[int, Threshold]
    allowances: Floats


@dataclass(frozen=True)
class GateThreshold:
    """Limits on one gate's scores, and each row's decision by one that it did not set."""

    limits: CrossFit[GateLimit]
    accepted: Mask

    @property
    def whole(self) -> Threshold:
        return self.limits.whole.threshold


def threshold_at(
    design: Design, scores: Floats, predicted: Ints, rows: Ints, level: float, budget: bool = False
) -> GateThreshold:
    """Accept at least `level` of photos like `rows` or, as a `budget`, at most."""

    def fit(kept: Ints, _: int) -> GateLimit:
        allowances = np.zeros(len(design.classes), np.float32)
        if budget:
            size = float(design.unit_sizes[kept].mean()) if len(kept) else 1
            return GateLimit(budget_threshold(scores[kept], level, size), {}, allowances)
        parts, own = by_source(design, kept), {}
        each = [
            interpolated_threshold(scores[p], level, float(design.unit_sizes[p].mean()))
            for p in parts
        ]
        limit, home = max(each, key=lambda one: one.value), parts[0]
        missed, sizes = scores > limit.value, design.unit_sizes_in_class
        for label in failed_classes(missed[home], design.labels[home], sizes[home], level):
            members = home[design.labels[home] == label]
            own[label] = conformal_threshold(scores[members], level, float(sizes[members].mean()))
            # When serving only the predicted class is known, so room is made wherever they land.
            landing = np.append(predicted[members[missed[members]]], label)
            room = np.nextafter(np.float32(own[label].value - limit.value), np.float32(np.inf))
            allowances[landing] = np.maximum(allowances[landing], room)
        return GateLimit(limit, own, allowances)

    limits = cross_fit(fit, rows[~np.isnan(scores[rows])], design.folds)
    values = np.array([one.threshold.value for one in limits.fits], np.float32)
    allowances = np.stack([one.allowances for one in limits.fits])[limits.judge, predicted]
    return GateThreshold(limits, scores - allowances <= values[limits.judge])


def served_threshold(
    head: Head, scores: Floats, predicted: Ints, role: Role, asked: settings.Gate
) -> GateThreshold:
    """The study's rule for a threshold, applied to any gate's scores."""
    design, accept, max_outside = head.examples.design, asked.accept, asked.max_outside
    if max_outside is not None:
        return threshold_at(design, scores, predicted, design.rows(Role.OUTSIDE), max_outside, True)
    return threshold_at(design, scores, predicted, setting_rows(head, role, accept), accept)
