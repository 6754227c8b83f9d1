"""Array types, input checks, and reading a large matrix a block of rows at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import starmap
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import DataError
from .threads import spread, stripes

Result = TypeVar("Result")

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
BLOCK_ROWS = 1024


class Matrix(Protocol):
    """An array, or anything that hands out rows on demand, such as an HDF5 data set."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Any, /) -> NDArray[Any]: ...


def take(matrix: Matrix, rows: Ints) -> NDArray[np.float32]:
    return np.asarray(matrix[rows], np.float32)


@dataclass(frozen=True)
class Rows:
    """The rows `index` of `matrix`, read only when they are needed."""

    matrix: Matrix
    index: Ints

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.index), self.matrix.shape[1]

    def __getitem__(self, rows: slice | Ints) -> Floats:
        return take(self.matrix, self.index[rows])


@dataclass(frozen=True)
class Computed:
    """A matrix whose rows `compute` makes on demand."""

    shape: tuple[int, int]
    compute: Callable[[Ints], Floats]

    def __getitem__(self, rows: slice | Ints) -> Floats:
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(self.shape[0]))
        return self.compute(rows)


def rows_by_value(values: Ints) -> list[Ints]:
    """For each distinct value, from the lowest, the rows that hold it."""
    order = np.argsort(values, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(values[order])) + 1) if len(order) else []


def as_matrix(values: Matrix | ArrayLike, what: str = "features") -> Matrix:
    lazy = hasattr(values, "shape") and not hasattr(values, "__array__")
    matrix: Any = values if lazy or hasattr(values, "read_direct") else np.asarray(values)
    if len(matrix.shape) != 2:
        raise DataError(f"{what} must have the shape (rows, columns), not {matrix.shape}")
    return matrix  # type: ignore[no-any-return]


def blocks(
    matrix: Matrix, what: str = "features", within: slice = slice(None), size: int = BLOCK_ROWS
) -> Iterator[tuple[slice, Floats]]:
    """Finite blocks of rows. Float64 stays float64; everything else becomes float32."""
    first, end, _ = within.indices(matrix.shape[0])
    for start in range(first, max(end, 1), size):
        rows = slice(start, min(start + size, end))
        block = matrix[rows]
        if block.dtype != np.float64:
            block = block.astype(np.float32, copy=False)
        if not np.isfinite(block).all():
            raise DataError(f"{what} hold NaN or infinity in rows {_bad_rows(matrix, start)}")
        yield rows, block


def each_block(
    function: Callable[[slice, Floats], Result], matrix: Matrix, what: str = "features"
) -> list[Result]:
    """`function(rows, block)` for every block, in order, and side by side where threads are on."""
    runs = stripes(matrix.shape[0], BLOCK_ROWS)
    parts = spread(lambda run: [function(*one) for one in blocks(matrix, what, run)], runs)
    return [result for part in parts for result in part]


def sum_blocks(
    function: Callable[[slice, Floats], Floats], matrix: Matrix, size: int = BLOCK_ROWS
) -> Floats:
    """The sum of `each_block`, without holding every term: in float64, unless there is only one."""
    add = partial(np.add, dtype=np.float64)

    def total(run: slice) -> Floats:
        return reduce(add, starmap(function, blocks(matrix, within=run, size=size)))

    return reduce(add, spread(total, stripes(matrix.shape[0], size)))


def _bad_rows(matrix: Matrix, start: int) -> str:
    bad: list[int] = []
    for first in range(start, matrix.shape[0], BLOCK_ROWS):
        block = matrix[first : min(first + BLOCK_ROWS, matrix.shape[0])]
        bad += (np.flatnonzero(~np.isfinite(block).all(axis=1)) + first).tolist()
    return ", ".join(map(str, bad[:10])) + (f" and {len(bad) - 10} more" if len(bad) > 10 else "")


def by_blocks(
    function: Callable[[Floats], NDArray[Any]], values: Matrix | ArrayLike, width: int | None = None
) -> NDArray[Any]:
    """Apply a row-wise function, checking first that the matrix is `width` wide."""
    matrix = as_matrix(values)
    if width is not None and matrix.shape[1] != width:
        raise DataError(f"these features are {matrix.shape[1]} wide, but {width} were fitted")
    return np.concatenate(each_block(lambda _, block: function(block), matrix))


def loaded(values: Matrix | ArrayLike) -> Floats:
    """A checked copy."""
    matrix = as_matrix(values)
    copy = np.empty(matrix.shape, np.float64 if matrix[:1].dtype == np.float64 else np.float32)
    each_block(copy.__setitem__, matrix)
    return copy


def as_labels(labels: ArrayLike, rows: int, classes: int | None = None) -> Ints:
    """Class numbers from 0, one for each of `rows` rows."""
    array = np.asarray(labels)
    if array.shape != (rows,):
        raise DataError(f"{rows} rows need {rows} labels, not the shape {array.shape}")
    if not rows:
        raise DataError("there are no rows")
    if array.dtype.kind not in "iu":
        raise DataError(f"labels must be class numbers from 0, not {array.dtype}")
    if array.min() < 0 or (classes is not None and array.max() >= classes):
        raise DataError(
            f"labels run from {array.min()} to {array.max()}, but classes are numbered from 0"
            + (f" to {classes - 1}" if classes else "")
        )
    return array.astype(np.intp, copy=False)


def evenly_spaced(array: NDArray[Any], most: int) -> NDArray[Any]:
    """At most `most` of its rows, at equal steps from the first."""
    return array[:: math.ceil(len(array) / most)]


def unit_rows(block: Floats) -> Floats:
    norms = np.sqrt(np.einsum("ij,ij->i", block, block))
    return block / np.where(norms > 0, norms, 1)[:, None]


def softmax(logits: Floats, temperature: float = 1.0) -> Floats:
    """Row-wise softmax(logits / temperature)."""
    values: Floats = logits - logits.max(axis=1, keepdims=True)
    values /= temperature
    exp_in_place(values)
    values /= values.sum(axis=1, keepdims=True)
    return values


def exp_in_place(shifted: Floats) -> Floats:
    """exp of values at most 0, floored at e^-60: subnormal floats slow every later product."""
    np.maximum(shifted, -60, out=shifted)
    return np.exp(shifted, out=shifted)


def logsumexp(logits: Floats) -> Floats:
    top = logits.max(axis=1)
    return top + np.log(exp_in_place(logits - top[:, None]).sum(axis=1))  # type: ignore[no-any-return]
