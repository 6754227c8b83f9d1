"""Ways to run a backbone over photos: ONNX Runtime on the CPU, torch on accelerators."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from lastlayer.cache.errors import InputError
from lastlayer.serve_min import pixels
from lastlayer.serve_min.pixels import PhotoError
from lastlayer.serve_min.runtime import open_session
from lastlayer.serve_min.threads import in_parallel, usable_cpus

from .backbones import Backbone
from .backbones.timm_models import TimmBackbone
from .convert import to_int8
from .journal import Computed
from .views import alter

Outcome = Computed | PhotoError
_CPU_BATCH = 8


class Engine(Protocol):
    def run(self, photos: Iterable[Path | bytes]) -> Iterator[Outcome]:
        """One outcome for each photo, in order."""


@dataclass(frozen=True)
class Cropped:
    digest: str
    width: int
    height: int
    crop: NDArray[np.uint8]

    def with_features(self, features: NDArray[np.float32]) -> Outcome:
        if not np.isfinite(features).all():
            return PhotoError("the backbone gave NaN or infinity")
        return Computed(self.digest, self.width, self.height, features)


def prepare(photo: Path | bytes, backbone: Backbone) -> Cropped | PhotoError:
    try:
        data = photo if isinstance(photo, bytes) else pixels.read_photo_bytes(photo)
        decoded = pixels.decode(data, max(backbone.spec.resize_to))
    except PhotoError as error:
        return error
    crop = pixels.crop(alter(decoded.image, backbone.view), backbone.spec)
    return Cropped(hashlib.sha256(data).hexdigest(), decoded.width, decoded.height, crop)


class OnnxEngine:
    """Each core takes one photo from bytes to features.

    No core waits for another, and a photo's features do not depend on its batch, so resumed,
    sharded and unbroken runs agree bit for bit.
    """

    def __init__(self, backbone: Backbone, precision: str, threads: int) -> None:
        self._backbone, self._threads = backbone, threads
        graph = to_int8(backbone.to_onnx()) if precision == "int8" else backbone.to_onnx()
        try:
            self._session = open_session(graph.SerializeToString(), threads=1)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise InputError(f"ONNX Runtime cannot run {backbone.name}: {error}") from error

    def features(self, batch: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.asarray(self._session.run(None, {"pixels": batch})[0])

    def _one(self, photo: Path | bytes) -> Outcome:
        ready = prepare(photo, self._backbone)
        if isinstance(ready, PhotoError):
            return ready
        batch = pixels.normalise(ready.crop[None], self._backbone.spec)
        return ready.with_features(self.features(batch)[0])

    def run(self, photos: Iterable[Path | bytes]) -> Iterator[Outcome]:
        return in_parallel(self._one, photos, self._threads, ahead=4 * self._threads)


class TorchEngine:
    """Threads decode ahead while the device works; bytes, not floats, cross the bus."""

    def __init__(
        self, backbone: Backbone, device: str, precision: str, threads: int, batch_size: int
    ) -> None:
        if not isinstance(backbone, TimmBackbone):
            raise InputError(f"{backbone.name} cannot run in {precision} on {device}")
        self._backbone, self._threads, self.batch_size = backbone, threads, batch_size
        self._device, self._dtype = torch.device(device), getattr(torch, precision)
        # TF32 keeps ten bits of mantissa, which is not what "float32" in a cache promises.
        torch.backends.cudnn.allow_tf32 = False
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
                yield one.with_features(next(features)) if isinstance(one, Cropped) else one


def choose_device(asked: str | None, precision: str) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    found = [name for name, there in present.items() if there] + ["cpu"]
    device = asked or ("cpu" if precision == "int8" else found[0])
    if device.partition(":")[0] not in found:
        raise InputError(f"there is no device {device!r} here, only {', '.join(found)}")
    if precision == "int8" and device != "cpu":
        raise InputError("int8 runs on the CPU; on a GPU use float16 or bfloat16")
    if precision == "float16" and device == "cpu":
        raise InputError("float16 needs a GPU; on a CPU use int8 or bfloat16")
    return device


def make_engine(
    backbone: Backbone, device: str, precision: str, batch_size: int, threads: int | None = None
) -> Engine:
    threads = threads or usable_cpus()
    if device != "cpu":
        return TorchEngine(backbone, device, precision, threads, batch_size)
    torch.set_num_threads(threads)
    if precision == "int8":
        return OnnxEngine(backbone, precision, threads)
    if precision == "float32" and (engine := _faithful_onnx_engine(backbone, threads)):
        return engine
    return TorchEngine(backbone, device, precision, threads, min(batch_size, _CPU_BATCH))


def _faithful_onnx_engine(backbone: Backbone, threads: int) -> OnnxEngine | None:
    """None for the few architectures that do not convert, or not exactly."""
    try:
        engine = OnnxEngine(backbone, "float32", threads)
    except ValueError:
        return None
    shape = (1, 3, backbone.spec.height, backbone.spec.width)
    trial = np.random.default_rng(0).standard_normal(shape, np.float32)
    expected = backbone.features(trial)
    error = np.linalg.norm(engine.features(trial) - expected)
    return engine if error <= 1e-4 * np.linalg.norm(expected) else None
