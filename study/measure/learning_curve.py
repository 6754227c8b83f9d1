"""The probe on a quarter and on half of its photos, and from that on twice as many."""

from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Ints
from lastlayer.analysis.intervals import Estimate, rate
from lastlayer.analysis.probe import ProbeProblem
from lastlayer.cache.matrices import take

from ..fit.fitted import Fitted
from ..fit.heads import HeadKind
from ..fit.probes import MixedProbe, is_large, training_set
from ..rows.design import FEW_TRAINING_ROWS, Role
from ..rows.study import Examples

_MAX_TEST_ROWS = 20_000
_TOLERANCE = 3e-3  # of the loss: accuracy settles long before it does


class CurvePoint(NamedTuple):
    training_photos: int
    accuracy: Estimate


class LearningCurve(NamedTuple):
    """`doubled` is the accuracy expected from twice the photos."""

    points: list[CurvePoint]
    doubled: float


def probe_learning_curve(fitted: Fitted) -> LearningCurve | None:
    """None too for a study so large that each point would cost as much as its whole probe."""
    design = fitted.design
    train, test = design.rows(Role.TRAIN), design.sample(design.rows(Role.TEST), _MAX_TEST_ROWS)
    if fitted.probe is None or is_large(design) or len(train) < 4 * len(design.classes):
        return None
    learnt = float(len(train))
    if Role.TEST in design.cross_validated:
        learnt *= 1 - 1 / design.training_folds
        if len(train) > FEW_TRAINING_ROWS:
            test = test[design.fold_places[test] >= 0.5]  # the other half is trained on
    if (full := design.rate(fitted.guesses[HeadKind.PROBE].correct, test)) is None:
        return None
    points = fitted.study.memo(_on_parts, fitted.study.examples, fitted.probe, train, test)
    if not (points := [point for point in points if point.training_photos < learnt]):
        return None
    points.append(CurvePoint(round(learnt), full))
    return LearningCurve(points, accuracy_when_doubled(points))


def accuracy_when_doubled(points: list[CurvePoint]) -> float:
    """If the error goes on falling as a power of the number of photos."""
    sizes = [point.training_photos for point in points]
    errors = [max(1 - point.accuracy.value, 0.5 / point.accuracy.n) for point in points]
    power = np.clip(np.polyfit(np.log(sizes), np.log(errors), 1)[0], -1, 0)
    return float(1 - (1 - points[-1].accuracy.value) * 2**power)


def _on_parts(examples: Examples, probe: MixedProbe, train: Ints, test: Ints) -> list[CurvePoint]:
    """Parts are whole folds. With few rows each part takes its turn, which evens out luck."""
    design, features, points = examples.design, take(examples.features, test), []
    for parts in (4, 2):
        part_of = (design.fold_places * parts).astype(int)
        right, turns, sizes = np.zeros(len(test)), np.zeros(len(test)), []
        for part in range(parts if len(train) <= FEW_TRAINING_ROWS else 1):
            rows = train[part_of[train] == part]
            if len(np.unique(design.labels[rows])) < 2:
                continue
            problem = ProbeProblem(
                *training_set(examples, rows), len(probe.bias), examples.rotation
            )
            if len(train) > FEW_TRAINING_ROWS:  # a start from a strong penalty halves the steps
                problem.solve(100 * probe.penalty, tolerance=_TOLERANCE)
            fit = problem.solve(probe.penalty, tolerance=_TOLERANCE)
            unseen = (design.roles[test] != Role.TRAIN) | (part_of[test] != part)
            answers = probe.refitted(fit).logits(features).argmax(axis=1)
            right += unseen & (answers == design.labels[test])
            turns += unseen
            sizes.append(len(rows))
        scored = turns > 0
        if accuracy := rate(right[scored] / turns[scored], design.units[test[scored]]):
            points.append(CurvePoint(round(np.mean(sizes)), accuracy))
    return points
