"""Run the backbone on a Dask cluster. Photos travel as bytes, so workers need no shared disk."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.config
import distributed

from lastlayer.cache import Recipe
from lastlayer.cache.errors import InputError

from .backbones import backbone_for
from .decoding import Block, Photo, read
from .engines import Engine, choose_device, make_engine

_PHOTOS_A_TASK, _BYTES_A_TASK = 32, 64_000_000
# Dask warns of data in a task. Scattered data would be lost with its worker, and a task is not.
_PHOTOS_IN_TASKS = {"distributed.admin.large-graph-warning-threshold": "1GB"}
_one_task_at_a_time = threading.Lock()
_engines: dict[str, Engine] = {}  # on a worker: that of its latest job


@dataclass(frozen=True)
class Job:
    """What a worker needs to make its engine."""

    recipe: Recipe
    checkpoint: Path | None
    device: str | None
    batch_size: int
    convert: bool


@dataclass(frozen=True)
class ClusterEngine:
    address: str
    job: Job
    say: Callable[[str], None]

    def run(self, photos: Iterable[Photo]) -> Iterator[Block]:
        pending: deque[Any] = deque()
        with self._client() as client, dask.config.set(_PHOTOS_IN_TASKS):
            for task in _tasks(photos):
                pending.append(client.submit(_compute, self.job, task, pure=False))
                while len(pending) > 2 * max(len(client.nthreads()), 1):
                    yield from self._result(client, pending.popleft())
            while pending:
                yield from self._result(client, pending.popleft())

    def _client(self) -> Any:
        try:
            return distributed.Client(self.address, timeout=15, set_as_default=False)
        except ValueError as error:
            raise InputError(
                f"--scheduler takes tcp://HOST:PORT, not {self.address!r}: {error}"
            ) from error

    def _result(self, client: Any, task: Any) -> list[Block]:
        """Waits however long it takes: a job queue or an adaptive cluster starts workers late."""
        told = False
        while not task.done():
            if not told and not client.nthreads():
                told = True
                self.say(
                    f"the scheduler has no workers; waiting for one (dask worker {self.address}). "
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
                f"the cluster at {self.address} failed: {' '.join(str(error).split())[:300]} Its "
                'scheduler and workers all need this lastlayer: pip install ".[extract,cluster]"'
            ) from error


def _tasks(photos: Iterable[Photo]) -> Iterator[list[Photo]]:
    task: list[Photo] = []
    for photo in photos:
        task.append(read(photo) if isinstance(photo, Path) else photo)
        size = sum(len(one) for one in task if isinstance(one, bytes))
        if len(task) == _PHOTOS_A_TASK or size > _BYTES_A_TASK:
            yield task
            task = []
    if task:
        yield task


def _compute(job: Job, photos: list[Photo]) -> list[Block]:
    with _one_task_at_a_time:  # an engine already uses all of the worker's threads
        if repr(job) not in _engines:
            _engines.clear()
            backbone, precision = backbone_for(job.recipe, job.checkpoint), job.recipe.precision
            device = choose_device(job.device, precision, backbone)
            threads = distributed.get_worker().state.nthreads
            how = device, precision, job.batch_size, job.convert, threads
            _engines[repr(job)] = make_engine(backbone, *how)
        return list(_engines[repr(job)].run(photos))
