"""Ways to run a backbone over photos: one a core on the CPU, in batches on accelerators."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from lastlayer.cache.errors import InputError
from lastlayer.serve_min import pixels
from lastlayer.serve_min.pixels import PhotoError
from lastlayer.serve_min.runtime import open_session
from lastlayer.serve_min.threads import in_parallel, usable_cpus

from .backbones import Backbone, family
from .journal import Computed
from .options import DEFAULT_MODEL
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
        with self.backbone.on_threads(1):
            yield from in_parallel(self._one, photos, self.threads, ahead=4 * self.threads)


def onnx_engine(backbone: Backbone, precision: str, threads: int) -> PerCoreEngine:
    graph = to_int8(backbone.to_onnx()) if precision == "int8" else backbone.to_onnx()
    try:
        session = open_session(graph.SerializeToString(), threads=1)
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise InputError(f"ONNX Runtime cannot run {backbone.name}: {error}") from error
    return PerCoreEngine(
        "onnx", lambda batch: session.run(None, {"pixels": batch})[0], backbone, threads
    )


def choose_device(asked: str | None, precision: str, model: str = DEFAULT_MODEL) -> str:
    if family(model) == "onnx_models":
        if asked not in (None, "cpu", "cpu:0") or precision not in ("float32", "int8"):
            raise InputError("an ONNX model runs on the CPU, in float32 or int8")
        return "cpu"
    from .batches import accelerators

    counts = accelerators() | {"cpu": 1}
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
    if precision == "int8":
        return onnx_engine(backbone, precision, threads)
    if device != "cpu" or precision != "float32":
        from .batches import BatchEngine

        batch_size = min(batch_size, _CPU_BATCH) if device == "cpu" else batch_size
        return BatchEngine(backbone, device, precision, threads, batch_size)
    if "torch" not in backbone.libraries:
        return PerCoreEngine("onnx", backbone.features, backbone, threads)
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
    with backbone.on_threads(threads):
        expected = backbone.features(trial)
    error = np.linalg.norm(engine.features(trial) - expected)
    return engine if error <= 1e-4 * np.linalg.norm(expected) else None
