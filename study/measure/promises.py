"""Error targets, and classes with too few photos for a promise of their own."""

from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.conformal import rows_needed
from lastlayer.analysis.intervals import Estimate
from lastlayer.analysis.risk_control import NEVER, Cutoff

from ..fit.fitted import Calibrated, Fitted
from ..fit.thresholds import home_rows
from ..rows.design import Role
from .subsets import OUTSIDE, Subset, labelled


class ErrorTarget(NamedTuple):
    """Without a `cutoff`, `more_photos` estimates how many would give one, if any number would."""

    max_error: float
    rows: Subset
    cutoff: float | None
    automatic_share: Estimate | None
    automatic_error: Estimate | None
    outside_automatic: Estimate | None
    more_photos: int | None


def _automatic(fitted: Fitted, calibrated: Calibrated, target: float | None) -> Mask:
    """The rows that a run with this `max_error` would answer by itself."""
    judged, limits = fitted.judged, calibrated.limits
    if target is None:
        return judged.accepted
    if limits.whole.cutoffs[target].value == NEVER:
        return np.zeros_like(judged.accepted)
    cutoffs = np.array([one.cutoffs[target].value for one in limits.fits], np.float32)
    return judged.accepted & (judged.confidence >= cutoffs[limits.judge])


def error_targets(fitted: Fitted, calibrated: Calibrated) -> list[ErrorTarget]:
    design, found = fitted.design, []
    for target, cutoff in calibrated.limits.whole.cutoffs.items():
        automatic = _automatic(fitted, calibrated, target)
        found += [
            ErrorTarget(
                max_error=target,
                rows=subset,
                cutoff=None if cutoff.value == NEVER else cutoff.value,
                automatic_share=design.rate(automatic, rows),
                automatic_error=design.rate(~fitted.judged.correct, rows & automatic),
                outside_automatic=design.rate(automatic, design.has(OUTSIDE.role)),
                more_photos=cutoff.more_rows,
            )
            for subset, rows in labelled(fitted.study).items()
        ]
    return found


class TargetStop(NamedTuple):
    """What becomes of the test rows in a run with this `max_error`, or with none."""

    max_error: float | None
    cutoff: Cutoff
    automatic: Estimate | None
    review: Estimate | None
    refused: Estimate | None
    automatic_error: Estimate | None
    outside_automatic: Estimate | None


def target_stop(fitted: Fitted, calibrated: Calibrated, target: float | None) -> TargetStop:
    design, judged, test = fitted.design, fitted.judged, fitted.design.has(Role.TEST)
    automatic = _automatic(fitted, calibrated, target)
    return TargetStop(
        max_error=target,
        cutoff=Cutoff(0.0) if target is None else calibrated.limits.whole.cutoffs[target],
        automatic=design.rate(automatic, test),
        review=design.rate(judged.accepted & ~automatic, test),
        refused=design.rate(~judged.accepted, test),
        automatic_error=design.rate(~judged.correct, test & automatic),
        outside_automatic=design.rate(automatic, design.has(Role.OUTSIDE)),
    )


def target_stops(fitted: Fitted, calibrated: Calibrated) -> list[TargetStop]:
    targets = [*calibrated.limits.whole.cutoffs, None]
    return [target_stop(fitted, calibrated, target) for target in targets]


class FewPhotos(NamedTuple):
    """Classes with fewer than `needed` independent held-out photos.

    The promises hold for them on average with the rest. Those `at_risk` stand out: they are rarer
    than other classes, or the common thresholds were seen to fail them.
    """

    needed: int
    classes: list[int]
    at_risk: list[int]


def classes_with_few_photos(fitted: Fitted, calibrated: Calibrated) -> FewPhotos:
    design, settings = fitted.design, fitted.study.settings
    level = max(settings.gate.accept, settings.confidence.coverage)
    rows, needed = home_rows(design, level), rows_needed(level)
    counts = np.bincount(design.labels[rows], minlength=len(design.classes))
    sizes = np.bincount(design.labels[rows], design.unit_sizes_in_class[rows], len(counts))
    independent = counts**2 / np.maximum(sizes, 1)
    failed = {
        *calibrated.limits.whole.classes,
        *(fitted.gate.threshold.limits.whole.classes if fitted.gate else ()),
    }
    few = np.flatnonzero(independent < needed).tolist()
    rare = independent < independent.max() / 3
    return FewPhotos(needed, few, [label for label in few if rare[label] or label in failed])
