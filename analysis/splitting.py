"""Samples, splits and folds: stratified, seeded, and never dividing a group."""

import numpy as np
from numpy.typing import NDArray

from .arrays import Ints

Keys = NDArray[np.uint64]


def rank_within(strata: Ints, keys: Keys) -> Ints:
    """Each row's place, from 0, among the rows of its stratum when they are sorted by key."""
    order = np.lexsort((keys, strata))
    ranks = np.empty(len(order), np.intp)
    ranks[order] = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    return ranks


def stratified_sample(strata: Ints, keys: Keys, most: int) -> Ints:
    """Up to `most` rows, ascending: one of every stratum first, then in proportion."""
    _, codes, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    turn = rank_within(codes, keys) / sizes[codes]
    early = np.flatnonzero(turn <= (np.partition(turn, most)[most] if most < len(turn) else 1))
    return np.sort(early[np.lexsort((keys[early], turn[early]))[:most]])
