"""Finite-sample thresholds and prediction sets."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from ..core.arrays import Floats, Ints, Mask
from ..core.nodes import AddNode, across
from ..errors import DataError

# Runtimes round smaller probabilities differently, so they never put a class in a set.
LEAST_PROBABILITY = 1e-20
_FALSE_ALARMS = 0.1


@dataclass(frozen=True)
class Threshold:
    """A new row like the `n` that set it scores at most `value` with probability >= `level`."""

    value: float
    level: float
    n: int


def rows_needed(level: float) -> int:
    """The fewest scores whose largest guarantees `level`."""
    return math.ceil(level / (1 - level) - 1e-9)


def conformal_threshold(
    scores: Floats,
    level: float,
    group_size: float = 1,
    weights: Floats | None = None,
    *,
    interpolate: bool = False,
) -> Threshold:
    """The ceil((n + 1) level)-th smallest score (Vovk, Gammerman and Shafer, 2005).

    With too few scores for that, the largest, with the level n / (n + 1) that it does guarantee.
    Where rows come in groups, a whole new group takes the place of the 1 (Lee, Barber and Willett,
    2023); `group_size` is that of the average row's group. With `weights`, a row counts by its
    weight (Tibshirani et al., 2019). With `interpolate` the rank is not rounded up, so the level
    holds on average: scores thin out in the tail, where one rank more lets in many outside rows.
    """
    if not (n := len(scores)) or not 0 < level < 1:
        raise DataError(f"a threshold needs scores and a level between 0 and 1: {n} and {level}")
    if weights is None:
        ordered, ranks = np.sort(scores), np.arange(1.0, n + 1)
    else:
        order, weights = np.argsort(scores), weights / weights.mean()
        ordered, ranks = scores[order], weights[order].cumsum()
        group_size *= float(np.square(weights).mean())
    wanted = (n + group_size) * level
    if interpolate:
        value = scores.dtype.type(np.interp(wanted, ranks, ordered))
    else:
        value = ordered[min(int(np.searchsorted(ranks, wanted - 1e-9)), n - 1)]
    return Threshold(float(value), min(level, n / (n + group_size)), n)


def budget_threshold(outside_scores: Floats, budget: float, group_size: float = 1) -> Threshold:
    """The loosest threshold that accepts a new outside row with probability at most `budget`."""
    n = len(outside_scores)
    if (rank := math.floor((n + group_size) * budget - group_size + 1 + 1e-9)) < 1:
        raise DataError(
            f"keeping outside acceptance under {budget:g} needs {rows_needed(1 - budget)} outside "
            f"rows to set each fold's threshold, and there are {n / group_size:.0f}"
        )
    refused = np.partition(outside_scores, rank - 1)[rank - 1]
    return Threshold(float(np.nextafter(refused, -np.inf, dtype=outside_scores.dtype)), budget, n)


def failed_classes(missed: Mask, labels: Ints, group_sizes: Floats, level: float) -> list[int]:
    """The classes whose rows are `missed` clearly more often than 1 - level allows.

    A threshold of its own for every class would be too loose for most. The test is binomial, on
    groups, with one chance in ten of singling out any class that is served as promised.
    """
    present = np.flatnonzero(np.bincount(labels))
    counts, sizes, misses = (np.bincount(labels, w)[present] for w in (None, group_sizes, missed))
    misses, trials = misses * counts / sizes, counts**2 / sizes
    chance = betainc(np.maximum(misses, 1e-9), trials - misses + 1, 1 - level)
    return present[chance * len(present) < _FALSE_ALARMS].tolist()  # type: ignore[no-any-return]


def lac_sets(probabilities: Floats, threshold: float | Floats) -> Mask:
    """Each class whose probability reaches its `threshold`, and always the top class."""
    top = probabilities == probabilities.max(axis=1, keepdims=True)
    return top | (probabilities >= _least(threshold))  # type: ignore[no-any-return]


def lac_nodes(add: AddNode, probabilities: str, threshold: float | Floats) -> str:
    top = add("Equal", probabilities, across(add, "Max", probabilities, keep=True))
    return add("Or", top, add("GreaterOrEqual", probabilities, _least(threshold)))


def _least(threshold: float | Floats) -> Floats:
    return np.maximum(np.asarray(threshold, np.float32), np.float32(LEAST_PROBABILITY))


def aps_scores(probabilities: Floats, labels: Ints, uniform: Floats) -> Floats:
    """The mass of likelier classes plus a random share of the label's (Romano et al., 2020)."""
    own = probabilities[np.arange(len(labels)), labels]
    likelier = np.where(probabilities > own[:, None], probabilities, 0).sum(axis=1)
    return likelier + uniform * own  # type: ignore[no-any-return]


def aps_sizes(probabilities: Floats, uniform: Floats, threshold: float) -> Ints:
    """How many classes score at most `threshold`. A randomised set can be empty."""
    ordered = np.sort(probabilities, axis=1)[:, ::-1]
    scores = ordered.cumsum(axis=1) - (1 - uniform[:, None]) * ordered
    return np.count_nonzero((scores <= threshold) & (ordered > 0), axis=1)  # type: ignore[no-any-return]
