"""Splits and folds: stratified, seeded, independent of row order, and whole by unit.

A unit is a set of rows that are linked by identical content, as near copies or by a group.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lastlayer.analysis.arrays import Floats, Ints, Mask, Matrix, rows_by_value, sum_blocks
from lastlayer.analysis.near_copies import cluster_near_copies, connected
from lastlayer.analysis.threads import spread
from lastlayer.cache.matrices import subset, take

Keys = NDArray[np.uint64]
_GOLDEN = (5**0.5 - 1) / 2


def near_copies(features: Matrix, labels: Ints, rows: Ints) -> Ints:
    """For every row the first of its near copies, which are sought among `rows` of its class."""
    searched: Matrix = subset(features, rows)
    found = np.arange(len(labels))
    if not isinstance(features, np.ndarray):
        searched = searched[:]  # one pass over the file, not one for each class
    centre = sum_blocks(lambda _, block: block.sum(axis=0), searched) / len(rows)

    def search(places: Ints) -> None:
        centred = take(searched, places) - np.float32(centre)
        found[rows[places]] = rows[places][cluster_near_copies(centred)]

    spread(search, rows_by_value(labels[rows]))
    return found


def linked(*columns: pd.Series | Ints) -> Ints:
    """For each row the first that equal values lead to, column after column. NaN links nothing."""
    everyone, firsts = np.arange(len(columns[0])), []
    for column in columns:
        codes = pd.factorize(column)[0]
        _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
        firsts.append(np.where(codes < 0, everyone, first[inverse]))
    return connected(np.tile(everyone, len(columns)), np.concatenate(firsts), len(everyone))


def unit_keys(units: Ints, keys: Keys) -> Keys:
    """One random key for each row's unit, from its rows' own."""
    least = pd.Series(keys).groupby(units).transform("min").to_numpy()
    # Hashed again, or large units, which hold the least keys, would always come first.
    return np.where(np.bincount(units)[units] > 1, pd.util.hash_array(least), least)


def _units(labels: Ints, keys: Keys) -> pd.DataFrame:
    """A row for each unit, by key. One of several classes is dealt with those of its rarest."""
    rarity = np.bincount(labels + 1)[labels + 1] * (labels.max(initial=0) + 2) + labels
    return (
        pd.DataFrame({"stratum": rarity, "size": 1})
        .groupby(keys)
        .agg({"stratum": "min", "size": "sum"})
    )


def hold_out(labels: Ints, keys: Keys, share: float, leave: int) -> Mask:
    """About `share` of each class in whole units: at least one, while `leave` units remain."""
    units = _units(labels, keys)
    sizes = units.groupby("stratum")["size"]
    place = sizes.cumcount()
    wanted = (sizes.cumsum() - units["size"] / 2 <= share * sizes.transform("sum")) | (place == 0)
    return np.isin(keys, units.index[wanted & (place < sizes.transform("size") - leave)])


def fold_places(roles: Ints, labels: Ints, keys: Keys) -> Floats:
    """Spread the units of each role and class evenly over [0, 1), for cutting into folds.

    Folds are stretches of that line, so a new photo moves only the few units next to a cut.
    """
    places = np.empty(len(roles))
    for role in np.unique(roles):
        rows = roles == role
        strata = _units(labels[rows], keys[rows])["stratum"]
        grouped = strata.groupby(strata)
        # Each class starts elsewhere, so that small ones do not all miss the same folds.
        start = ((strata + 1) % (labels[rows].max(initial=0) + 2) * _GOLDEN + 0.5) % 1
        places[rows] = ((grouped.cumcount() + start) / grouped.transform("size")).loc[keys[rows]]
    return places
