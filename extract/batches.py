"""A torch backbone on an accelerator, or in reduced precision: in batches."""

import ctypes
import multiprocessing
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate
from torch.utils.data import BatchSampler, DataLoader, default_collate

from lastlayer.cache.errors import InputError
from lastlayer.serve_min import pixels
from lastlayer.serve_min.pixels import Preprocessing
from lastlayer.serve_min.threads import in_parallel

from .backbones.torch_networks import TorchBackbone
from .decoding import Block, Crop, Cropper, Photo, PhotoInfo

Batch = tuple[list[PhotoInfo], Tensor]
_CPU_BATCH = 8  # a larger batch does not fit a CPU's caches
_PR_SET_PDEATHSIG = 1
_MOST_RESIZED_PIXELS = 4_000_000


class BatchEngine:
    """Workers decode ahead while the device computes. Pixels reach it as bytes, not floats."""

    def __init__(
        self, backbone: TorchBackbone, device: str, precision: str, workers: int, batch_size: int
    ) -> None:
        self._workers, self._block_size = workers, batch_size
        self.batch_size = min(batch_size, _CPU_BATCH) if device == "cpu" else batch_size
        self._device, self._dtype = torch.device(device), getattr(torch, precision)
        self._reduced = precision != "float32"
        # The faster resize changes features less than half precision does, so they go together.
        crop = fast_crop if self._reduced else pixels.crop
        self.name = "torch (fast resize)" if self._reduced else "torch"
        self._backbone, self._cropper = backbone, Cropper(backbone.spec, backbone.view, crop)
        if device == "cpu":
            torch.set_num_threads(min(workers, torch.get_num_threads()))
        # TF32 keeps ten bits of mantissa, which is not what "float32" in a cache promises.
        torch.backends.cudnn.allow_tf32 = False
        torch.set_float32_matmul_precision("highest")
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        self._network = backbone.network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        spec = backbone.spec  # at full size, since broadcasting over three channels is slow
        self._mean, self._std = (
            255 * torch.tensor(values, device=self._device).repeat(spec.height, spec.width, 1)
            for values in (spec.mean, spec.std)
        )

    def run(self, photos: Iterable[Photo]) -> Iterator[Block]:
        """A block is handed on only once the next has started, so the device works meanwhile."""
        if self._device.type == "cuda" and self._device.index is not None:
            torch.cuda.set_device(self._device)  # or pinning memory would open GPU 0 as well
        waiting: Batch | None = None
        for infos, crops in self._batches(photos):
            finished = waiting and self._block(*waiting)
            waiting = infos, self._start(crops)
            if finished:
                yield finished
        if waiting:
            yield self._block(*waiting)

    def _block(self, infos: list[PhotoInfo], features: Tensor) -> Block:
        return Block(infos, features.cpu().numpy(), self.name)

    def _batches(self, photos: Iterable[Photo]) -> Iterator[Batch]:
        if not _can_fork():
            ahead = 2 * self._block_size
            cropped = in_parallel(self._cropper.__getitem__, photos, self._workers, ahead)
            yield from map(_collate, BatchSampler(cropped, self._block_size, False))  # type: ignore[arg-type]
            return
        try:
            on_child_exit = signal.getsignal(signal.SIGCHLD)
            loader = DataLoader[Any](
                self._cropper,  # type: ignore[arg-type]
                self._block_size,
                sampler=photos,
                collate_fn=_collate,
                num_workers=self._workers,
                multiprocessing_context="fork",
                worker_init_fn=_die_with_parent,
                pin_memory=self._device.type == "cuda",
            )
            batches = iter(loader)
            # Torch's handler would raise in whatever code is running. Its loader notices too.
            signal.signal(signal.SIGCHLD, on_child_exit or signal.SIG_DFL)
            yield from batches
        except RuntimeError as error:
            raise OSError(
                f"a decoding process failed: {str(error).strip().splitlines()[-1]} If memory "
                "ran out, lower --batch-size or raise the shared memory (docker run --shm-size)"
            ) from error

    def _start(self, crops: Tensor) -> Tensor:
        """Features that the device may still be computing. Lack of memory halves the batch."""
        while len(crops):
            try:
                return torch.cat([self._forward(part) for part in crops.split(self.batch_size)])  # type: ignore[no-untyped-call]
            except RuntimeError as error:  # CUDA has a type for this, and MPS has only the words
                if "out of memory" not in str(error):
                    raise
                self.batch_size = min(self.batch_size, len(crops)) // 2
                if not self.batch_size:
                    raise InputError(f"one photo does not fit on {self._device}") from error
        return torch.empty(0, self._backbone.width)

    @torch.inference_mode()
    def _forward(self, crops: Tensor) -> Any:
        # On a CPU, more threads would spin while they wait for the cores that are decoding.
        with self._backbone.on_one_thread() if self._device.type == "cpu" else nullcontext():
            batch = crops.to(self._device, non_blocking=crops.is_pinned()).float()
            batch = batch.sub_(self._mean).div_(self._std).permute(0, 3, 1, 2)
        dtype = self._dtype if self._reduced else None
        with torch.autocast(self._device.type, dtype, enabled=self._reduced):
            return self._network(batch).float()


def _can_fork() -> bool:
    """Without fork, a new process would run the user's script again, so threads decode instead.

    A Dask task is not on the main thread, and a `multiprocessing.Pool` worker may have no children.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()
    in_a_pool = multiprocessing.current_process().daemon
    return sys.platform == "linux" and on_main_thread and not in_a_pool


def _die_with_parent(worker: int) -> None:
    """A worker inherits the cache's lock, and would keep it after `extract` was killed."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _collate(cropped: list[tuple[PhotoInfo, Crop | None]]) -> Batch:
    crops = [np.require(crop, requirements="W") for _, crop in cropped if crop is not None]
    return [info for info, _ in cropped], default_collate(crops) if crops else torch.empty(0)


def fast_crop(image: Image.Image, spec: Preprocessing) -> Crop:
    """`pixels.crop` with torch's vectorised resize, which is within two levels of Pillow's."""
    width, height = pixels.resized_size(image.size, spec)
    margins = width - spec.width, height - spec.height
    unusual = min(margins) < 0 or width * height > _MOST_RESIZED_PIXELS  # padded, or a thin strip
    if unusual or spec.interpolation not in ("bilinear", "bicubic"):
        return pixels.crop(image, spec)
    # With NumPy's new axis torch would not see channels last, and would reorder them twice.
    planes = torch.from_numpy(np.array(image)).unsqueeze(0).permute(0, 3, 1, 2)
    resized = interpolate(planes, (height, width), mode=spec.interpolation, antialias=True)
    left, top = (margin // 2 if spec.floor_margins else round(margin / 2) for margin in margins)
    return resized[0].permute(1, 2, 0).numpy()[top : top + spec.height, left : left + spec.width]
