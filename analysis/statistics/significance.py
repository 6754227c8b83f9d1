"""Exact tests, their correction, and what they could have detected."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr, bdtrc, ndtri

from ..core.arrays import Floats, Ints, Mask
from ..errors import DataError

ALPHA = 0.05
POWER = 0.8


def discordant_counts(a: Mask, b: Mask) -> tuple[int, int]:
    """How many rows are true only in `a`, and how many only in `b`."""
    return int((a & ~b).sum()), int((b & ~a).sum())


def mcnemar_exact(only_a: int, only_b: int) -> float:
    """Two-sided p-value for two models on the same rows (McNemar, 1947).

    only_a, only_b: the rows that one model alone gets right. p = 2 P(Binomial(n, 1/2) <= min).
    """
    if only_a < 0 or only_b < 0:
        raise DataError(f"counts cannot be negative: {only_a} and {only_b}")
    n = int(only_a + only_b)
    return min(1.0, 2 * float(bdtr(int(min(only_a, only_b)), n, 0.5))) if n else 1.0


def fisher_exact(successes_a: int, n_a: int, successes_b: int, n_b: int) -> float:
    """Two-sided p-value for two proportions on different rows: the sum of no likelier tables."""
    if not (0 <= successes_a <= n_a and 0 <= successes_b <= n_b):
        raise DataError(f"{successes_a}/{n_a} and {successes_b}/{n_b} are not both proportions")
    from scipy import stats  # slow to import, so a study remembers the result

    table = [[successes_a, n_a - successes_a], [successes_b, n_b - successes_b]]
    return float(stats.fisher_exact(table).pvalue)


def holm(p_values: ArrayLike) -> Floats:
    """p-values adjusted for having made all of these tests (Holm, 1979)."""
    p = np.asarray(p_values, float)
    order = np.argsort(p)
    adjusted = np.empty_like(p)
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)), 1)
    return adjusted


def detectable_paired(discordant: int, n: int, alpha: float = ALPHA) -> float | None:
    """The smallest accuracy difference that McNemar's exact test finds with 80% power.

    Conditional on `discordant` of the `n` rows being decided differently. None when so few
    disagreements could never be significant.
    """
    tails = 2 * bdtr(np.arange(discordant + 1), discordant, 0.5)
    significant = int(np.count_nonzero(tails < alpha))
    if not significant:
        return None
    low, high = 0.5, 1.0
    for _ in range(40):
        share = (low + high) / 2
        if bdtrc(discordant - significant, discordant, share) < POWER:
            low = share
        else:
            high = share
    return (2 * high - 1) * discordant / n


def detectable_unpaired(pooled: float, n_a: int, n_b: int, alpha: float = ALPHA) -> float:
    """The same for proportions near `pooled` on different rows, by the normal approximation."""
    smoothed = (pooled * (n_a + n_b) + 2) / (n_a + n_b + 4)  # so that 100% does not give zero
    deviation = math.sqrt(smoothed * (1 - smoothed) * (1 / n_a + 1 / n_b))
    return min(float(ndtri(1 - alpha / 2) + ndtri(POWER)) * deviation, 1.0)


class Verdict(IntEnum):
    BELOW = -1
    TIE = 0
    ABOVE = 1


class PairedTest(NamedTuple):
    rows_won: int
    rows_lost: int
    difference: float
    detectable: float | None
    p_value: float
    holm_p_value: float
    verdict: Verdict


def paired_tests(pairs: Sequence[tuple[Mask, Mask, Ints]]) -> list[PairedTest]:
    """McNemar's exact test of each (a, b, groups), Holm-corrected as one family.

    The counts are first divided by how much the groups inflate their variance (Eliasziw and
    Donner, 1991).
    """
    counts = []
    for a, b, groups in pairs:
        won, lost = discordant_counts(a, b)
        inflation = max(np.square(np.bincount(groups, 1.0 * a - b)).sum() / max(won + lost, 1), 1)
        counts.append((won, lost, len(a), *(round(k / inflation) for k in (won, lost, len(a)))))
    raw, tests = [mcnemar_exact(*one[3:5]) for one in counts], []
    for (won, lost, n, *effective), p, adjusted in zip(
        counts, raw, holm(raw).tolist(), strict=True
    ):
        verdict = Verdict(np.sign(won - lost) if adjusted < ALPHA else 0)
        least = detectable_paired(effective[0] + effective[1], effective[2])
        tests.append(PairedTest(won, lost, (won - lost) / n, least, p, adjusted, verdict))
    return tests
