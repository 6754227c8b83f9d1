"""Bounds on a rate that stay valid however often one looks while the sample grows."""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaln, xlog1py, xlogy

from ..errors import DataError

FAILURE_CHANCE = 0.05  # of each bound, over all looks together
# Quantiles of a Rayleigh prior. It decides only how soon the bounds close, not whether they hold,
# and favours true odds that are two to ten times above or below those tested.
_LOG_ODDS_RATIOS = 1.2 * np.sqrt(-2 * np.log(np.linspace(0, 1, 401)[1::2]))


def confidence_sequence(events: int, n: int, unseen: float = math.inf) -> tuple[float, float]:
    """A lower and an upper bound on a population's rate, from `events` among its first `n` draws.

    unseen: at most this many are left to draw, without replacement. With none the bounds meet, and
    by default the draws are independent.

    To test a rate p, take the likelihood of the draws if they were independent with r times p's
    odds, and divide it by their likelihood under p. If p is true, the mean of that ratio over a
    prior on r is a supermartingale, which ever reaches 1 / a with chance at most a (Ville, 1939;
    Robbins, 1970). Each bound is the p at which it does so, with r above 1 for the lower and below
    1 for the upper.
    """
    if not 0 <= events <= n:
        raise DataError(f"{events} events cannot come from {n} draws")
    if n and not unseen:
        return events / n, events / n
    return _lower_bound(events, n, n + unseen), 1 - _lower_bound(n - events, n, n + unseen)


def _lower_bound(events: int, n: int, population: float) -> float:
    def excess_evidence(rate: float) -> float:
        log_ratios = events * _LOG_ODDS_RATIOS - n * np.log1p(rate * np.expm1(_LOG_ODDS_RATIOS))
        evidence = np.logaddexp.reduce(log_ratios) - np.log(len(log_ratios))
        if population < math.inf:
            evidence += _log_gain_without_replacement(events, n, population, rate)
        return float(evidence + np.log(FAILURE_CHANCE))

    if not events:
        return 0.0
    least = events / population  # if no event is among the unseen
    return (
        float(brentq(excess_evidence, least, events / n)) if excess_evidence(least) > 0 else least
    )


def _log_gain_without_replacement(events: int, n: int, population: float, rate: float) -> float:
    """The log of the draws' binomial likelihood over their hypergeometric one."""

    def log_ways_to_draw(count: int, among: float) -> float:
        return float(gammaln(among + 1) - gammaln(among - count + 1))

    hypergeometric = (
        log_ways_to_draw(events, rate * population)
        + log_ways_to_draw(n - events, (1 - rate) * population)
        - log_ways_to_draw(n, population)
    )
    return float(xlogy(events, rate) + xlog1py(n - events, -rate)) - hypergeometric
