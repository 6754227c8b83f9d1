"""An answer for every row of the data, each from the fold that did not see it.

All probabilities of all rows may not fit in memory, so a row keeps only the three that its decision
and its score depend on. A policy is then applied without reading the features again.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..calibration.temperature import Calibration
from ..core.arrays import Floats, Ints, Mask, Matrix, each_block
from ..core.cross_fitting import NO_FOLD, CrossFit, combine, single_fit
from ..core.data import Data
from ..heads.fitting import Head
from ..last_layer import Calibrator
from ..statistics.calibration_error import brier_scores
from .rule import Decisions, Policy, strongest_rival

_TOP, _LABEL = 0, 1


@dataclass(frozen=True)
class Predictions:
    """Row for row. What depends on a row's label means nothing where it has none.

    columns: (rows, 3), the top class, the row's label and the strongest rival.
    p: (rows, 3), their probabilities.
    rank: how many classes come before the label; -1 without a label, or for a row not asked for.
    """

    columns: Ints
    p: Floats
    rank: Ints
    brier: Floats

    @staticmethod
    def empty(rows: int) -> "Predictions":
        columns, p = np.zeros((rows, 3), np.int32), np.zeros((rows, 3), np.float32)
        return Predictions(columns, p, np.full(rows, -1, np.int32), np.zeros(rows, np.float32))

    @property
    def predicted(self) -> Ints:
        return self.columns[:, _TOP]

    @property
    def confidence(self) -> Floats:
        return self.p[:, _TOP]

    @property
    def label_probability(self) -> Floats:
        return self.p[:, _LABEL]

    @property
    def correct(self) -> Mask:
        return self.rank == 0  # type: ignore[no-any-return]

    def fill(
        self, rows: Ints, logits: Matrix, labels: Ints, calibrator: Calibrator, review: Floats
    ) -> None:
        """Predict `rows` from their `logits`. `review` is `Policy.review_probabilities`."""

        def fill_block(at: slice, z: Floats) -> None:
            part, true = rows[at], labels[at]
            p, top = calibrator.probabilities(z), z.argmax(axis=1)
            columns = np.column_stack([top, true, strongest_rival(p, top, review)])
            self.columns[part], self.p[part] = columns, np.take_along_axis(p, columns, axis=1)
            self.brier[part], self.rank[part] = brier_scores(p, true), np.where(true < 0, -1, 0)
            wrong = np.flatnonzero((top != true) & (true >= 0))
            own = z[wrong, true[wrong], None]
            self.rank[part[wrong]] = np.count_nonzero(z[wrong] >= own, axis=1) - 1

        each_block(fill_block, logits, "logits")


def predict(
    head: Head, calibrations: CrossFit[Calibration], rows: Ints, review: Floats | None = None
) -> Predictions:
    """Each of `rows`, by the head and the calibrator that did not see it."""
    found, labels = Predictions.empty(len(head.data)), head.data.labels
    review = np.ones(head.data.n_classes, np.float32) if review is None else review
    for fit, places in calibrations.by_fold(rows):
        part = rows[places]
        found.fill(part, head.logits(part), labels[part], fit.calibrator, review)
    return found


def predict_all(
    head: Head, calibrations: CrossFit[Calibration], reviews: CrossFit[Floats] | None = None
) -> tuple[Predictions, Predictions]:
    """Every row held out, and by the final fit. The two are the same for rows in no fold."""
    data = head.data
    reviews = reviews or single_fit(np.ones(data.n_classes, np.float32), len(data))
    final = predict(head.only_final(), calibrations.only_final(), data.all_rows, reviews.final_fit)
    held_out = Predictions(*(array.copy() for array in vars(final).values()))
    both = combine(lambda *pair: pair, calibrations, reviews)
    rows = np.flatnonzero((both.fold_of != NO_FOLD) | (head.fits.fold_of != NO_FOLD))
    for (fit, review), places in both.by_fold(rows):
        part = rows[places]
        held_out.fill(part, head.logits(part), data.labels[part], fit.calibrator, review)
    return held_out, final


@dataclass(frozen=True)
class Outcomes(Decisions):
    """Decisions, scored against the rows' labels.

    covered: the prediction set holds the label. A refused row has no set.
    groups: rows with the same number are not independent.
    """

    correct: Mask
    covered: Mask
    label_probability: Floats
    rank: Ints
    brier: Floats
    groups: Ints


def apply_policies(
    data: Data,
    classes: NDArray[Any],
    predictions: Predictions,
    raw_scores: Floats,
    policies: CrossFit[Policy],
) -> Outcomes:
    """Each row by the policy that it did not set. A row whose score is NaN is refused."""
    covered, accepted, automatic, rivalled = np.zeros((4, len(data)), bool)
    scores = np.zeros(len(data), np.float32)
    for policy, rows in policies.by_fold(data.all_rows):
        p, columns = predictions.p[rows], predictions.columns[rows]
        scores[rows] = policy.gate_score(raw_scores[rows], columns[:, _TOP])
        in_set, accepted[rows], automatic[rows], rivalled[rows] = policy.apply(
            p, scores[rows], columns[:, _TOP], columns
        )
        covered[rows] = in_set[:, _LABEL]
    return Outcomes(
        classes=classes,
        predicted=predictions.predicted,
        confidence=predictions.confidence,
        gate_score=scores,
        accepted=accepted,
        automatic=automatic,
        rivalled=rivalled,
        correct=predictions.correct,
        covered=covered & accepted,
        label_probability=predictions.label_probability,
        rank=predictions.rank,
        brier=predictions.brier,
        groups=data.groups,
    )
