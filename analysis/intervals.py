"""Estimates with 95% intervals."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats
from .errors import DataError

Z95 = 1.959963984540054


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    n: int


def wilson_interval(successes: float, n: float) -> tuple[float, float]:
    """The 95% score interval of a proportion (Wilson, 1927). With n = 0 it is (0, 1)."""
    if not 0 <= successes <= n:
        raise DataError(f"{successes} successes cannot come from {n} trials")
    if n == 0:
        return 0.0, 1.0
    centre = (successes + Z95**2 / 2) / (n + Z95**2)
    half = Z95 * math.sqrt(successes * (n - successes) / n + Z95**2 / 4) / (n + Z95**2)
    return (0.0 if successes == 0 else centre - half, 1.0 if successes == n else centre + half)


def proportion(successes: int, n: int) -> Estimate | None:
    successes, n = int(successes), int(n)
    return Estimate(successes / n, *wilson_interval(successes, n), n) if n else None


def rate(outcomes: ArrayLike) -> Estimate | None:
    """The share of true values, or None where there are none to count."""
    array = np.asarray(outcomes)
    return proportion(int(np.count_nonzero(array)), array.size)


def mean(values: Floats) -> Estimate | None:
    """A mean of values that cannot be negative, with its normal interval."""
    if len(values) < 2:
        return None
    centre = float(values.mean(dtype=np.float64))
    half = Z95 * float(values.std(ddof=1, dtype=np.float64)) / math.sqrt(len(values))
    return Estimate(centre, max(centre - half, 0.0), centre + half, len(values))


def difference(a: Estimate | None, b: Estimate | None) -> Estimate | None:
    """a - b for independent proportions (Newcombe, 1998, method 10). n counts both sets."""
    if a is None or b is None:
        return None
    gap = a.value - b.value
    below = math.hypot(a.value - a.low, b.high - b.value)
    above = math.hypot(a.high - a.value, b.value - b.low)
    return Estimate(gap, gap - below, gap + above, a.n + b.n)


def auroc(low_scores: Floats, high_scores: Floats) -> Estimate | None:
    """The chance that a row of `high_scores` outscores one of `low_scores`; ties count half.

    The interval is Wilson's at the sample size that DeLong's variance (1988) implies, so it stays
    inside [0, 1] and does not collapse when the two sets separate completely.
    """
    if not len(low_scores) or not len(high_scores):
        return None
    above, below = _placements(high_scores, low_scores), _placements(low_scores, high_scores)
    value = float(above.mean())
    variance = sum(side.var(ddof=1) / len(side) for side in (above, below) if len(side) > 1)
    n = value * (1 - value) / variance if variance > 1e-15 else min(len(above), len(below))
    return Estimate(value, *wilson_interval(value * n, n), len(above) + len(below))


def _placements(scores: Floats, others: Floats) -> Floats:
    ordered = np.sort(others)
    beaten = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return beaten / (2 * len(others))
