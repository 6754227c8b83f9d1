"""Matrices too large for memory, read a slice of rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import h5py
import numpy as np
from numpy.typing import NDArray

from .errors import InputError

BLOCK_ROWS = 8192
IN_MEMORY_VALUES = 200_000_000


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
    taken = np.empty((len(index), matrix.shape[1]), np.float32)
    order = np.argsort(index, kind="stable")
    ordered = index[order]
    ends = np.flatnonzero(np.diff(ordered // BLOCK_ROWS)) + 1
    for wanted, places in zip(np.split(ordered, ends), np.split(order, ends), strict=True):
        if len(wanted):
            taken[places] = matrix[int(wanted[0]) : int(wanted[-1]) + 1][wanted - wanted[0]]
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


def held_if_small(matrix: Rows) -> Rows:
    """A float32 array where that fits comfortably in memory, else the matrix unchanged."""
    if matrix.shape[0] * matrix.shape[1] > IN_MEMORY_VALUES:
        return matrix
    held = np.empty(matrix.shape, np.float32)
    for rows in slices(len(held)):
        held[rows] = matrix[rows]
    return held


def check_finite(block: NDArray[Any], start: int, what: str) -> None:
    bad = np.flatnonzero(~np.isfinite(block).all(axis=1)) + start
    if len(bad):
        shown = ", ".join(map(str, bad[:10])) + (" and more" if len(bad) > 10 else "")
        raise InputError(f"{what} hold NaN or infinity in rows {shown} (counted from 0)")
