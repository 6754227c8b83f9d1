"""The estimator: from features and labels to a `LastLayer` and its held-out answers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .calibration.fitting import (
    Source,
    choose_source,
    fit_calibrations,
    promised_rows,
    stray_rows,
    threshold_rows,
)
from .calibration.temperature import Calibration
from .core.arrays import Floats
from .core.covariance import class_means
from .core.cross_fitting import CrossFit, combine, single_fit
from .core.data import Data
from .core.default_split import split_rows
from .core.estimator import Estimator, as_features, encode_labels
from .core.threads import Run, directly
from .errors import DataError
from .gates import METHODS
from .gates.fitting import choose_gate, fit_and_score_gate
from .heads.fitting import Head, HeadKind, fit_heads, without_credit_for_corrections
from .last_layer import Answers, LastLayer, Thresholds
from .policy import thresholds as fitting
from .policy.held_out import Outcomes, apply_thresholds, predict_all
from .policy.reviews import Reviews, fit_reviews
from .policy.risk_control import NEVER, Cutoff
from .policy.thresholds import CalibrationRows, ClassThresholds

ERROR_TARGETS = (0.01, 0.02, 0.05, 0.1)  # cut-offs for these are fitted too, to be compared


@dataclass(frozen=True)
class Fit:
    """The steps of one fit, for a report that wants more than its answers.

    heads: every head that the data allows, with `head` among them.
    source: of the temperature. None if no row could be held out, so that nothing is promised.
    gate_scores: held out, and before any allowance.
    final_fit: the answers of the served layer, which flatter the rows that it learnt from.
    """

    head: Head
    heads: dict[HeadKind, Head]
    source: Source | None
    calibrations: CrossFit[Calibration]
    reviews: Reviews
    gate_method: str
    gate_scores: Floats
    gate_thresholds: CrossFit[ClassThresholds]
    calibration_rows: CalibrationRows
    set_thresholds: CrossFit[ClassThresholds]
    cutoffs: CrossFit[dict[float, Cutoff]]
    thresholds: CrossFit[Thresholds]
    final_fit: Outcomes


class Classifier(Estimator):
    """A linear classifier that says how sure it is, passes doubt on and refuses the unfamiliar.

    max_error: the most that may be wrong among automatic answers. The rest go to review.
    accept: the share of rows of its own classes that the gate must accept.
    max_missed: by label, the most of that class that may be answered automatically as another.
    coverage: the share of prediction sets that must hold the true class.
    class_mix: the classes' shares in use: "auto" for those of `y`, "equal", or a share by label.
    gate: "auto", or a name from `lastlayer.analysis.gates.METHODS`.
    seed: of the folds.

    After `fit`, `layer_` is all that an export serves, and `held_out_` has an answer for each row
    from a fit that did not see it or its group. An export is verified on rows that are generated
    from `class_means_` and the features' `std_`.
    """

    def __init__(
        self,
        max_error: float | None = None,
        accept: float = 0.98,
        *,
        max_missed: Mapping[Any, float] | None = None,
        coverage: float = 0.95,
        class_mix: str | Mapping[Any, float] = "auto",
        gate: str = "auto",
        seed: int = 0,
    ) -> None:
        self.max_error = max_error
        self.accept = accept
        self.max_missed = max_missed
        self.coverage = coverage
        self.class_mix = class_mix
        self.gate = gate
        self.seed = seed

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """X: (rows, features). y: (rows,) labels. groups: (rows,), equal for related rows."""
        features = as_features(X)
        classes, labels = encode_labels(y, len(features))
        self.fit_split(split_rows(features, labels, groups, self.seed), classes)
        self._remember_columns(X)
        self.class_means_, self.std_ = class_means(features, labels, False), features.std(axis=0)
        return self

    def fit_split(
        self,
        data: Data,
        classes: NDArray[Any],
        *,
        head_kind: HeadKind | None = None,
        source: Source | None = None,
        max_outside: float | None = None,
        run: Run = directly,
    ) -> Fit:
        """The method, on rows that are already split. Every step is cross-fitted.

        head_kind, source: chosen from the data unless they are given.
        max_outside: sets the gate's threshold from the outside rows, in place of `accept`.
        """
        self._check_parameters()
        data = replace(data, class_mix=self._class_shares(classes))
        missed = _by_class(self.max_missed or {}, classes, "max_missed")

        # The head, and a temperature for its probabilities.
        head, heads = fit_heads(data, head_kind, run)
        head = heads[head.kind] = without_credit_for_corrections(head, run)
        if len((strays := run(stray_rows, head)).found):
            head = heads[head.kind] = replace(head, strays=strays)
        source = choose_source(head, source, run)
        calibrations = run(fit_calibrations, head, source)
        row_sets = promised_rows(head, source)

        # Classes that must not be missed send doubtful answers to review.
        guards = run(fit_reviews, head, calibrations, row_sets, missed, bool(self.max_error))
        reviews = combine(lambda one: one.probabilities, guards)
        predictions, final_predictions = run(predict_all, head, calibrations, reviews)

        # The gate, and what it refuses.
        method = choose_gate(head, self.gate)
        gate = run(fit_and_score_gate, head, method)
        scores = gate.held_out, predictions.predicted
        if max_outside is not None:
            gate_thresholds = fitting.fit_outside_thresholds(data, gate.held_out, max_outside)
        else:
            rows = threshold_rows(head, source)
            gate_thresholds = fitting.fit_gate_thresholds(data, *scores, rows, self.accept)
        accepted = fitting.accepted_rows(gate_thresholds, *scores)

        # Prediction sets and the cut-off for review, on the rows that the gate accepts.
        given = run(fitting.predict_calibration_rows, head, calibrations, reviews, row_sets)
        sets = run(fitting.fit_set_thresholds, data, given, accepted, self.coverage)
        targets = sorted({*ERROR_TARGETS, self.max_error or ERROR_TARGETS[0]})
        cutoffs = run(fitting.fit_cutoffs, data, given, accepted, targets)
        least = min_confidences(cutoffs, self.max_error) if source else single_fit(NEVER, len(data))
        thresholds = combine(_as_thresholds, gate_thresholds, sets, least, reviews)

        self.classes_, self.n_features_in_ = classes, data.features.shape[1]
        calibrator = calibrations.final_fit.calibrator
        linear = head.fits.final_fit.rows(np.arange(data.n_classes))
        self.layer_ = LastLayer(classes, linear, calibrator, gate.gate, thresholds.final_fit)
        self.held_out_ = apply_thresholds(data, classes, predictions, gate.held_out, thresholds)
        final_fit = apply_thresholds(
            data, classes, final_predictions, gate.final_fit, thresholds.only_final()
        )
        return Fit(
            head=head,
            heads=heads,
            source=source,
            calibrations=calibrations,
            reviews=guards.final_fit,
            gate_method=method,
            gate_scores=gate.held_out,
            gate_thresholds=gate_thresholds,
            calibration_rows=given,
            set_thresholds=sets,
            cutoffs=cutoffs,
            thresholds=thresholds,
            final_fit=final_fit,
        )

    def answer(self, X: ArrayLike) -> Answers:
        """For each row its `decision` (answer, review or refuse), `label` and `confidence`."""
        features = self._like_fitted(X)
        return self.layer_.answer(features)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The top class of every row, whatever its decision."""
        return self.answer(X).label

    def predict_proba(self, X: ArrayLike) -> Floats:
        """(rows, classes) calibrated probabilities, in the order of `classes_`."""
        return self.answer(X).probabilities

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        """The accuracy of `predict`."""
        return float(np.mean(self.predict(X) == np.ravel(y)))

    def _check_parameters(self) -> None:
        shares = {"accept": self.accept, "coverage": self.coverage}
        if self.max_error is not None:
            shares["max_error"] = self.max_error
        if not isinstance(self.max_missed or {}, Mapping):
            raise DataError("max_missed must give a share by label, as in {'crack': 0.01}")
        shares |= {f"max_missed of {k!r}": v for k, v in (self.max_missed or {}).items()}
        for name, share in shares.items():
            if not (isinstance(share, Real) and 0 < float(share) < 1):
                raise DataError(f"{name} must be a fraction between 0 and 1, not {share!r}")
        if self.gate != "auto" and self.gate not in METHODS:
            raise DataError(f"unknown gate {self.gate!r}; there are auto, {', '.join(METHODS)}")

    def _class_shares(self, classes: NDArray[Any]) -> Floats | None:
        if not isinstance(self.class_mix, Mapping):
            if self.class_mix not in ("auto", "equal"):
                raise DataError('class_mix must be "auto", "equal" or a share for each label')
            return None if self.class_mix == "auto" else np.full(len(classes), 1 / len(classes))
        given = _by_class(self.class_mix, classes, "class_mix")
        shares = np.array([given.get(number, 0.0) for number in range(len(classes))])
        if len(lacking := classes[~((shares > 0) & (shares < math.inf))]):
            raise DataError(f"class_mix gives no share for the class {lacking.tolist()[0]!r}")
        return np.asarray(shares / shares.sum())


def _by_class(values: Mapping[Any, float], classes: NDArray[Any], name: str) -> dict[int, float]:
    labels = classes.tolist()
    if strange := [label for label in values if label not in labels]:
        raise DataError(f"{name} names {strange[0]!r}, which is not among the labels")
    return {labels.index(label): float(value) for label, value in values.items()}


def min_confidences(
    cutoffs: CrossFit[dict[float, Cutoff]], target: float | None
) -> CrossFit[float]:
    """Each fold's cut-off. Where the final fit has none, no fold answers automatically either."""
    if target is None:
        return single_fit(0.0, len(cutoffs.fold_of))
    if cutoffs.final_fit[target].value == NEVER:
        return single_fit(NEVER, len(cutoffs.fold_of))
    return CrossFit([fit[target].value for fit in cutoffs.fits], cutoffs.fold_of)


def _as_thresholds(
    gate: ClassThresholds, sets: ClassThresholds, min_confidence: float, review: Floats
) -> Thresholds:
    return Thresholds(gate.common.value, gate.by_class, sets.by_class, min_confidence, review)
