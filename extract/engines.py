"""Ways to run a backbone over photos: one a core on the CPU, in batches on accelerators."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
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
from .journal import Computed
from .quantise import to_int8
from .views import alter

Outcome = Computed | PhotoError
_CPU_BATCH = 8
# Converting to ONNX takes seconds, which its speed wins back only over this many photos.
CONVERT_ABOVE = 256


class Engine(Protocol):
    def run(self, photos: Iterable[Path | bytes]) -> Iterator[Outcome]:
        """One outcome for each photo, in order."""


@dataclass(frozen=True)
class Cropped:
    digest: str
    width: int
    height: int
    blank: bool
    crop: NDArray[np.uint8]

    def with_features(self, features: NDArray[np.float32], engine: str) -> Computed:
        return Computed(self.digest, self.width, self.height, self.blank, features, engine)


def prepare(photo: Path | bytes, backbone: Backbone) -> Cropped | PhotoError:
    try:
        data = photo if isinstance(photo, bytes) else pixels.read_photo_bytes(photo)
        with pixels.decoding(data, max(backbone.spec.resize_to), backbone.spec) as decoded:
            crop = pixels.crop(alter(decoded.image, backbone.view), backbone.spec)
            digest = hashlib.sha256(data).hexdigest()
            return Cropped(digest, decoded.width, decoded.height, decoded.blank, crop)
    except PhotoError as error:
        return error


@dataclass(frozen=True)
class PerCoreEngine:
    """Each core takes one photo from bytes to features.

    No core waits for another, and a photo's features do not depend on its batch, so resumed,
    sharded and unbroken runs agree bit for bit.
    """

    name: str
    features: Callable[[NDArray[np.float32]], NDArray[np.float32]]
    backbone: Backbone
    threads: int

    def _one(self, photo: Path | bytes) -> Outcome:
        ready = prepare(photo, self.backbone)
        if isinstance(ready, PhotoError):
            return ready
        batch = pixels.normalise(ready.crop[None], self.backbone.spec)
        return ready.with_features(self.features(batch)[0], self.name)

    def run(self, photos: Iterable[Path | bytes]) -> Iterator[Outcome]:
        before = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield from in_parallel(self._one, photos, self.threads, ahead=4 * self.threads)
        finally:
            torch.set_num_threads(before)


def onnx_engine(backbone: Backbone, precision: str, threads: int) -> PerCoreEngine:
    graph = to_int8(backbone.to_onnx()) if precision == "int8" else backbone.to_onnx()
    try:
        session = open_session(graph.SerializeToString(), threads=1)
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise InputError(f"ONNX Runtime cannot run {backbone.name}: {error}") from error
    return PerCoreEngine(
        "onnx", lambda batch: session.run(None, {"pixels": batch})[0], backbone, threads
    )


class BatchEngine:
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


def choose_device(asked: str | None, precision: str) -> str:
    counts = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }
    found = [name for name, count in counts.items() if count]
    numbered = [f"{name}:{number}" for name in found for number in range(counts[name])]
    device = asked or ("cpu" if precision == "int8" else found[0])
    if device not in found + numbered:
        there = found + [name for name in numbered if name.startswith("cuda")]
        raise InputError(f"there is no device {device!r} here, only {', '.join(there)}")
    device = "cpu" if device == "cpu:0" else device
    if precision == "int8" and device != "cpu":
        raise InputError("int8 runs on the CPU; on a GPU use float16 or bfloat16")
    if precision == "float16" and device == "cpu":
        raise InputError("float16 needs a GPU; on a CPU use int8 or bfloat16")
    return device


def repays_conversion(photos: int) -> bool:
    return photos > CONVERT_ABOVE


def make_engine(
    backbone: Backbone,
    device: str,
    precision: str,
    batch_size: int,
    convert: bool = True,
    threads: int | None = None,
) -> Engine:
    """`convert` lets float32 on the CPU run in ONNX Runtime."""
    threads = threads or usable_cpus()
    if device != "cpu":
        return BatchEngine(backbone, device, precision, threads, batch_size)
    torch.set_num_threads(threads)
    if precision == "int8":
        return onnx_engine(backbone, precision, threads)
    if precision != "float32":
        return BatchEngine(backbone, device, precision, threads, min(batch_size, _CPU_BATCH))
    converted = _faithful_onnx_engine(backbone, threads) if convert else None
    return converted or PerCoreEngine("torch", backbone.features, backbone, threads)


def _faithful_onnx_engine(backbone: Backbone, threads: int) -> PerCoreEngine | None:
    """None for the few architectures that do not convert, or not exactly."""
    try:
        engine = onnx_engine(backbone, "float32", threads)
    except InputError:
        return None
    shape = (1, 3, backbone.spec.height, backbone.spec.width)
    trial = np.random.default_rng(0).standard_normal(shape, np.float32)
    expected = backbone.features(trial)
    error = np.linalg.norm(engine.features(trial) - expected)
    return engine if error <= 1e-4 * np.linalg.norm(expected) else None
