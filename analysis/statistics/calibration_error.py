"""Does a confidence mean what it says?"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats, Ints, Mask, as_labels
from ..errors import DataError
from .intervals import Z95, Estimate, effective_rows

_DRAWS = 1000


@dataclass(frozen=True)
class Reliability:
    """Per bin that holds any row: its number, its count, right answers and mean confidence."""

    bins: Ints
    counts: Ints
    right: Ints
    confidence: Floats

    @property
    def gaps(self) -> Floats:
        return self.right / self.counts - self.confidence

    @property
    def ece(self) -> float:
        return float(self.counts @ np.abs(self.gaps) / self.counts.sum())

    @property
    def mce(self) -> float:
        return float(np.abs(self.gaps).max())


@dataclass(frozen=True)
class CalibrationError(Estimate):
    """`floor` is the ECE that a perfectly calibrated model would show, on average, at this n."""

    floor: float


def reliability(confidence: Floats, correct: Mask, bins: int = 15) -> Reliability:
    """Equal-width bins closed on the right, so a confidence of 1 falls in the last."""
    if bins < 1:
        raise DataError(f"there must be at least one bin, not {bins}")
    return _binned(bin_numbers(confidence, bins), confidence, correct)


def bin_numbers(confidence: Floats, bins: int) -> Ints:
    return np.searchsorted(np.arange(1, bins) / bins, confidence)


def _binned(which: Ints, confidence: Floats, correct: Mask) -> Reliability:
    counts = np.bincount(which)
    used = np.flatnonzero(counts)
    right = np.bincount(which, correct)[used].astype(int)
    return Reliability(
        used, counts[used], right, np.bincount(which, confidence)[used] / counts[used]
    )


def expected_calibration_error(
    probabilities: ArrayLike, labels: ArrayLike, bins: int = 15
) -> float:
    """sum_b n_b / n |accuracy_b - confidence_b| of the top class (Naeini et al., 2015).

    probabilities: (rows, classes), each row summing to one. labels: (rows,) class numbers.
    """
    p = np.asarray(probabilities, np.float64)
    if p.ndim != 2:
        raise DataError(f"probabilities must have the shape (rows, classes), not {p.shape}")
    labels = as_labels(labels, *p.shape)
    if len(bad := np.flatnonzero(~((p >= 0).all(axis=1) & (np.abs(p.sum(axis=1) - 1) < 1e-2)))):
        raise DataError(f"rows {bad[:10].tolist()} are not probabilities; apply softmax to logits")
    return reliability(p.max(axis=1), p.argmax(axis=1) == labels, bins).ece


def calibration_error(
    confidence: Floats, correct: Mask, bins: int = 15, groups: Ints | None = None
) -> CalibrationError | None:
    """The ECE with a 95% interval for its true value, and its noise floor.

    Bin noise e_b can only inflate an ECE by sum |e_b|, and deflate it by one signed sum of the e_b.
    The interval takes off and adds the 97.5% points of those two. A bootstrap would not do: its
    interval never reaches zero, even for a perfect model.
    """
    n = len(confidence)
    if not n:
        return None
    table = reliability(confidence, correct, bins)
    random = np.random.default_rng(0)
    smoothed = (table.right + 1) / (table.counts + 2)
    widening = float(np.sqrt(n / effective_rows(correct - confidence, groups)))
    noise = widening * np.sqrt(table.counts * smoothed * (1 - smoothed)) / n
    inflation = np.quantile(np.abs(random.standard_normal((_DRAWS, len(noise)))) @ noise, 0.975)
    deflation = Z95 * np.linalg.norm(noise)
    centre = np.clip(table.confidence, 0, 1)
    by_chance = random.binomial(table.counts, centre, (_DRAWS, len(centre)))
    floor = widening * np.abs(by_chance - table.counts * centre).sum(axis=1).mean() / n
    low, high = max(table.ece - float(inflation), 0.0), min(table.ece + float(deflation), 1.0)
    return CalibrationError(table.ece, low, high, n, float(floor))


def debiased_calibration_error(confidence: Floats, correct: Mask, bins: int = 15) -> float | None:
    """Root mean square gap less its sampling noise, on equal-count bins (Kumar et al., 2019).

    sqrt(max(0, sum_b n_b / n (gap_b^2 - a_b (1 - a_b) / (n_b - 1)))), a_b being a bin's accuracy.
    """
    bins = min(bins, len(confidence) // 2)
    if bins < 1:
        return None
    edges = np.quantile(confidence, np.arange(1, bins) / bins)
    table = _binned(np.searchsorted(edges, confidence), confidence, correct)
    accuracy = table.right / table.counts
    squares = table.gaps**2 - accuracy * (1 - accuracy) / np.maximum(table.counts - 1, 1)
    return float(np.sqrt(max(float(table.counts @ squares) / len(confidence), 0)))


def brier_scores(probabilities: Floats, labels: Ints) -> Floats:
    """Per row, the squared distance from the probabilities to the one-hot label."""
    own = probabilities[np.arange(len(labels)), labels]
    return np.einsum("ij,ij->i", probabilities, probabilities) - 2 * own + 1  # type: ignore[no-any-return]
