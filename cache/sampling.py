"""Seeded choices of rows that do not depend on the order of the rows."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray


def random_keys(names: pd.Series, seed: int) -> NDArray[np.uint64]:
    """A random number for each name; equal names draw equal numbers."""
    return pd.util.hash_array(names.to_numpy(object), hash_key=f"{seed:016d}", categorize=False)


def rank_within(strata: ArrayLike, keys: NDArray[np.uint64]) -> NDArray[np.intp]:
    """Each row's place, from 0, among the rows of its stratum when sorted by key."""
    order = np.argsort(keys, kind="stable")
    sorted_strata = np.asarray(strata)[order]
    ranks = np.empty(len(order), np.intp)
    ranks[order] = pd.Series(sorted_strata).groupby(sorted_strata).cumcount()
    return ranks


def stratified_sample(strata: ArrayLike, keys: NDArray[np.uint64], most: int) -> NDArray[np.intp]:
    """Up to `most` rows, ascending: one of every stratum first, then in proportion."""
    _, codes, sizes = np.unique(np.asarray(strata), return_inverse=True, return_counts=True)
    turn = rank_within(codes, keys) / sizes[codes]
    early = np.flatnonzero(turn <= (np.partition(turn, most)[most] if most < len(turn) else 1))
    return np.sort(early[np.lexsort((keys[early], turn[early]))[:most]])
