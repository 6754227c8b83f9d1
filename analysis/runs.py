"""Runs of related photos: video frames, bursts and augmented copies lie together in file order.

No limit on similarity finds them all, but their order gives them away. Take the distance between
two neighbouring files, and its rank among all pairs of their class. Between independent photos that
rank is uniform, and within a run it is low.
"""

import numpy as np

from .arrays import Floats, Ints

_SAMPLE_ROWS = 128
# Order counts as related when the mean rank is this many standard errors under a half, and under
# the second limit too: a slight likeness of neighbours is common, and flatters nothing.
_STANDARD_ERRORS, _MAX_MEAN_RANK = 3.5, 0.4
# Neighbours this close are never parted: by rank, or as a share of the usual spread of a class.
_CLOSE_RANK, _CLOSE_SHARE = 0.15, 0.5


def pair_distances(unit: Floats, rows: Ints) -> Floats:
    """Between all pairs of `rows`, or between the pairs of a random sample of them."""
    sample = unit[np.random.default_rng(0).permutation(rows)[:_SAMPLE_ROWS]]
    return _distances((sample @ sample.T)[np.triu_indices(len(sample), 1)])


def _distances(cosines: Floats) -> Floats:
    return np.sqrt(np.maximum(2 - 2 * cosines, 0))


def find_runs(unit: Floats, sequences: list[Ints], class_spread: float) -> Ints:
    """For each unit-length row, the first row of its run. A sequence lists rows in file order."""
    runs, sequences = np.arange(len(unit)), [rows for rows in sequences if len(rows) > 2]
    steps = [_distances(np.einsum("ij,ij->i", unit[r[1:]], unit[r[:-1]])) for r in sequences]
    ranks = [_ranks(one, pair_distances(unit, r)) for one, r in zip(steps, sequences, strict=True)]
    # A short sequence cannot show that it is related, so all of them together may.
    all_related = bool(ranks) and _is_related(np.concatenate(ranks))
    for rows, step, rank in zip(sequences, steps, ranks, strict=True):
        if not (_is_related(rank) or (all_related and rank.mean() < _MAX_MEAN_RANK)):
            continue
        # Half of the steps between two runs rank above a half, and hardly any others do.
        boundaries = np.argsort(-rank, kind="stable")[: 2 * np.count_nonzero(rank > 0.5)]
        close = (rank < _CLOSE_RANK) | (step < _CLOSE_SHARE * class_spread)
        starts = np.sort(np.append(0, boundaries[~close[boundaries]] + 1))
        runs[rows] = np.repeat(rows[starts], np.diff(starts, append=len(rows)))
    return runs


def _ranks(values: Floats, among: Floats) -> Floats:
    """From 0 to 1. Values that differ only by rounding share a rank."""
    among = np.sort(among)
    below, above = (np.searchsorted(among, values + slack) for slack in (-1e-4, 1e-4))
    return (below + above) / (2 * len(among))


def _is_related(ranks: Floats) -> bool:
    return bool(ranks.mean() < min(0.5 - _STANDARD_ERRORS / np.sqrt(12 * len(ranks)), _MAX_MEAN_RANK))
