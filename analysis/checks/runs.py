"""Runs of related photos: video frames, bursts and augmented copies lie together in file order.

No limit on similarity finds them all, but their order gives them away. Take the distance from each
file to the next, and its rank among the distances of other pairs of the class. Between independent
photos that rank is uniform, and within a run it is low.
"""

import numpy as np

from ..core.arrays import Floats, Ints, rows_by_value

# Whether order matters is judged against files at most this far apart, since a class may be sorted
# by kind, such as dogs by breed, and a kind is not a run.
_WINDOW = 20
_SAMPLE_ROWS = 128
# Order matters when the mean rank is this many standard errors under a half, and under the second
# limit too: a slight likeness of neighbours is common, and flatters little.
_STANDARD_ERRORS, _MAX_MEAN_RANK = 3.5, 0.38
_CLOSE_RANK = 0.15  # neighbours under this rank are never parted, or a jolt would cut a video


def pair_distances(unit: Floats) -> Floats:
    """Between all pairs of the unit-length rows, or of a random sample of them."""
    sample = unit[np.random.default_rng(0).permutation(len(unit))[:_SAMPLE_ROWS]]
    return _distances((sample @ sample.T)[np.triu_indices(len(sample), 1)])


def _distances(cosines: Floats) -> Floats:
    return np.sqrt(np.maximum(2 - 2 * cosines, 0))


def find_runs(unit: Floats, labels: Ints, sources: Ints) -> Ints:
    """For each unit-length row, the first row of its run. The rows are in file order.

    A run stays within its source, and within its class unless it is seen to go on across classes,
    as where one scene holds several. Cut by class, a held-out run's scene would then be learnt
    under the other classes alone, and be answered worse than a new one.
    """
    runs = _runs_within(unit, rows_by_value(labels * (sources.max() + 1) + sources))
    for rows in rows_by_value(sources):
        changes_class = np.diff(labels[rows]) != 0
        if (runs[rows] != rows).any() and changes_class.any():
            ranks = _ranks_among_all(unit[rows])
            if _order_matters(ranks[changes_class]):
                runs[rows] = rows[_first_of_run(ranks)]
    return runs


def _runs_within(unit: Floats, sequences: list[Ints]) -> Ints:
    runs, sequences = np.arange(len(unit)), [rows for rows in sequences if len(rows) > 2]
    ranks = [_ranks_among_nearby(unit[rows]) for rows in sequences]
    # A short sequence cannot show that its order matters, so all of them together may.
    all_related = bool(ranks) and _order_matters(np.concatenate(ranks))
    for rows, own in zip(sequences, ranks, strict=True):
        if _order_matters(own) or (all_related and own.mean() < _MAX_MEAN_RANK):
            runs[rows] = rows[_first_of_run(_ranks_among_all(unit[rows]))]
    return runs


def _steps(unit: Floats) -> Floats:
    return _distances(np.einsum("ij,ij->i", unit[1:], unit[:-1]))


def _ranks(values: Floats, among: Floats) -> Floats:
    """From 0 to 1. Values that differ only by rounding share a rank."""
    among = np.sort(among)
    below, above = (np.searchsorted(among, values + slack) for slack in (-1e-4, 1e-4))
    return (below + above) / (2 * len(among))


def _ranks_among_all(unit: Floats) -> Floats:
    return _ranks(_steps(unit), pair_distances(unit))


def _ranks_among_nearby(unit: Floats) -> Floats:
    nearby = []
    for start in range(0, len(unit), _SAMPLE_ROWS):
        block = unit[start : start + _SAMPLE_ROWS + _WINDOW]
        cosines = block[:_SAMPLE_ROWS] @ block.T
        lags = np.arange(len(block)) - np.arange(len(cosines))[:, None]
        nearby.append(_distances(cosines[(lags > 0) & (lags <= _WINDOW)]))
    return _ranks(_steps(unit), np.concatenate(nearby))


def _order_matters(ranks: Floats) -> bool:
    by_chance = 0.5 - _STANDARD_ERRORS / np.sqrt(12 * len(ranks))
    return bool(ranks.mean() < min(by_chance, _MAX_MEAN_RANK))


def _first_of_run(ranks: Floats) -> Ints:
    """For each row, from the `ranks` of the steps between them. The longest are boundaries.

    A step across a boundary is a random pair, so it exceeds the median pair half of the time, and
    a step within a run hardly ever. So boundaries = 2 x (steps longer than the median pair).
    """
    boundaries = np.argsort(-ranks, kind="stable")[: 2 * np.count_nonzero(ranks > 0.5)]
    boundaries = boundaries[ranks[boundaries] >= _CLOSE_RANK]
    starts = np.sort(np.append(0, boundaries + 1))
    return np.repeat(starts, np.diff(starts, append=len(ranks) + 1))
