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

from .backbones import backbone_for
from .decoding import Block, Photo, read
from .engines import Engine, choose_device, make_engine
from .options import Options, Say

_PHOTOS_A_TASK, _BYTES_A_TASK = 32, 64_000_000
# Dask warns of data in a task. Scattered data would be lost with its worker, and a task is not.
_PHOTOS_IN_TASKS = {"distributed.admin.large-graph-warning-threshold": "1GB"}
_one_task_at_a_time = threading.Lock()
_engines: dict[str, Engine] = {}  # on a worker: that of its latest job


def run_on_cluster(
    files: Iterable[Path], made: Provenance, options: Options, convert: bool, say: Say
) -> Iterator[Block]:
    """Blocks that cover the files, in order."""
    address, pending = str(options.scheduler), deque[Any]()
    job = made, options.device, options.batch_size, convert
    try:
        client = distributed.Client(address, timeout=15, set_as_default=False)
    except ValueError as error:
        raise InputError(f"--scheduler takes tcp://HOST:PORT, not {address!r}: {error}") from error
    with client, dask.config.set(_PHOTOS_IN_TASKS):
        for photos in _tasks(files):
            pending.append(client.submit(_compute, photos, *job, pure=False))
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


def _compute(
    photos: list[Photo], made: Provenance, device: str | None, batch_size: int, convert: bool
) -> list[Block]:
    job = repr((made.recipe, made.checkpoint, device, batch_size, convert))
    with _one_task_at_a_time:  # an engine already uses all of the worker's threads
        if job not in _engines:
            _engines.clear()
            backbone, precision = backbone_for(made.recipe, made.checkpoint), made.recipe.precision
            device = choose_device(device, precision, backbone)
            threads = distributed.get_worker().state.nthreads
            _engines[job] = make_engine(backbone, device, precision, batch_size, convert, threads)
        return list(_engines[job].run(photos))
