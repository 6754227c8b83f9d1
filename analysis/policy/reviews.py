"""Classes that must not be missed: the probability from which each sends an answer to review."""

from dataclasses import dataclass

import numpy as np

from ..calibration.fitting import MAX_CALIBRATION_ROWS
from ..calibration.temperature import Calibration
from ..core.arrays import Floats, Ints, Mask
from ..core.cross_fitting import CrossFit, cross_fit
from ..core.data import Data
from ..heads.fitting import Head
from .conformal import LEAST_PROBABILITY
from .risk_control import allowed_failures, rows_to_prove

ALWAYS, NOT_GUARDED = -1.0, 1.0
# A rare class sends an answer to review from this probability under equal priors, as far as the
# budget allows: all rare classes together may send only this share of the rows.
_RARE_PROBABILITY, _RARE_BUDGET = 0.02, 0.12
# Unguarded, a class of 8 photos is missed three times as often. Larger ones need no guard.
_RARE_SHARE_OF_LARGEST, _RARE_ROWS = 1 / 3, 50


@dataclass(frozen=True)
class Reviews:
    """probabilities: class by class, as `Policy.review_probabilities`.

    too_few: the independent rows of each class that has too few to prove its `max_missed`.
    rows_short: how many more rows each of those takes.
    rare: the classes with few rows, which are guarded whenever there is an error target.
    """

    probabilities: Floats
    too_few: dict[int, float]
    rows_short: dict[int, int]
    rare: list[int]


def fit_reviews(
    head: Head,
    calibrations: CrossFit[Calibration],
    row_sets: list[Ints],
    max_missed: dict[int, float],
    guard_rare: bool,
) -> CrossFit[Reviews]:
    """Keep `max_missed` on the calibration rows, and perhaps guard the rare classes too."""
    data = head.data
    rows = np.unique(np.concatenate([np.zeros(0, int), *row_sets]))
    rows = np.union1d(
        data.sample(rows, MAX_CALIBRATION_ROWS), rows[np.isin(data.labels[rows], [*max_missed])]
    )
    rare = [label for label in _rare_classes(data, rows) if label not in max_missed]
    if not (max_missed or (rare and guard_rare)):
        rows = rows[:0]
    logits, labels = head.logits(rows)[:], data.labels[rows]
    too_few, rows_short = {}, {}
    for label, target in max_missed.items():
        own, needed = rows[labels == label], rows_to_prove(target)
        if (independent := data.independent(own)) < needed:
            too_few[label] = independent
            rows_short[label] = int(np.ceil((needed - independent) * data.group_size(own)))

    def fit(kept: Ints, fold: int) -> Reviews:
        at, limits = np.isin(rows, kept), np.full(data.n_classes, NOT_GUARDED)
        p, top = calibrations.without(fold).calibrator.probabilities(logits), logits.argmax(axis=1)
        limits[list(too_few)] = ALWAYS
        for label in max_missed.keys() - too_few.keys():
            own = at & (labels == label)
            wrong, independent = p[own & (top != label), label], data.independent(rows[own])
            limits[label] = _limit(wrong, int(own.sum()), independent, max_missed[label])
        if rare and guard_rare:
            shares = data.training_shares if data.class_mix is None else data.class_mix
            odds = np.minimum(shares[rare] / shares.max(), 1)
            limits[rare] = odds * _rare_factor(p[at][:, rare] / odds, np.isin(top[at], rare))
        return Reviews(limits.astype(np.float32), too_few, rows_short, rare)

    return cross_fit(fit, rows, data.folds)


def _limit(wrong: Floats, rows: int, independent: float, target: float) -> float:
    """The highest limit that misses few enough of a class's rows.

    wrong: the class's probability on those of its rows that were taken for another class.
    """
    # A fold may have too few rows where the final fit has just enough. It then allows no miss.
    failures = float(allowed_failures(np.array(independent), target))
    allowed = int(failures * rows / independent) if failures > 0 else 0
    if len(wrong) <= allowed:
        return NOT_GUARDED
    limit = 0.999 * float(np.sort(wrong)[allowed])  # so that rounding cannot miss that row too
    return limit if limit > LEAST_PROBABILITY else ALWAYS


def _rare_classes(data: Data, rows: Ints) -> list[int]:
    """Far rarer than the largest class, with too few `rows` to show that they are not missed."""

    def independent(of: Ints) -> Floats:
        weights = 1 / data.group_sizes(of, by_class=True)
        return np.bincount(data.labels[of], weights, data.n_classes).astype(float)

    if not len(rows):
        return []
    sizes = independent(np.flatnonzero(data.train | data.calibration))
    rare = (sizes < _RARE_SHARE_OF_LARGEST * sizes.max()) & (independent(rows) < _RARE_ROWS)
    return [int(label) for label in np.flatnonzero(rare)]


def _rare_factor(balanced: Floats, answered_as_rare: Mask) -> float:
    rivals = np.where(answered_as_rare, 0, balanced.max(axis=1))
    return max(_RARE_PROBABILITY, float(np.quantile(rivals, 1 - _RARE_BUDGET)))
