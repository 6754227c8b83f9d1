"""A study takes BLAS's threads for its own, for the reasons in analysis/core/threads.py."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

from threadpoolctl import ThreadpoolController

from lastlayer.analysis.core.threads import using_threads

Result = TypeVar("Result")
Inputs = TypeVarTuple("Inputs")
_MAX_THREADS = 8


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def threaded(step: Callable[[*Inputs], Result], *inputs: *Inputs) -> Result:
    count = max((library["num_threads"] for library in _blas().info()), default=1)
    with using_threads(min(count, _MAX_THREADS)), _blas().limit(limits=1):
        return step(*inputs)
