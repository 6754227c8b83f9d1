"""Fit the thresholds. Each is cross-fitted, and holds on every set of rows that is given for it."""

from dataclasses import dataclass

import numpy as np

from ..calibration.fitting import MAX_CALIBRATION_ROWS
from ..calibration.temperature import Calibration
from ..core.arrays import Floats, Ints, Mask
from ..core.cross_fitting import CrossFit, cross_fit
from ..core.data import Data
from ..heads.fitting import Head
from .conformal import Threshold, budget_threshold, conformal_threshold, failed_classes
from .held_out import Predictions
from .rule import ACCEPT_ALL

# Refusals may use up this much of what the sets are allowed to miss, or every set would be full.
_SHARE_FOR_REFUSALS = 0.8


@dataclass(frozen=True)
class ClassThresholds:
    """One `common` threshold, and the `own` thresholds of the classes that it would have failed.

    by_class: what follows for each class, as `Policy` takes it.
    """

    common: Threshold
    own: dict[int, Threshold]
    by_class: Floats


def _failed_classes(data: Data, rows: Ints, missed: Mask, level: float) -> dict[int, Ints]:
    """The rows of each class that is `missed` clearly more often than `level` allows."""
    labels = data.labels[rows]
    failed = failed_classes(missed[rows], labels, data.group_sizes(rows, by_class=True), level)
    return {label: rows[labels == label] for label in failed}


def joined(row_sets: list[Ints]) -> Ints:
    return np.sort(np.concatenate([np.zeros(0, np.intp), *row_sets]))


def without_fold(data: Data, row_sets: list[Ints], fold: int) -> list[Ints]:
    return [kept for rows in row_sets if len(kept := rows[data.folds[rows] != fold])]


def fit_gate_thresholds(
    data: Data, scores: Floats, predicted: Ints, row_sets: list[Ints], accept: float
) -> CrossFit[ClassThresholds]:
    """Accept the share `accept` of each of `row_sets`, and of each class of the first."""

    def threshold(of: Ints) -> Threshold:
        size, weights = data.group_size(of), data.weights(of)
        return conformal_threshold(scores[of], accept, size, weights, interpolate=True)

    def fit(kept: Ints, fold: int) -> ClassThresholds:
        parts, own = without_fold(data, row_sets, fold), {}
        allowances = np.zeros(data.n_classes, np.float32)
        if not parts:
            return ClassThresholds(Threshold(ACCEPT_ALL, 0.0, 0), {}, allowances)
        common = max(map(threshold, parts), key=lambda one: one.value)
        refused = scores > common.value
        for label, rows in _failed_classes(data, parts[0], refused, accept).items():
            own[label] = conformal_threshold(scores[rows], accept, data.group_size(rows))
            # In use only the top class is known, so every class that they were given makes room.
            given = np.append(predicted[rows[refused[rows]]], label)
            room = np.nextafter(np.float32(own[label].value - common.value), np.float32(np.inf))
            allowances[given] = np.maximum(allowances[given], room)
        return ClassThresholds(common, own, allowances)

    return cross_fit(fit, joined(row_sets), data.folds)


def fit_outside_thresholds(data: Data, scores: Floats, most: float) -> CrossFit[ClassThresholds]:
    """The loosest gate threshold that accepts at most the share `most` of outside rows."""

    def fit(kept: Ints, fold: int) -> ClassThresholds:
        common = budget_threshold(scores[kept], most, data.group_size(kept))
        return ClassThresholds(common, {}, np.zeros(data.n_classes, np.float32))

    scored = (data.outside_classes >= 0) & ~np.isnan(scores)
    return cross_fit(fit, np.flatnonzero(scored), data.folds)


def accepted_rows(thresholds: CrossFit[ClassThresholds], scores: Floats, predicted: Ints) -> Mask:
    """Whether each row passes the gate threshold that it did not set."""
    limits = np.array([fit.common.value for fit in thresholds.fits], np.float32)
    allowances = np.stack([fit.by_class for fit in thresholds.fits])
    return scores - allowances[thresholds.fold_of, predicted] <= limits[thresholds.fold_of]


@dataclass(frozen=True)
class CalibrationRows:
    """The rows that set the prediction sets and the cut-offs, sampled if they are many.

    strays: they set no prediction set, but one that the gate accepts is a wrong answer.
    predictions: of all `rows`, under each fold's temperature.
    """

    row_sets: list[Ints]
    strays: Ints
    predictions: CrossFit[Predictions]

    @property
    def rows(self) -> Ints:
        return joined([*self.row_sets, self.strays])


def predict_calibration_rows(
    head: Head, calibrations: CrossFit[Calibration], reviews: CrossFit[Floats], row_sets: list[Ints]
) -> CalibrationRows:
    data = head.data
    row_sets = [data.sample(rows, MAX_CALIBRATION_ROWS) for rows in row_sets]
    strays = head.strays.suspected[data.calibration[head.strays.suspected]]
    rows = joined([*row_sets, strays])
    logits = head.logits(rows)[:]

    def predict(kept: Ints, fold: int) -> Predictions:
        found, calibrator = Predictions.empty(len(rows)), calibrations.without(fold).calibrator
        found.fill(
            np.arange(len(rows)), logits, data.labels[rows], calibrator, reviews.without(fold)
        )
        return found

    return CalibrationRows(row_sets, strays, cross_fit(predict, rows, data.folds))


def set_threshold(
    scores: Floats,
    accepted: Mask,
    coverage: float,
    group_size: float,
    weights: Floats | None = None,
) -> Threshold:
    """A refused row gets no prediction set, so the sets of the others must make up for it."""
    if not accepted.any():
        return Threshold(0.0, 0.0, len(scores))
    share = float(np.average(accepted, weights=weights))
    level = min(coverage / share, 1 - (1 - _SHARE_FOR_REFUSALS) * (1 - coverage))
    weights = None if weights is None else weights[accepted]
    found = conformal_threshold(scores[accepted], level, group_size, weights)
    return Threshold(found.value, min(round(found.level * share, 9), coverage), len(scores))


def fit_set_thresholds(
    data: Data, given: CalibrationRows, accepted: Mask, coverage: float
) -> CrossFit[ClassThresholds]:
    """Prediction sets that hold the label for the share `coverage` of each set of rows.

    A row's score is minus its label's probability (Sadinle, Lei and Wasserman, 2019).
    """
    rows = given.rows

    def fit(kept: Ints, fold: int) -> ClassThresholds:
        scores, correct = np.zeros(len(data), np.float32), np.zeros(len(data), bool)
        predictions = given.predictions.without(fold)
        scores[rows], correct[rows] = -predictions.label_probability, predictions.correct

        def threshold(of: Ints) -> Threshold:
            return set_threshold(
                scores[of], accepted[of], coverage, data.group_size(of), data.weights(of)
            )

        if not (parts := without_fold(data, given.row_sets, fold)):
            return ClassThresholds(Threshold(-1.0, 0.0, 0), {}, np.ones(data.n_classes, np.float32))
        common = max(map(threshold, parts), key=lambda one: one.value)
        missed = ~(accepted & (correct | (scores <= common.value)))
        failed = _failed_classes(data, parts[0], missed, coverage)
        own = {label: threshold(members) for label, members in failed.items()}
        values = [own.get(label, common).value for label in range(data.n_classes)]
        return ClassThresholds(common, own, -np.maximum(values, common.value, dtype=np.float32))

    return cross_fit(fit, rows, data.folds)
