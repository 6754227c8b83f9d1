"""An array that keeps its columns' names, so that `Classifier` can tell the middle layers."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


class NamedArray(np.ndarray[Any, Any]):
    """(rows, columns), with `columns` as a DataFrame has them, but indexed as an array is.

    The names last through a choice of rows or columns, arithmetic, stacking of rows and pickling.
    A result of another width has none.
    """

    _names: tuple[str | None, ...]

    def __new__(cls, values: NDArray[Any], columns: Sequence[str | None]) -> Self:
        array = np.asarray(values).view(cls)
        array._names = tuple(columns)
        return array

    def __array_finalize__(self, source: Any) -> None:
        self._names = getattr(source, "_names", ())

    @property
    def columns(self) -> tuple[str | None, ...]:
        width = self.shape[1] if self.ndim == 2 else 0
        return self._names if len(self._names) == width else (None,) * width

    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if result.shape == self.shape:
            return NamedArray(result, self.columns)
        return result[()] if return_scalar else np.asarray(result)

    def __getitem__(self, key: Any) -> Any:
        values = np.asarray(self)[key]
        rows, *rest = key if isinstance(key, tuple) and key else (key,)
        if self.ndim != 2 or np.ndim(values) != 2 or np.ndim(rows) > 1 or rows is None:
            return values
        columns = np.array(self.columns, object)[tuple(rest)]
        return NamedArray(values, columns.tolist()) if columns.shape == values.shape[1:] else values

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        if function in (np.concatenate, np.vstack) and args and result.shape[1:] == self.shape[1:]:
            alike = all(getattr(part, "columns", None) == self.columns for part in args[0])
            return NamedArray(result, self.columns) if alike else np.asarray(result)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return NamedArray, (np.asarray(self), self.columns)
