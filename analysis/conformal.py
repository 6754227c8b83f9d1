"""Finite-sample thresholds and prediction sets."""

import math
from dataclasses import dataclass

import numpy as np

from .arrays import Floats, Ints, Mask
from .errors import DataError
from .nodes import AddNode, across

# Runtimes round smaller probabilities differently, so they never put a class in a set.
LEAST_PROBABILITY = 1e-20


@dataclass(frozen=True)
class Threshold:
    """A new row like the `n` that set it scores at most `value` with probability >= `level`."""

    value: float
    level: float
    n: int


def rows_needed(level: float) -> int:
    """The fewest scores whose largest guarantees `level`."""
    return math.ceil(level / (1 - level) - 1e-9)


def conformal_threshold(scores: Floats, level: float) -> Threshold:
    """The ceil((n + 1) level)-th smallest score (Vovk, Gammerman and Shafer, 2005).

    With too few scores for that, the largest, with the level n / (n + 1) that it does guarantee.
    """
    n = len(scores)
    if not n or not 0 < level < 1:
        raise DataError(f"a threshold needs scores and a level between 0 and 1: {n} and {level}")
    rank = min(max(math.ceil((n + 1) * level - 1e-9), 1), n)
    return Threshold(float(np.partition(scores, rank - 1)[rank - 1]), min(level, n / (n + 1)), n)


def budget_threshold(outside_scores: Floats, budget: float) -> Threshold:
    """The loosest threshold that accepts a new outside row with probability at most `budget`."""
    rank = math.floor((len(outside_scores) + 1) * budget + 1e-9)
    if rank < 1:
        raise DataError(
            f"keeping outside acceptance under {budget:g} needs {rows_needed(1 - budget)} outside "
            f"rows to set each fold's threshold, and there are {len(outside_scores)}"
        )
    refused = np.partition(outside_scores, rank - 1)[rank - 1]
    value = np.nextafter(refused, -np.inf, dtype=outside_scores.dtype)
    return Threshold(float(value), budget, len(outside_scores))


def lac_scores(probabilities: Floats, labels: Ints) -> Floats:
    """Minus the true class's probability (Sadinle, Lei and Wasserman, 2019).

    Their 1 - p ranks alike, but loses small probabilities to rounding.
    """
    return -probabilities[np.arange(len(labels)), labels]


def lac_sets(probabilities: Floats, threshold: float) -> Mask:
    """Every class that scores at most `threshold`, and always the top class."""
    top = probabilities == probabilities.max(axis=1, keepdims=True)
    return top | (probabilities >= max(-threshold, LEAST_PROBABILITY))  # type: ignore[no-any-return]


def lac_nodes(add: AddNode, probabilities: str, threshold: float) -> str:
    top = add("Equal", probabilities, across(add, "Max", probabilities, keep=True))
    return add("Or", top, add("GreaterOrEqual", probabilities, max(-threshold, LEAST_PROBABILITY)))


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
