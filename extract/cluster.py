"""Run the backbone on a Dask cluster. Photos travel as bytes, so workers need no shared disk."""

import functools
import itertools
import json
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import distributed

from lastlayer.cache import Recipe
from lastlayer.serve_min.pixels import PhotoError, read_photo_bytes

from .backbones import backbone_for
from .engines import Engine, Outcome, choose_device, make_engine

_PHOTOS_A_TASK = 32
_one_task_at_a_time = threading.Lock()


@dataclass(frozen=True)
class ClusterEngine:
    address: str
    recipe_json: str
    checkpoint: Path | None
    device: str | None
    batch_size: int

    def run(self, photos: Iterable[Path | bytes]) -> Iterator[Outcome]:
        contents = map(_contents, photos)
        pending: deque[Any] = deque()
        with distributed.Client(self.address, timeout=15, set_as_default=False) as client:
            try:
                while task := list(itertools.islice(contents, _PHOTOS_A_TASK)):
                    pending.append(client.submit(_compute, self, task, pure=False))
                    while len(pending) > 2 * max(len(client.nthreads()), 1):
                        yield from pending.popleft().result()
                while pending:
                    yield from pending.popleft().result()
            except (distributed.KilledWorker, distributed.CancelledError) as error:
                raise OSError(f"the cluster failed; the same command resumes: {error}") from error


def _contents(photo: Path | bytes) -> bytes | PhotoError:
    try:
        return photo if isinstance(photo, bytes) else read_photo_bytes(photo)
    except PhotoError as error:
        return error


def _compute(job: ClusterEngine, photos: list[bytes | PhotoError]) -> list[Outcome]:
    with _one_task_at_a_time:  # an engine already uses all of the worker's threads
        done = iter(list(_engine(job).run(one for one in photos if isinstance(one, bytes))))
    return [next(done) if isinstance(one, bytes) else one for one in photos]


@functools.lru_cache(maxsize=1)
def _engine(job: ClusterEngine) -> Engine:
    recipe = Recipe(**json.loads(job.recipe_json))
    backbone = backbone_for(recipe, job.checkpoint)
    device = choose_device(job.device, recipe.precision)
    threads = distributed.get_worker().state.nthreads
    return make_engine(backbone, device, recipe.precision, job.batch_size, threads)
