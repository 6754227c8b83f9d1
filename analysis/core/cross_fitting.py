"""Cross-fitting: how the same rows can both fit a thing and measure it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from .arrays import Ints
from .threads import spread

Fit = TypeVar("Fit", covariant=True)
NO_FOLD = -1


@dataclass(frozen=True)
class CrossFit(Generic[Fit]):
    """`fits[k]` did not see fold k, and the last fit saw every fold.

    `fits[fold_of[row]]` is the fit that answers `row` when it is held out.
    """

    fits: list[Fit]
    fold_of: Ints

    @property
    def final_fit(self) -> Fit:
        return self.fits[NO_FOLD]

    def without(self, fold: int) -> Fit:
        return self.fits[min(fold, len(self.fits) - 1)]

    def by_fold(self, rows: Ints) -> Iterator[tuple[Fit, Ints]]:
        """Each fit, with the positions in `rows` of the rows that it answers."""
        for fold in _present(folds := self.fold_of[rows]):
            yield self.fits[fold], np.flatnonzero(folds == fold)

    def only_final(self) -> "CrossFit[Fit]":
        return single_fit(self.final_fit, len(self.fold_of))


def _present(folds: Ints) -> list[int]:
    return [int(fold) + NO_FOLD for fold in np.flatnonzero(np.bincount(folds - NO_FOLD))]


def single_fit(fit: Fit, rows: int) -> CrossFit[Fit]:  # type: ignore[misc]
    """One fit that answers every row."""
    return CrossFit([fit], np.full(rows, NO_FOLD, np.int16))


def cross_fit(fit: Callable[[Ints, int], Fit], rows: Ints, folds: Ints) -> CrossFit[Fit]:
    """Call `fit(rows, NO_FOLD)`, and `fit(the other folds' rows, k)` for each fold k among them.

    folds: a number for every row of the data. The final fit answers the rows of NO_FOLD, which are
    in every fit, and those outside `rows`. A lone fold cannot be held out, and counts as none.
    """
    present, fold_of = _present(folds[rows]), np.full(len(folds), NO_FOLD, np.int16)
    if len(present) < 2:
        return CrossFit([fit(rows, NO_FOLD)], fold_of)
    fold_of[rows], order = folds[rows], sorted({NO_FOLD, *present})
    made = spread(lambda k: fit(rows if k == NO_FOLD else rows[folds[rows] != k], k), order)
    by_fold = dict(zip(order, made, strict=True))
    return CrossFit([by_fold.get(k, made[0]) for k in (*range(order[-1] + 1), NO_FOLD)], fold_of)


def combine(make: Callable[..., Fit], *parts: CrossFit[Any]) -> CrossFit[Fit]:
    """For each row, `make` of the fits of `parts` that answer it."""
    sizes = [len(part.fits) for part in parts]
    codes = np.ravel_multi_index([part.fold_of for part in parts], sizes, mode="wrap")
    used = sorted({*_present(codes), math.prod(sizes) - 1})  # the last is all the final fits
    picks = zip(*np.unravel_index(used, sizes), strict=True)
    fits = [make(*(part.fits[k] for part, k in zip(parts, pick, strict=True))) for pick in picks]
    return CrossFit(fits, np.where(codes == used[-1], NO_FOLD, np.searchsorted(used, codes)))
