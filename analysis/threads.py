"""Folds and blocks of rows side by side, for a caller that has limited BLAS to one thread.

BLAS's own threads spin while they wait, which is ruinous on busy cores, and they leave all the
work between two products to one core.
"""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar, TypeVarTuple

Item = TypeVar("Item")
Result = TypeVar("Result")
Inputs = TypeVarTuple("Inputs")
_caller = threading.local()


class Run(Protocol):
    """How a slow step of a fit is called: directly, or on threads, or from a store of results."""

    def __call__(self, step: Callable[[*Inputs], Result], *inputs: *Inputs) -> Result: ...


def directly(step: Callable[[*Inputs], Result], *inputs: *Inputs) -> Result:
    return step(*inputs)


@contextlib.contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Give `spread` a pool, unless it has one already or `count` is 1."""
    if count == 1 or getattr(_caller, "pool", None):
        yield
        return

    def join_pool() -> None:
        _caller.pool = pool

    pool = ThreadPoolExecutor(count, initializer=join_pool)
    join_pool()
    try:
        yield
    finally:
        _caller.pool = None
        pool.shutdown(cancel_futures=True)


def spread(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map`, on threads within `using_threads`.

    The caller works on the items that no thread has started, so nested calls cannot deadlock.
    """
    pool, listed = getattr(_caller, "pool", None), list(items)
    if pool is None or len(listed) < 2:
        return list(map(function, listed))
    futures = [pool.submit(function, item) for item in listed]
    own = {n: function(listed[n]) for n, future in enumerate(futures) if future.cancel()}
    return [own[n] if n in own else future.result() for n, future in enumerate(futures)]


def stripes(rows: int, least: int, most: int = 8) -> list[slice]:
    """Equal runs of at least `least` rows. They ignore the cores, so that sums do too."""
    count = 2 ** (min(max(rows // least, 1), most).bit_length() - 1)
    return [slice(rows * n // count, rows * (n + 1) // count) for n in range(count)]
