"""A torch backbone on an accelerator, or in reduced precision: in batches."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from lastlayer.cache.errors import InputError
from lastlayer.serve_min.threads import in_parallel

from .backbones import Backbone
from .backbones.torch_networks import TorchBackbone
from .engines import Cropped, Outcome, prepare


def accelerators() -> dict[str, int]:
    """How many there are of each kind, the best first."""
    return {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
    }


class BatchEngine:
    """Threads decode ahead while the device works; bytes, not floats, cross the bus."""

    def __init__(
        self, backbone: Backbone, device: str, precision: str, threads: int, batch_size: int
    ) -> None:
        if not isinstance(backbone, TorchBackbone):
            raise InputError(f"{backbone.name} cannot run in {precision} on {device}")
        if device == "cpu":
            torch.set_num_threads(threads)
        self._backbone, self._threads, self.batch_size = backbone, threads, batch_size
        self._device, self._dtype = torch.device(device), getattr(torch, precision)
        # TF32 keeps ten bits of mantissa, which is not what "float32" in a cache promises.
        torch.backends.cudnn.allow_tf32 = False
        torch.set_float32_matmul_precision("highest")
        self._network = backbone.network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._mean, self._std = (
            torch.tensor(values, device=self._device).view(1, 3, 1, 1)
            for values in (backbone.spec.mean, backbone.spec.std)
        )

    def _forward(self, crops: list[NDArray[np.uint8]]) -> NDArray[np.float32]:
        batch = torch.from_numpy(np.stack(crops))
        if self._device.type == "cuda":
            batch = batch.pin_memory()
        batch = batch.to(self._device, non_blocking=self._device.type == "cuda")
        batch = (batch.permute(0, 3, 1, 2).float() / 255 - self._mean) / self._std
        reduced = self._dtype != torch.float32
        with (
            torch.inference_mode(),
            torch.autocast(self._device.type, self._dtype if reduced else None, enabled=reduced),
        ):
            return np.asarray(self._network(batch).float().cpu())

    def _features(self, crops: list[NDArray[np.uint8]]) -> list[NDArray[np.float32]]:
        done: list[NDArray[np.float32]] = []
        while part := crops[len(done) : len(done) + self.batch_size]:
            try:
                done.extend(self._forward(part))
            except RuntimeError as error:  # CUDA has a type for this, and MPS has only the words
                if "out of memory" not in str(error):
                    raise
                if len(part) == 1:
                    raise InputError(f"one photo does not fit on {self._device}") from error
                self.batch_size = len(part) // 2
        return done

    def run(self, photos: Iterable[Path | bytes]) -> Iterator[Outcome]:
        prepared = in_parallel(
            lambda photo: prepare(photo, self._backbone), photos, self._threads, 2 * self.batch_size
        )
        while batch := list(itertools.islice(prepared, self.batch_size)):
            features = iter(self._features([one.crop for one in batch if isinstance(one, Cropped)]))
            for one in batch:
                yield (
                    one.with_features(next(features), "torch") if isinstance(one, Cropped) else one
                )
