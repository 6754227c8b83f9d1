"""Bounds on a rate that stay valid however often one looks while the sample grows."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

from ..errors import DataError

FAILURE_CHANCE = 0.05  # of each bound, over all looks together
# Quantiles of a Rayleigh prior. It decides only how soon the bounds close, not whether they hold,
# and favours true odds that are two to ten times above or below those tested.
_LOG_ODDS_RATIOS = 1.2 * np.sqrt(-2 * np.log(np.linspace(0, 1, 401)[1::2]))


def confidence_sequence(events: int, n: int) -> tuple[float, float]:
    """A lower and an upper bound on a rate, from `events` among the first `n` independent draws.

    Against a rate p, a rate whose odds are r times p's has the likelihood ratio
    r^events / (1 - p + p r)^n. If p is true, its mean over a prior on r is a martingale, which
    ever reaches 1 / a with chance at most a (Ville, 1939; Robbins, 1970). Each bound is the p at
    which that mean does so, with r above 1 for the lower and below 1 for the upper.
    """
    if not 0 <= events <= n:
        raise DataError(f"{events} events cannot come from {n} draws")
    return _lower_bound(events, n), 1 - _lower_bound(n - events, n)


def _lower_bound(events: int, n: int) -> float:
    def excess_evidence(rate: float) -> float:
        log_ratios = events * _LOG_ODDS_RATIOS - n * np.log1p(rate * np.expm1(_LOG_ODDS_RATIOS))
        return float(logsumexp(log_ratios) + np.log(FAILURE_CHANCE / len(log_ratios)))

    return float(brentq(excess_evidence, 0, 1)) if excess_evidence(0) > 0 else 0.0
