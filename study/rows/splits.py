"""Splits and folds: stratified, seeded, independent of row order, and whole by photo and group."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lastlayer.analysis.arrays import Ints, Mask
from lastlayer.cache.sampling import random_keys

Keys = NDArray[np.uint64]
_MIXED = -1


def unit_keys(digests: pd.Series, groups: pd.Series | None, seed: int) -> Keys:
    """One random key for each set of rows that are linked by identical content or by a group."""
    drawn = pd.Series(random_keys(digests, seed))
    if groups is None:
        return drawn.to_numpy()
    photo, group = pd.factorize(digests)[0], pd.factorize(groups)[0]
    grouped = (groups != "").to_numpy()
    while True:  # the least key spreads along the links until nothing changes
        spread = drawn.where(~grouped, drawn.groupby(group).transform("min"))
        spread = spread.groupby(photo).transform("min")
        if spread.equals(drawn):
            # Hashed again, or large units, which hold the least keys, would always come first.
            return pd.util.hash_array(drawn.to_numpy())
        drawn = spread


def hold_out(labels: Ints, units: Keys, share: float, leave: int) -> Mask:
    """About `share` of each class in whole units: at least one, while `leave` units remain."""
    table = pd.DataFrame({"label": labels, "unit": units}).groupby("unit")["label"]
    summary = table.agg(["min", "max", "size"])
    stratum = summary["min"].where(summary["min"] == summary["max"], _MIXED)
    sizes = summary["size"].groupby(stratum)
    place = sizes.cumcount()
    wanted = (sizes.cumsum() - summary["size"] / 2 <= share * sizes.transform("sum")) | (place == 0)
    chosen = wanted & (place < sizes.transform("size") - leave)
    return np.isin(units, summary.index[chosen])


def fold_order(roles: Ints, labels: Ints, units: Keys) -> Ints:
    """A running number for the units of each role, class by class: modulo k it deals k folds."""
    order = np.lexsort((units, labels, roles))
    ordered = pd.DataFrame({"role": roles[order], "unit": units[order]})
    dealt = np.empty(len(order), np.intp)
    dealt[order] = ordered.groupby(["role", "unit"], sort=False).ngroup()
    return dealt
