"""Find rows that are not independent: near copies, and runs of like photos in file order."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Floats, Ints, Matrix, each_block, loaded, rows_by_value
from ..core.covariance import class_means
from ..core.threads import spread
from .near_copies import cluster_near_copies, connected
from .runs import find_runs, pair_distances

# A large part of a class that lies close together is likelier a kind within the class. To count as
# one burst, its spread must be under this share of the usual spread of a class.
_MAX_BURST_SPREAD = 0.25


@dataclass(frozen=True)
class Related:
    """For each row, the first row of its cluster of near copies, and the first row of its run."""

    copies: Ints
    runs: Ints


def find_related(features: Matrix, labels: Ints, sources: Ints) -> Related:
    """features: (rows, width), in file order. labels: (rows,) numbers from 0, all of them used.

    sources: (rows,) numbers. No run goes from one into another.
    """
    unit = loaded(features)
    centre = unit.mean(axis=0, dtype=np.float64).astype(unit.dtype)
    unit -= centre
    lengths = np.sqrt(np.einsum("ij,ij->i", unit, unit))
    unit /= np.where(lengths > 0, lengths, 1)[:, None]
    members, nearest = rows_by_value(labels), _nearest_class(unit, labels)
    spreads = [
        np.quantile(pair_distances(unit[rows]), 0.75) * lengths[rows].mean()
        for rows in members
        if len(rows) > 1
    ]
    # The usual spread of a class, as each row's own scaling to unit length shows it. Otherwise a
    # class that lies far from the rest would look like a burst.
    usual_spread = np.median(spreads or [0]) / np.maximum(lengths, 1e-30)

    def search(label: int) -> Ints:
        """A copy under another label lies nearest to the same class as its original."""
        rows = np.append(members[label], np.flatnonzero((nearest == label) & (labels != label)))
        limit = _MAX_BURST_SPREAD * float(np.median(usual_spread[members[label]]))
        return np.stack([rows, rows[cluster_near_copies(unit[rows], limit, len(members[label]))]])

    first, second = np.concatenate(spread(search, range(len(members))), axis=1)
    return Related(connected(first, second, len(unit)), find_runs(unit, labels, sources))


def _nearest_class(unit: Floats, labels: Ints) -> Ints:
    """By the cosine to each class's mean, with the row itself left out of its own class's."""
    sums = class_means(unit, labels, normalize=False) * np.bincount(labels)[:, None]

    def nearest(rows: slice, block: Floats) -> Ints:
        return cosines_to_classes(block, sums, labels[rows]).argmax(axis=1)  # type: ignore[no-any-return]

    return np.concatenate(each_block(nearest, unit))


def cosines_to_classes(unit: Floats, sums: Floats, own: Ints) -> Floats:
    """(rows, classes) cosines between unit-length rows and each class's sum of such rows.

    own: for each row, the class whose sum holds it and is taken without it, or -1 for none.
    """
    sums = sums.astype(unit.dtype)
    products, squares = unit @ sums.T, np.square(sums).sum(axis=1)
    cosines = products / np.sqrt(squares + 1e-9)
    rows = np.flatnonzero(own >= 0)
    product = products[rows, own[rows]]
    square_without = np.maximum(squares[own[rows]] - 2 * product + 1, 1e-3)
    cosines[rows, own[rows]] = (product - 1) / np.sqrt(square_without)
    return cosines  # type: ignore[no-any-return]


def linked(*columns: NDArray[Any]) -> Ints:
    """For each row, the first row that it shares a value with, directly or through other rows."""
    firsts = []
    for column in columns:
        _, first, inverse = np.unique(column, return_index=True, return_inverse=True)
        firsts.append(first[inverse])
    rows = np.arange(len(columns[0]))
    return connected(np.tile(rows, len(columns)), np.concatenate(firsts), len(rows))
