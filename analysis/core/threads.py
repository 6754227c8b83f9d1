"""Folds and blocks of rows side by side, for a caller that has limited BLAS to one thread.

BLAS's own threads spin while they wait, which is ruinous on busy cores, and they leave all the
work between two products to one core.
"""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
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
        _caller.pool, _caller.is_worker = pool, True

    pool = ThreadPoolExecutor(count, initializer=join_pool)
    _caller.pool, _caller.is_worker = pool, False
    try:
        yield
    finally:
        _caller.pool = None
        pool.shutdown(cancel_futures=True)


def spread(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map`, on threads within `using_threads`.

    A worker that spreads takes the items that no other has started, so nesting cannot deadlock.
    """
    pool, listed = getattr(_caller, "pool", None), list(items)
    if pool is None or len(listed) < 2:
        return list(map(function, listed))
    if not _caller.is_worker:
        return list(pool.map(function, listed))
    # A cancelled task stays in the pool's queue, so it must not keep its arrays alive.
    tasks = {n: partial(function, item) for n, item in enumerate(listed)}
    futures = [pool.submit(_take_and_run, tasks, n) for n in range(len(listed))]
    own = {n: _take_and_run(tasks, n) for n, future in enumerate(futures) if future.cancel()}
    return [own[n] if n in own else future.result() for n, future in enumerate(futures)]


def _take_and_run(tasks: dict[int, partial[Result]], number: int) -> Result:
    return tasks.pop(number)()


def stripes(rows: int, least: int, most: int = 8) -> list[slice]:
    """Equal runs of at least `least` rows. They ignore the cores, so that sums do too."""
    count = 2 ** (min(max(rows // least, 1), most).bit_length() - 1)
    return [slice(rows * n // count, rows * (n + 1) // count) for n in range(count)]
