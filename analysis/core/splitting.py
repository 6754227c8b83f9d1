"""Samples, splits and folds: stratified, seeded, and never dividing a group."""

import numpy as np
from numpy.typing import NDArray

from .arrays import Floats, Ints, Mask, Matrix, by_blocks

Keys = NDArray[np.uint64]


def scrambled(keys: Keys, seed: int = 0) -> Keys:
    """Fresh random numbers that depend only on `keys` and `seed` (SplitMix64)."""
    z = keys + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(z ^ z >> np.uint64(31))


def row_keys(features: Matrix) -> Keys:
    """A hash of each row, so that its fold does not depend on where it stands."""
    factors = scrambled(np.arange(features.shape[1], dtype=np.uint64)) | np.uint64(1)
    return by_blocks(lambda x: np.asarray(x, np.float32, "C").view(np.uint32) @ factors, features)


def rank_within(strata: Ints, keys: Keys | Floats) -> Ints:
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


class _Groups:
    """One entry for each group. A group of several classes is in the stratum of its rarest."""

    def __init__(self, labels: Ints, groups: Ints, keys: Keys) -> None:
        _, self.of_row, self.sizes = np.unique(groups, return_inverse=True, return_counts=True)
        rarity = np.bincount(labels + 1)[labels + 1] * (labels.max(initial=0) + 2) + labels
        self.strata = np.unique(_least(rarity, self.of_row), return_inverse=True)[1]
        least = _least(keys, self.of_row)
        # Scrambled again, or large groups, which hold the least keys, would always come first.
        self.keys = np.where(self.sizes > 1, scrambled(least), least)
        self.ranks = rank_within(self.strata, self.keys)
        self.in_stratum = np.bincount(self.strata)[self.strata]
        self.stratum_luck = scrambled(_least(self.keys, self.strata))[self.strata] / 2.0**64


def _least(values: Ints, numbers: Ints) -> NDArray[np.uint64]:
    least = np.full(numbers.max(initial=-1) + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(least, numbers, values.astype(np.uint64))
    return least


def can_cross_validate(labels: Ints, groups: Ints) -> bool:
    """Whether some class has two groups, so that one can be held out and the other teach it."""
    firsts = np.unique(groups, return_index=True)[1]
    return bool(np.bincount(labels[firsts], minlength=1).max() > 1)


def fold_positions(labels: Ints, groups: Ints, keys: Keys) -> Floats:
    """Spread the groups of each class evenly from 0 to 1, a range that is then cut into folds.

    A new row therefore moves only the few groups next to a cut. Each class starts at its own
    offset, so that small classes do not all miss the same folds.
    """
    each = _Groups(labels, groups, keys)
    offsets = np.minimum(each.stratum_luck, 0.999)
    return ((each.ranks + offsets) / each.in_stratum)[each.of_row]


def hold_out(labels: Ints, groups: Ints, keys: Keys, share: float, leave: int) -> Mask:
    """About `share` of each class, in whole groups: at least one, if `leave` groups remain."""
    each = _Groups(labels, groups, keys)
    order, totals = np.lexsort((each.keys, each.strata)), np.bincount(each.strata, each.sizes)
    so_far = np.empty(len(order))
    so_far[order] = each.sizes[order].cumsum() - (totals.cumsum() - totals)[each.strata[order]]
    wanted = (so_far - each.sizes / 2 <= share * totals[each.strata]) | (each.ranks == 0)
    return (wanted & (each.ranks < each.in_stratum - leave))[each.of_row]  # type: ignore[no-any-return]
