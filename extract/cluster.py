"""Run the backbone on a Dask cluster. Photos travel as bytes, so workers need no shared disk."""

import contextlib
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import dask.config
import distributed

from lastlayer.cache import Provenance
from lastlayer.cache.errors import InputError

from .decoding import Block, Photo, read
from .engines import engine_for
from .options import Options, Say

_PHOTOS_A_TASK, _BYTES_A_TASK = 32, 64_000_000
# Dask warns of data in a task. Scattered data would be lost with its worker, and a task is not.
_PHOTOS_IN_TASKS = {"distributed.admin.large-graph-warning-threshold": "1GB"}
_one_task_at_a_time = threading.Lock()


def run_on_cluster(
    files: Iterable[Path], made: Provenance, options: Options, say: Say
) -> Iterator[Block]:
    """Blocks that cover the files, in order."""
    address, pending = str(options.scheduler), deque[Any]()
    how = Options(precision=options.precision, device=options.device, batch_size=options.batch_size)
    try:
        client = distributed.Client(address, timeout=15, set_as_default=False)
    except ValueError as error:
        raise InputError(f"--scheduler takes tcp://HOST:PORT, not {address!r}: {error}") from error
    with client, dask.config.set(_PHOTOS_IN_TASKS):
        for photos in _tasks(files):
            pending.append(client.submit(_compute, photos, made, how, pure=False))
            while len(pending) > 2 * max(len(client.nthreads()), 1):
                yield from _result(client, pending.popleft(), address, say)
        while pending:
            yield from _result(client, pending.popleft(), address, say)


def _result(client: Any, task: Any, address: str, say: Say) -> list[Block]:
    """Waits however long it takes: a job queue or an adaptive cluster starts workers late."""
    told = False
    while not task.done():
        if not told and not client.nthreads():
            told = True
            say(
                f"the scheduler has no workers; waiting for one (dask worker {address}). "
                "Ctrl-C stops, and the same command resumes"
            )
        with contextlib.suppress(TimeoutError, distributed.CancelledError):
            task.exception(timeout=1)
    try:
        return list(task.result())
    except InputError:
        raise
    except (Exception, distributed.CancelledError) as error:  # anything a remote process raises
        raise OSError(
            f"the cluster at {address} failed: {' '.join(str(error).split())[:300]} Its "
            'scheduler and workers all need this lastlayer: pip install ".[extract,cluster]"'
        ) from error


def _tasks(files: Iterable[Path]) -> Iterator[list[Photo]]:
    task: list[Photo] = []
    for file in files:
        task.append(read(file))
        size = sum(len(one) for one in task if isinstance(one, bytes))
        if len(task) == _PHOTOS_A_TASK or size > _BYTES_A_TASK:
            yield task
            task = []
    if task:
        yield task


def _compute(photos: list[Photo], made: Provenance, options: Options) -> list[Block]:
    with _one_task_at_a_time:  # an engine already uses all of the worker's threads
        threads = distributed.get_worker().state.nthreads
        return list(engine_for(made, options, print, threads).run(photos))
