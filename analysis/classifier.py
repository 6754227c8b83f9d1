"""The estimator: from features and labels to a `LastLayer` and its held-out answers."""

import math
import warnings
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
)
from .calibration.temperature import Calibration
from .core.arrays import Floats
from .core.covariance import class_means
from .core.cross_fitting import CrossFit
from .core.data import Data
from .core.default_split import split_rows
from .core.estimator import (
    Estimator,
    as_features,
    count_middle_columns,
    encode_groups,
    encode_labels,
)
from .core.threads import Run, directly
from .errors import DataError, PromiseWarning
from .gates import METHODS
from .gates.fitting import choose_gate, fit_and_score_gate
from .heads.fitting import Head, HeadKind, fit_heads, without_credit_for_corrections
from .last_layer import Answers, LastLayer
from .policy.fitting import PolicyFit, ScoreTable, Targets
from .policy.held_out import Outcomes, predict_all
from .policy.verdict import Verdict, judge


@dataclass(frozen=True)
class Fit:
    """The steps of one fit, for a report that wants more than its answers.

    heads: every head that the data allows, with `head` among them.
    source: of the temperature. None if no row could be held out, so that nothing is promised.
    """

    head: Head
    heads: dict[HeadKind, Head]
    source: Source | None
    calibrations: CrossFit[Calibration]
    gate_method: str
    policy: PolicyFit

    @property
    def calibrated(self) -> bool:
        return self.source is not None

    @property
    def gate_scores(self) -> Floats:
        """Held out, and before any allowance."""
        return self.policy.table.gate_scores

    @property
    def final_fit(self) -> Outcomes:
        return self.policy.in_sample


class Classifier(Estimator):
    """A linear classifier that says how sure it is, passes doubt on and refuses the unfamiliar.

    max_error: the most that may be wrong among automatic answers. The rest go to review.
    accept: the share of rows of its own classes that the gate must accept.
    max_missed: by label, the most of that class that may be answered automatically as another.
    min_confidence: a less confident answer goes to review, even if `max_error` would allow it.
        By default 0.8 under a `max_error` of up to 0.05, less under a looser one, and 0 without.
    coverage: the share of prediction sets that must hold the true class.
    class_mix: the classes' shares in use: "auto" for those of `y`, "equal", or a share by label.
    gate: "auto", or a name from `lastlayer.analysis.gates.METHODS`.
    seed: of the folds.

    After `fit`, `layer_` is all that an export serves, and `held_out_` has an answer for each row
    from a fit that did not see it or its group. `verdict_` says which targets cannot be promised,
    and `fit` warns of them. An export is verified on rows that are generated from `class_means_`
    and the features' `std_`.
    """

    held_out_: Outcomes
    verdict_: Verdict

    def __init__(
        self,
        max_error: float | None = None,
        accept: float = 0.98,
        *,
        max_missed: Mapping[Any, float] | None = None,
        min_confidence: float | None = None,
        coverage: float = 0.95,
        class_mix: str | Mapping[Any, float] = "auto",
        gate: str = "auto",
        seed: int = 0,
    ) -> None:
        self.max_error = max_error
        self.accept = accept
        self.max_missed = max_missed
        self.min_confidence = min_confidence
        self.coverage = coverage
        self.class_mix = class_mix
        self.gate = gate
        self.seed = seed

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """X: (rows, features). y: (rows,) labels. groups: (rows,), equal for related rows.

        The last columns of `X` whose names start with "middle" are taken for middle layers.
        """
        features = as_features(X)
        classes, labels = encode_labels(y, len(features))
        given = None if groups is None else encode_groups(groups, len(features))
        data = split_rows(features, labels, given, self.seed, count_middle_columns(X))
        if not self.fit_split(data, classes).calibrated:
            # No row could be held out, and no figure may come from rows that the head has seen.
            nothing = np.zeros(len(data), bool)
            self.held_out_ = replace(self.held_out_, correct=nothing, covered=nothing)
        self._remember_columns(X)
        self.class_means_, self.std_ = class_means(features, labels, False), features.std(axis=0)
        if not self.verdict_.ready:
            warnings.warn(str(self.verdict_), PromiseWarning, stacklevel=2)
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
        targets = Targets(
            self.accept, self.coverage, self.max_error, missed, max_outside, self.min_confidence
        )

        # 1. The head.
        head, heads = fit_heads(data, head_kind, run)
        head = heads[head.kind] = without_credit_for_corrections(head, run)
        if len((strays := run(stray_rows, head)).suspected):
            head = heads[head.kind] = replace(head, strays=strays)

        # 2. Calibration.
        source = choose_source(head, source, run)
        calibrations = run(fit_calibrations, head, source)
        predictions, final_predictions = run(predict_all, head, calibrations)

        # 3. The gate.
        method = choose_gate(head, self.gate)
        gate = run(fit_and_score_gate, head, method)

        # 4. The policy.
        row_sets = promised_rows(head, source)
        table = ScoreTable(
            classes=classes,
            head=head,
            calibrations=calibrations,
            predictions=predictions,
            final_predictions=final_predictions,
            gate_scores=gate.held_out,
            final_gate_scores=gate.final_fit,
            row_sets=row_sets,
            gate_row_sets=row_sets,
        )
        policy = PolicyFit(table, targets, run)

        self.classes_, self.n_features_in_ = classes, data.features.shape[1]
        calibrator = calibrations.final_fit.calibrator
        linear = head.fits.final_fit.rows(np.arange(data.n_classes))
        self.layer_ = LastLayer(classes, linear, calibrator, gate.gate, policy.served)
        self.held_out_, self.verdict_ = policy.held_out, judge(policy)
        return Fit(head, heads, source, calibrations, method, policy)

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

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy of `predict`."""
        weights = None if sample_weight is None else np.asarray(sample_weight, float)
        return float(np.average(self.predict(X) == np.ravel(y), weights=weights))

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
        if not (isinstance(least := self.min_confidence or 0, Real) and 0 <= float(least) <= 1):
            raise DataError(f"min_confidence must be a fraction from 0 to 1, not {least!r}")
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
