"""Estimates with 95% intervals."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from ..core.arrays import Floats, Ints
from ..errors import DataError
from ..policy.conformal import conformal_threshold

Z95 = 1.959963984540054
_AUROC_PRIOR_ROWS = 4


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


def effective_rows(values: Floats, groups: Ints | None, weights: Floats | None = None) -> float:
    """How many independent rows would give the (weighted) mean of `values` the same precision.

    It follows the cluster-robust variance (Liang and Zeger, 1986), widened by Student's t for few
    groups. Where few groups differ from the rest, that variance is unreliable, so it is shrunk
    towards the case that a group's rows are all alike.
    """
    n = len(values)
    w = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    if groups is None or groups.max() > 8 * n:
        groups = np.arange(n) if groups is None else np.unique(groups, return_inverse=True)[1]
    shares = np.bincount(groups, w)
    independent, alike = float(w @ w), float(shares @ shares)
    if weights is None and alike < independent * (1 + 1e-9):
        return n
    residuals, inverse = values - w @ values, alike
    spreads = np.bincount(groups, w * residuals**2)
    if (spread := spreads.sum()) > 1e-20:
        measured = (
            np.square(np.bincount(groups, w * residuals)).sum() / spread / max(1 - alike, 1e-9)
        )
        differing = spread**2 / (spreads @ spreads)
        inverse = max((differing * measured + alike) / (differing + 1), independent)
    freedom = max(1 / alike - 1, 1) / max(1 - independent / alike, 1e-9)
    return float((Z95 / stdtrit(freedom, 0.975)) ** 2 / inverse)


def rate(
    outcomes: ArrayLike,
    groups: Ints | None = None,
    weights: Floats | None = None,
    *,
    cross_validated: bool = False,
) -> Estimate | None:
    """The (weighted) share of true values, or None where there are none to count.

    cross_validated: each row also taught the fits that answered the others, so the outcomes are
    correlated (Bates, Hastie and Tibshirani, 2021). That doubles the variance for a model that
    guesses, and fades as it becomes reliable; the factor between is linear in the rarer outcome.
    """
    if not len(hits := np.asarray(outcomes, float)):
        return None
    share = float(np.average(hits, weights=weights).clip(0, 1))
    n = effective_rows(hits, groups, weights)
    if cross_validated:
        n /= 1 + 2 * min(share, 1 - share)
    return Estimate(share, *wilson_interval(share * n, n), len(hits))


def mean(values: Floats, groups: Ints | None = None) -> Estimate | None:
    """A mean of values that cannot be negative, with its normal interval."""
    if len(values) < 2:
        return None
    centre, n = float(values.mean(dtype=np.float64)), effective_rows(values, groups)
    half = Z95 * float(values.std(ddof=1, dtype=np.float64)) / math.sqrt(n)
    return Estimate(centre, max(centre - half, 0.0), centre + half, len(values))


def accepted_at(
    level: float,
    inside: Floats,
    outside: Floats,
    groups: tuple[Ints | None, Ints | None] = (None, None),
) -> Estimate | None:
    """The share of `outside` at or below the `level` quantile of `inside`.

    Its interval adds the quantile's own noise to that of counting, as `difference` adds two.
    """
    ordered = np.append(np.sort(inside), np.inf)

    def share(quantile: float) -> float:
        return float(
            (outside <= ordered[min(int(quantile * (len(inside) + 1)), len(inside))]).mean()
        )

    threshold = conformal_threshold(inside, level).value
    if (counted := rate(outside <= threshold, groups[1])) is None:
        return None
    n = effective_rows(1.0 * (inside <= threshold), groups[0])
    least, most = wilson_interval(level * n, n)
    value, least = counted.value, max(least - 1 / (len(inside) + 1), 0)
    below = math.hypot(value - counted.low, value - share(least))
    above = math.hypot(counted.high - value, share(most) - value)
    return Estimate(value, max(value - below, 0), min(value + above, 1), counted.n)


def difference(a: Estimate | None, b: Estimate | None) -> Estimate | None:
    """a - b for independent proportions (Newcombe, 1998, method 10). n counts both sets."""
    if a is None or b is None:
        return None
    gap = a.value - b.value
    below = math.hypot(a.value - a.low, b.high - b.value)
    above = math.hypot(a.high - a.value, b.value - b.low)
    return Estimate(gap, gap - below, gap + above, a.n + b.n)


def auroc(
    low_scores: Floats, high_scores: Floats, groups: tuple[Ints | None, Ints | None] = (None, None)
) -> Estimate | None:
    """The chance that a row of `high_scores` outscores one of `low_scores`; ties count half.

    The interval is Wilson's at the sample size that DeLong's variance (1988) implies, so it stays
    inside [0, 1] and does not collapse when the two sets separate completely.
    """
    if not len(low_scores) or not len(high_scores):
        return None
    above, below = _placements(high_scores, low_scores), _placements(low_scores, high_scores)
    value = float(above.mean())
    sides = [(s, effective_rows(s, g)) for s, g in zip((below, above), groups, strict=True)]
    variance = sum(side.var(ddof=1) / rows for side, rows in sides if len(side) > 1)
    n = fewest = min(rows for _, rows in sides)
    if variance > 1e-15:  # few rows cannot show their variance, so it is shrunk towards its bound
        share = _AUROC_PRIOR_ROWS / (fewest + _AUROC_PRIOR_ROWS)
        n = 1 / ((1 - share) * variance / (value * (1 - value)) + share / fewest)
    return Estimate(value, *wilson_interval(value * n, n), len(above) + len(below))


def _placements(scores: Floats, others: Floats) -> Floats:
    ordered = np.sort(others)
    beaten = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return beaten / (2 * len(others))
