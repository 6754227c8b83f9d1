"""Fit a `Policy` on a table of held-out scores. Another target is another fit on that table."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..calibration.temperature import Calibration
from ..core.arrays import Floats, Ints, Mask
from ..core.cross_fitting import CrossFit, combine, cross_fit, single_fit
from ..core.data import Data
from ..core.threads import Run, directly
from ..heads.fitting import Head
from . import thresholds
from .conformal import failed_classes
from .held_out import Outcomes, Predictions, apply_policies, predict_all
from .reviews import NOT_GUARDED, Reviews, fit_reviews
from .risk_control import NEVER, Cutoff, choose_cutoff, default_min_confidence
from .rule import Policy, has_rival
from .thresholds import CalibrationRows, ClassThresholds

_ENOUGH_TO_PROVE = 500  # a source with so many rows loses little by proving the target alone


@dataclass(frozen=True)
class Targets:
    """What a policy must keep, as `Classifier` describes it. `max_missed` is by class number.

    max_outside: sets the gate's threshold from the outside rows, in place of `accept`.
    """

    accept: float
    coverage: float = 0.95
    max_error: float | None = None
    max_missed: dict[int, float] = field(default_factory=dict)
    max_outside: float | None = None
    min_confidence: float | None = None

    @property
    def floor(self) -> float:
        """The least confidence of an automatic answer, however accurate the model is."""
        if self.min_confidence is not None:
            return self.min_confidence
        return default_min_confidence(self.max_error) if self.max_error else 0.0


@dataclass(frozen=True)
class ScoreTable:
    """Each row's probabilities and gate score: held out, and by the final fit.

    row_sets: the sets of rows on each of which the targets must hold. Empty if no row is held out.
    gate_row_sets: those that set the gate's threshold.
    """

    classes: NDArray[Any]
    head: Head
    calibrations: CrossFit[Calibration]
    predictions: Predictions
    final_predictions: Predictions
    gate_scores: Floats
    final_gate_scores: Floats
    row_sets: list[Ints]
    gate_row_sets: list[Ints]


@dataclass(frozen=True)
class PolicyFit:
    """The cross-fitted policy that keeps `targets`. Each part is fitted when it is first read."""

    table: ScoreTable
    targets: Targets
    run: Run = directly

    def another(self, **targets: Any) -> "PolicyFit":
        """On the same table, with some of the `Targets` changed."""
        changed = replace(self.targets, **targets)
        return self if changed == self.targets else replace(self, targets=changed)

    def with_gate(self, scores: Floats, row_sets: list[Ints] | None = None) -> "PolicyFit":
        """For another gate's held-out scores, which may be NaN, and perhaps set by other rows."""
        row_sets = [rows[~np.isnan(scores[rows])] for rows in row_sets or self.table.gate_row_sets]
        return replace(self, table=replace(self.table, gate_scores=scores, gate_row_sets=row_sets))

    @property
    def served(self) -> Policy:
        return self.policies.final_fit

    @cached_property
    def held_out(self) -> Outcomes:
        """Each row's decision by the fits that did not see it."""
        predictions, scores = self._predictions[0], self.table.gate_scores
        return apply_policies(self._data, self.table.classes, predictions, scores, self.policies)

    @cached_property
    def in_sample(self) -> Outcomes:
        """The decisions of the served layer, which flatter the rows that it learnt from."""
        predictions, scores = self._predictions[1], self.table.final_gate_scores
        served = self.policies.only_final()
        return apply_policies(self._data, self.table.classes, predictions, scores, served)

    @cached_property
    def policies(self) -> CrossFit[Policy]:
        cutoffs = self.cutoffs
        if cutoffs.final_fit.value == NEVER:  # held-out rows must not be answered either
            cutoffs = cutoffs.only_final()
        return combine(_as_policy, self.gate_thresholds, self.set_thresholds, cutoffs, self.reviews)

    @cached_property
    def gate_thresholds(self) -> CrossFit[ClassThresholds]:
        table, scores = self.table, self.table.gate_scores
        if self.targets.max_outside is not None:
            return thresholds.fit_outside_thresholds(self._data, scores, self.targets.max_outside)
        rows = scores, table.predictions.predicted, table.gate_row_sets
        return thresholds.fit_gate_thresholds(self._data, *rows, self.targets.accept)

    @cached_property
    def accepted(self) -> Mask:
        """`held_out.accepted`, for which only the gate's thresholds are fitted."""
        scores, predicted = self.table.gate_scores, self.table.predictions.predicted
        return thresholds.accepted_rows(self.gate_thresholds, scores, predicted)

    @cached_property
    def reviews(self) -> CrossFit[Reviews]:
        table, guard_rare = self.table, self.targets.max_error is not None
        rows = table.head, table.calibrations, table.row_sets
        return self.run(fit_reviews, *rows, self.targets.max_missed, guard_rare)

    @cached_property
    def set_thresholds(self) -> CrossFit[ClassThresholds]:
        rows = self._data, self.calibration_rows, self.accepted
        return self.run(thresholds.fit_set_thresholds, *rows, self.targets.coverage)

    @cached_property
    def cutoffs(self) -> CrossFit[Cutoff]:
        if not self.table.row_sets:
            return single_fit(Cutoff(NEVER), len(self._data))
        return self._cutoffs_on(self._data, self.calibration_rows)

    def cutoff_if_independent(self) -> Cutoff:
        """If no rows were related. To name a cause, never to be served."""
        data = replace(self._data, groups=self._data.all_rows)
        return self._cutoffs_on(data, self.calibration_rows).final_fit

    def cutoff_if_right(self, rows: Ints) -> Cutoff:
        """If the answers to `rows` were right. Only to name a cause, too."""
        given = self.calibration_rows
        excused, folds = np.isin(given.rows, rows), given.predictions
        fits = [replace(fit, rank=np.where(excused, 0, fit.rank)) for fit in folds.fits]
        given = replace(given, predictions=replace(folds, fits=fits))
        return self._cutoffs_on(self._data, given).final_fit

    def _cutoffs_on(self, data: Data, given: CalibrationRows) -> CrossFit[Cutoff]:
        if self.targets.max_error is None:
            return single_fit(Cutoff(self.targets.floor), len(data))
        limits = self.targets.max_error, self.targets.floor
        return self.run(_fit_cutoffs, data, given, self.accepted, self.reviews, *limits)

    @cached_property
    def calibration_rows(self) -> CalibrationRows:
        table, step = self.table, thresholds.predict_calibration_rows
        return self.run(step, table.head, table.calibrations, self._guards, table.row_sets)

    @property
    def _data(self) -> Data:
        return self.table.head.data

    @cached_property
    def _guards(self) -> CrossFit[Floats]:
        return combine(lambda reviews: reviews.probabilities, self.reviews)

    @cached_property
    def _predictions(self) -> tuple[Predictions, Predictions]:
        """Held out and final. A guarded class adds each row's strongest rival to the table's."""
        table = self.table
        if all((limits == NOT_GUARDED).all() for limits in self._guards.fits):
            return table.predictions, table.final_predictions
        return self.run(predict_all, table.head, table.calibrations, self._guards)


def _as_policy(
    gate: ClassThresholds, sets: ClassThresholds, cutoff: Cutoff, reviews: Reviews
) -> Policy:
    limit = gate.common.value
    return Policy(limit, gate.by_class, sets.by_class, cutoff.value, reviews.probabilities)


def _fit_cutoffs(
    data: Data,
    given: CalibrationRows,
    accepted: Mask,
    reviews: CrossFit[Reviews],
    target: float,
    floor: float,
) -> CrossFit[Cutoff]:
    """The strictest cut-off that any set of rows needs, among the answers that pass all else."""
    rows = given.rows
    row_sets = [thresholds.joined([given.row_sets[0], given.strays]), *given.row_sets[1:]]

    def fit(kept: Ints, fold: int) -> Cutoff:
        one, guards = given.predictions.without(fold), reviews.without(fold).probabilities
        eligible = accepted[rows] & ~has_rival(one.p, one.columns, one.predicted, guards)
        # A fold stands in for the final fit, which can prove more from its greater number of rows.
        growth = len(rows) / len(kept)

        def choose(part: Ints) -> Cutoff:
            at, weights = np.searchsorted(rows, part), data.weights(part)
            weights = None if weights is None else weights[eligible[at]]
            at = at[eligible[at]]
            answers = one.confidence[at], one.correct[at], data.groups[rows[at]]
            return choose_cutoff(*answers, target, weights, floor, growth)

        parts, cutoffs = thresholds.without_fold(data, row_sets, fold) or [kept], []
        for part in _pooled_if_no_worse(data, parts, rows[~one.correct], target):
            tried = [choose(part)]
            # A fresh slip passes for a sure mistake, and must not take back what the checked
            # labels prove. Slips also make the first test stricter than asked, which leaves room.
            if data.unchecked is not None and len(checked := part[~data.unchecked[part]]):
                tried.append(choose(checked))
            cutoffs.append(min(tried, key=lambda cutoff: cutoff.value))
        return max(cutoffs, key=lambda cutoff: cutoff.value)

    return cross_fit(fit, rows, data.folds)


def _pooled_if_no_worse(data: Data, row_sets: list[Ints], wrong: Ints, target: float) -> list[Ints]:
    """A small later source joins the first, unless its rows are `wrong` significantly more often.

    Alone, one mistake among a day's checked answers would leave nothing automatic.
    """
    first, *later = row_sets
    trained = [rows for rows in later if data.calibration[rows].all()]
    if not (small := [rows for rows in trained if data.independent(rows) < _ENOUGH_TO_PROVE]):
        return row_sets
    rows, source = np.concatenate(small), np.repeat(range(len(small)), [*map(len, small)])
    # Beside a flawless first source, an error rate far under the target is no reason to part them.
    accuracy = 1 - max(float(np.isin(first, wrong).mean()), target / 2)
    worse = failed_classes(np.isin(rows, wrong), source, data.group_sizes(rows), accuracy)
    pooled = thresholds.joined([first, rows[~np.isin(source, worse)]])
    return [pooled, *(rows for rows in later if rows[0] not in pooled)]
