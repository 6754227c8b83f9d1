"""Seeded choices of rows that do not depend on the order of the rows."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

_DRAWING_SEED = 2**32  # no study's seed, so that the order is unrelated to any split or sample


def random_keys(names: pd.Series, seed: int) -> NDArray[np.uint64]:
    """A random number for each name; equal names draw equal numbers."""
    return pd.util.hash_array(names.to_numpy(object), hash_key=f"{seed:016d}", categorize=False)


def drawing_keys(digests: pd.Series) -> NDArray[np.uint64]:
    """Each photo's place in `drawing_order`, whatever the other photos are."""
    return random_keys(digests, _DRAWING_SEED)


def drawing_order(digests: pd.Series) -> NDArray[np.intp]:
    """The one shuffled order in which a person is asked about photos, fixed by their content.

    Any unbroken start of it is a uniform sample, however photos are named, sorted or added.
    """
    return np.argsort(drawing_keys(digests), kind="stable")


def stratified_sample(strata: ArrayLike, keys: NDArray[np.uint64], most: int) -> NDArray[np.intp]:
    """Up to `most` rows, ascending: one of every stratum first, then in proportion."""
    by_stratum = pd.Series(keys).groupby(np.asarray(strata))
    turn = (by_stratum.rank(method="first") - 1) / by_stratum.transform("size")
    return np.sort(np.lexsort((keys, turn))[:most])
