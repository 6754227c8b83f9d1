"""Matrices too large for memory, read a slice of rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import h5py
import numpy as np
from numpy.typing import NDArray

from .errors import InputError

BLOCK_ROWS = 8192


@dataclass(frozen=True)
class Lazy:
    """`gather` gets scattered rows without computing those in between, where that is possible."""

    shape: tuple[int, ...]
    read: Callable[[slice], NDArray[Any]]
    gather: Callable[[NDArray[np.integer[Any]]], NDArray[Any]] | None = None

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        return self.read(rows)


Rows: TypeAlias = NDArray[Any] | h5py.Dataset | Lazy


def slices(count: int) -> Iterator[slice]:
    return (slice(start, min(start + BLOCK_ROWS, count)) for start in range(0, count, BLOCK_ROWS))


def take(matrix: Rows, index: NDArray[np.integer[Any]]) -> NDArray[np.float32]:
    """The given rows as float32, in the given order."""
    if isinstance(matrix, np.ndarray):
        return np.asarray(matrix[index], np.float32)
    if isinstance(matrix, Lazy) and matrix.gather:
        return np.asarray(matrix.gather(index), np.float32)
    if (index[1:] < index[:-1]).any():
        rising, places = np.unique(index, return_inverse=True)
        return take(matrix, rising)[places]
    taken, start = np.empty((len(index), matrix.shape[1]), np.float32), 0
    for wanted in np.split(index, np.flatnonzero(np.diff(index // BLOCK_ROWS)) + 1):
        if len(wanted):
            span = matrix[int(wanted[0]) : int(wanted[-1]) + 1]
            taken[start : start + len(wanted)] = span[wanted - wanted[0]]
            start += len(wanted)
    return taken


def subset(matrix: Rows, index: NDArray[np.integer[Any]]) -> Lazy:
    def read(rows: slice | NDArray[np.integer[Any]]) -> NDArray[np.float32]:
        return take(matrix, index[rows])

    return Lazy((len(index), matrix.shape[1]), read, read)


def stacked(matrices: Sequence[Rows], index: NDArray[np.integer[Any]]) -> Lazy:
    """The rows `index` of the matrices laid end to end."""
    starts = np.cumsum([0] + [matrix.shape[0] for matrix in matrices])
    width = matrices[0].shape[1]

    def read(rows: slice) -> NDArray[np.float32]:
        wanted = index[rows]
        owner = np.searchsorted(starts, wanted, side="right") - 1
        block = np.empty((len(wanted), width), np.float32)
        for which in np.unique(owner):
            block[owner == which] = take(matrices[which], wanted[owner == which] - starts[which])
        return block

    return Lazy((len(index), width), read)


def mapped(matrix: Rows, function: Callable[[NDArray[Any]], NDArray[Any]], width: int) -> Lazy:
    return Lazy(
        (matrix.shape[0], width),
        lambda rows: function(matrix[rows]),
        lambda index: function(take(matrix, index)),
    )


def check_finite(block: NDArray[Any], start: int, what: str) -> None:
    bad = np.flatnonzero(~np.isfinite(block).all(axis=1)) + start
    if len(bad):
        shown = ", ".join(map(str, bad[:10])) + (" and more" if len(bad) > 10 else "")
        raise InputError(f"{what} hold NaN or infinity in rows {shown} (counted from 0)")
