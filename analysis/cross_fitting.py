"""The one way in which rows both fit a thing and are judged by it."""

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
    """`fits[k]` did not see fold k, and the last saw every row. `judge` picks one for each row."""

    fits: list[Fit]
    judge: Ints

    @property
    def whole(self) -> Fit:
        return self.fits[NO_FOLD]

    def without(self, fold: int) -> Fit:
        return self.fits[min(fold, len(self.fits) - 1)]

    def judging(self, rows: Ints) -> Iterator[tuple[Fit, Ints]]:
        """Each fit, with the places in `rows` of those that it may judge."""
        for fold in _present(judges := self.judge[rows]):
            yield self.fits[fold], np.flatnonzero(judges == fold)


def _present(folds: Ints) -> list[int]:
    return [int(fold) + NO_FOLD for fold in np.flatnonzero(np.bincount(folds - NO_FOLD))]


def fixed(fit: Fit, rows: int) -> CrossFit[Fit]:  # type: ignore[misc]
    """One fit that judges every row."""
    return CrossFit([fit], np.full(rows, NO_FOLD, np.int16))


def cross_fit(fit: Callable[[Ints, int], Fit], rows: Ints, folds: Ints) -> CrossFit[Fit]:
    """Call `fit(rows, NO_FOLD)`, and `fit(the other folds' rows, k)` for each fold k among them.

    folds: a number for every row of the study; a row of NO_FOLD is in every fit. That row is judged
    by the whole fit, as are rows outside `rows` and a lone fold, which leaves nothing to fit on.
    """
    present, judge = _present(folds[rows]), np.full(len(folds), NO_FOLD, np.int16)
    if len(present) < 2:
        return CrossFit([fit(rows, NO_FOLD)], judge)
    judge[rows], order = folds[rows], sorted({NO_FOLD, *present})
    made = spread(lambda k: fit(rows if k == NO_FOLD else rows[folds[rows] != k], k), order)
    by_fold = dict(zip(order, made, strict=True))
    return CrossFit([by_fold.get(k, made[0]) for k in (*range(order[-1] + 1), NO_FOLD)], judge)


def jointly(make: Callable[..., Fit], *parts: CrossFit[Any]) -> CrossFit[Fit]:
    """For each row, `make` of the fits that judge it."""
    sizes = [len(part.fits) for part in parts]
    codes = np.ravel_multi_index([part.judge for part in parts], sizes, mode="wrap")
    used = sorted({*_present(codes), math.prod(sizes) - 1})  # the last stands for every whole fit
    picks = zip(*np.unravel_index(used, sizes), strict=True)
    fits = [make(*(part.fits[k] for part, k in zip(parts, pick, strict=True))) for pick in picks]
    return CrossFit(fits, np.where(codes == used[-1], NO_FOLD, np.searchsorted(used, codes)))
