"""Ways to run a backbone over photos: one a core on the CPU, in batches on accelerators."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lastlayer.cache.errors import InputError
from lastlayer.serve_min import pixels
from lastlayer.serve_min.runtime import open_session
from lastlayer.serve_min.threads import in_parallel, usable_cpus

from .backbones import Backbone, trial_input
from .backbones.onnx_models import move_to_cuda
from .decoding import Block, Cropper, Photo
from .quantise import to_int8

if TYPE_CHECKING:
    from .backbones.torch_networks import TorchBackbone

# Converting to ONNX takes seconds, which its speed wins back only over this many photos.
CONVERT_ABOVE = 256
_INT8_TRIAL_PHOTOS, _LEAST_INT8_COSINE = 8, 0.95


class Engine(Protocol):
    def run(self, photos: Iterable[Photo]) -> Iterator[Block]:
        """Blocks that cover the photos, in order."""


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

    def _one(self, photo: Photo) -> Block:
        spec = self.backbone.spec
        info, crop = Cropper(spec, self.backbone.view)[photo]
        if crop is None:
            return Block([info], np.empty((0, self.backbone.width), np.float32), self.name)
        return Block([info], self.features(pixels.normalise(crop[None], spec)), self.name)

    def run(self, photos: Iterable[Photo]) -> Iterator[Block]:
        with self.backbone.on_one_thread():
            yield from in_parallel(self._one, photos, self.threads, ahead=4 * self.threads)


def choose_device(asked: str | None, precision: str | None, backbone: Backbone) -> str:
    if precision in ("float16", "bfloat16") and "torch" not in backbone.libraries:
        raise InputError("an ONNX model runs in float32 or int8")
    if asked in ("cpu", "cpu:0") or (precision == "int8" and not asked):
        return "cpu"
    devices = [*backbone.accelerators(), "cpu"]
    if asked and asked not in devices:
        raise InputError(f"there is no device {asked!r} here, only {', '.join(devices)}")
    if precision == "int8":
        raise InputError("int8 runs on the CPU; on a GPU use float16 or bfloat16")
    return asked or devices[0]


def make_engine(
    backbone: Backbone,
    device: str,
    precision: str,
    batch_size: int,
    convert: bool = True,
    threads: int | None = None,
) -> Engine:
    """`convert` lets float32 on the CPU run in ONNX Runtime, if the backbone converts."""
    threads = threads or usable_cpus()
    if precision == "int8" or "torch" not in backbone.libraries:
        return _onnx_engine(backbone, threads, precision, device)
    if device != "cpu" or precision != "float32":
        from .batches import BatchEngine  # needs torch

        return BatchEngine(cast("TorchBackbone", backbone), device, precision, threads, batch_size)
    with contextlib.suppress(InputError):
        if convert:
            return converted_engine(backbone, threads)
    return PerCoreEngine("torch", backbone.features, backbone, threads)


def converted_engine(backbone: Backbone, threads: int) -> PerCoreEngine:
    """Raises for the few architectures that do not convert to ONNX, or not exactly."""
    engine, trial = _onnx_engine(backbone, threads, "float32", "cpu"), trial_input(backbone.spec)
    with backbone.on_one_thread():
        expected = backbone.features(trial)
    if np.linalg.norm(engine.features(trial) - expected) > 1e-4 * np.linalg.norm(expected):
        raise InputError(f"{backbone.name} gives other features once it is converted to ONNX")
    return engine


def check_exports(backbone: Backbone, precision: str, files: pd.Series) -> None:
    """Stops at a backbone that does not convert to ONNX, or whose features int8 spoils."""
    if precision == "int8":
        some = files.sample(min(len(files), _INT8_TRIAL_PHOTOS), random_state=0)
        engines = (make_engine(backbone, "cpu", one, 1, False) for one in ("int8", "float32"))
        rounded, exact = (np.vstack([block.features for block in e.run(some)]) for e in engines)
        lengths = np.linalg.norm(rounded, axis=1) * np.linalg.norm(exact, axis=1)
        cosines = (rounded * exact).sum(axis=1) / lengths
        if len(cosines) and (cosine := np.median(cosines)) < _LEAST_INT8_COSINE:
            raise InputError(
                f"int8 changes the features of {backbone.name} too much: their cosine with "
                f"float32's is {cosine:.2f}, and {_LEAST_INT8_COSINE} is needed. Leave out "
                "--precision int8"
            )
    elif not backbone.known_to_export:
        try:
            converted_engine(backbone, threads=1)
        except InputError as error:
            raise InputError(
                f"{error}\nSo `export` could not ship this model, and no photo was extracted. For "
                "a report alone, add --no-check."
            ) from error


def _onnx_engine(backbone: Backbone, threads: int, precision: str, device: str) -> PerCoreEngine:
    graph = to_int8(backbone.to_onnx()) if precision == "int8" else backbone.to_onnx()
    try:
        session = open_session(graph.SerializeToString(), threads=1)
        session.run(None, {"pixels": trial_input(backbone.spec)})
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise InputError(f"ONNX Runtime cannot run {backbone.name}: {error}") from error
    if device == "cuda":
        move_to_cuda(session)
    return PerCoreEngine(
        "onnx", lambda batch: session.run(None, {"pixels": batch})[0], backbone, threads
    )
