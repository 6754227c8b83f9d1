"""Run the backbone on a Dask cluster. Photos travel as bytes, so workers need no shared disk."""

import contextlib
import functools
import itertools
import json
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import distributed

from lastlayer.cache import Recipe
from lastlayer.cache.errors import InputError
from lastlayer.serve_min.pixels import PhotoError, read_photo_bytes

from .backbones import backbone_for
from .engines import Engine, Outcome, choose_device, make_engine

_PHOTOS_A_TASK = 32
_one_task_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Job:
    """What a worker needs to make its engine."""

    recipe_json: str
    checkpoint: Path | None
    device: str | None
    batch_size: int
    convert: bool


@dataclass(frozen=True)
class ClusterEngine:
    address: str
    job: Job
    say: Callable[[str], None]

    def run(self, photos: Iterable[Path | bytes]) -> Iterator[Outcome]:
        contents = map(_contents, photos)
        pending: deque[Any] = deque()
        with self._client() as client:
            try:
                while task := list(itertools.islice(contents, _PHOTOS_A_TASK)):
                    pending.append(client.submit(_compute, self.job, task, pure=False))
                    while len(pending) > 2 * max(len(client.nthreads()), 1):
                        yield from self._result(client, pending.popleft())
                while pending:
                    yield from self._result(client, pending.popleft())
            except (distributed.KilledWorker, distributed.CancelledError) as error:
                raise OSError(f"the cluster failed; the same command resumes: {error}") from error

    def _client(self) -> Any:
        try:
            return distributed.Client(self.address, timeout=15, set_as_default=False)
        except ValueError as error:
            raise InputError(
                f"--scheduler takes tcp://HOST:PORT, not {self.address!r}: {error}"
            ) from error

    def _result(self, client: Any, task: Any) -> list[Outcome]:
        """Waits however long it takes: a job queue or an adaptive cluster starts workers late."""
        told = False
        while not task.done():
            if not told and not client.nthreads():
                told = True
                self.say(
                    f"the scheduler has no workers; waiting for one (dask worker {self.address}). "
                    "Ctrl-C stops, and the same command resumes"
                )
            with contextlib.suppress(TimeoutError):
                task.exception(timeout=1)
        return list(task.result())


def _contents(photo: Path | bytes) -> bytes | PhotoError:
    try:
        return photo if isinstance(photo, bytes) else read_photo_bytes(photo)
    except PhotoError as error:
        return error


def _compute(job: Job, photos: list[bytes | PhotoError]) -> list[Outcome]:
    with _one_task_at_a_time:  # an engine already uses all of the worker's threads
        done = iter(list(_engine(job).run(one for one in photos if isinstance(one, bytes))))
    return [next(done) if isinstance(one, bytes) else one for one in photos]


@functools.lru_cache(maxsize=1)
def _engine(job: Job) -> Engine:
    recipe = Recipe(**json.loads(job.recipe_json))
    backbone = backbone_for(recipe, job.checkpoint)
    device = choose_device(job.device, recipe.precision, recipe.model)
    threads = distributed.get_worker().state.nthreads
    return make_engine(backbone, device, recipe.precision, job.batch_size, job.convert, threads)
