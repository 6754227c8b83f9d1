"""Matrices too large for memory, read a slice of rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import h5py
import numpy as np
from numpy.typing import NDArray

from .errors import InputError

BLOCK_ROWS = 8192
Index = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Lazy:
    """A matrix whose rows are made on demand. `read` takes a slice, or an array of row numbers."""

    shape: tuple[int, ...]
    read: Callable[[Any], NDArray[Any]]

    def __getitem__(self, rows: slice | Index) -> NDArray[Any]:
        return self.read(rows)


Rows: TypeAlias = NDArray[Any] | h5py.Dataset | Lazy


def slices(count: int) -> Iterator[slice]:
    return (slice(start, min(start + BLOCK_ROWS, count)) for start in range(0, count, BLOCK_ROWS))


def take(matrix: Rows, index: slice | Index) -> NDArray[np.float32]:
    """The given rows as float32, in the given order."""
    if isinstance(index, slice) or not isinstance(matrix, h5py.Dataset):
        return np.asarray(matrix[index], np.float32)
    if (index[1:] < index[:-1]).any():
        rising, places = np.unique(index, return_inverse=True)
        return take(matrix, rising)[places]
    # HDF5 reads a span of rows much faster than it reads scattered ones.
    taken, start = np.empty((len(index), matrix.shape[1]), np.float32), 0
    for wanted in np.split(index, np.flatnonzero(np.diff(index // BLOCK_ROWS)) + 1):
        if len(wanted):
            span = matrix[int(wanted[0]) : int(wanted[-1]) + 1]
            taken[start : start + len(wanted)] = span[wanted - wanted[0]]
            start += len(wanted)
    return taken


def subset(matrix: Rows, index: Index) -> Lazy:
    return Lazy((len(index), matrix.shape[1]), lambda rows: take(matrix, index[rows]))


def columns(matrix: Rows, start: int, stop: int) -> Lazy:
    return Lazy((matrix.shape[0], stop - start), lambda rows: take(matrix, rows)[:, start:stop])


def stacked(matrices: Sequence[Rows], index: Index) -> Lazy:
    """The rows `index` of the matrices laid end to end."""
    starts = np.cumsum([0] + [matrix.shape[0] for matrix in matrices])
    width = matrices[0].shape[1]

    def read(rows: slice | Index) -> NDArray[np.float32]:
        wanted = index[rows]
        owner = np.searchsorted(starts, wanted, side="right") - 1
        block = np.empty((len(wanted), width), np.float32)
        for which in np.unique(owner):
            block[owner == which] = take(matrices[which], wanted[owner == which] - starts[which])
        return block

    return Lazy((len(index), width), read)


def check_finite(block: NDArray[Any], start: int, what: str) -> None:
    bad = np.flatnonzero(~np.isfinite(block).all(axis=1)) + start
    if len(bad):
        shown = ", ".join(map(str, bad[:10])) + (" and more" if len(bad) > 10 else "")
        raise InputError(f"{what} hold NaN or infinity in rows {shown} (counted from 0)")
