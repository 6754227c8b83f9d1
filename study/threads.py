"""The study's own threads take the place of BLAS's, which analysis/threads.py explains."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, TypeVar, TypeVarTuple

from threadpoolctl import ThreadpoolController

from lastlayer.analysis.threads import using_threads

Result = TypeVar("Result")
Inputs = TypeVarTuple("Inputs")
_MAX_THREADS = 8
_lane = threading.local()  # its `count` is what BLAS had before a second lane took that away


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _count() -> int:
    of_blas = max((library["num_threads"] for library in _blas().info()), default=1)
    return getattr(_lane, "count", None) or min(of_blas, _MAX_THREADS)


def threaded(stage: Callable[[*Inputs], Result], *inputs: *Inputs) -> Result:
    """With as many threads of our own as BLAS would have used."""
    with using_threads(_count()), _blas().limit(limits=1):
        return stage(*inputs)


def alone(stage: Callable[[*Inputs], Result], *inputs: *Inputs) -> Result:
    """On one thread, for work so small that threads would only queue for the interpreter."""
    with _blas().limit(limits=1):
        return stage(*inputs)


@contextlib.contextmanager
def second_lane() -> Iterator[Executor]:
    """Runs work in order beside the caller's, so that each fills the other's serial stretches."""
    _lane.count = count = _count()
    lane = ThreadPoolExecutor(1, initializer=lambda: setattr(_lane, "count", count))
    with _blas().limit(limits=1):  # throughout, or a stage that ends would lift the other's limit
        try:
            yield lane
        finally:
            del _lane.count
            lane.shutdown(cancel_futures=True)
