"""Ways to run a backbone over photos: one a core on the CPU, in batches on accelerators."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np
import pandas as pd

from lastlayer.cache import Provenance
from lastlayer.cache.errors import InputError
from lastlayer.serve_min import pixels
from lastlayer.serve_min.threads import in_parallel, usable_cpus

from .backbones import Backbone, backbone_for
from .conversion import Features, converted, running
from .decoding import Block, Cropper, Photo
from .options import Options, Say

if TYPE_CHECKING:
    from .backbones.torch_networks import TorchBackbone

_INT8_TRIAL_PHOTOS, _LEAST_INT8_COSINE = 8, 0.95
_latest_engine: dict[str, "Engine"] = {}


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
    features: Features
    backbone: Backbone
    threads: int

    def _one(self, photo: Photo) -> Block:
        spec = self.backbone.spec
        info, crop = Cropper(spec, self.backbone.view)[photo]
        if crop is None:
            return Block([info], np.empty((0, self.backbone.width), np.float32), self.name)
        return Block([info], self.features(pixels.normalise(crop[None], spec)), self.name)

    def run(self, photos: Iterable[Photo]) -> Iterator[Block]:
        with self.backbone.on_one_thread() if self.name == "torch" else contextlib.nullcontext():
            yield from in_parallel(self._one, photos, self.threads, ahead=4 * self.threads)


def choose_device(asked: str | None, precision: str | None, backbone: Backbone, say: Say) -> str:
    if precision in ("float16", "bfloat16") and "torch" not in backbone.libraries:
        raise InputError("an ONNX model runs in float32 or int8")
    if asked in ("cpu", "cpu:0") or (precision == "int8" and not asked):
        return "cpu"
    devices = [*backbone.accelerators(), "cpu"]
    if asked and asked not in devices:
        raise InputError(f"there is no device {asked!r} here, only {', '.join(devices)}")
    if precision == "int8":
        raise InputError("int8 runs on the CPU; on a GPU use float16 or bfloat16")
    device = asked or devices[0]
    if device != "cpu" and (fault := backbone.fault_on(device)):
        if asked:
            raise InputError(f"{device} cannot run {backbone.name}: {fault}")
        say(f"Using the CPU, because {device} cannot run {backbone.name}: {fault}")
        return "cpu"
    return device


def precision_on(device: str, cached_in: str, asked: str | None) -> str:
    """A float16 cache also takes float32 rows, which a CPU computes many times faster."""
    return "float32" if (device, cached_in, asked) == ("cpu", "float16", None) else cached_in


def make_engine(
    backbone: Backbone, device: str, precision: str, batch_size: int, threads: int | None = None
) -> Engine:
    """float32 on the CPU runs in ONNX Runtime, if the backbone converts."""
    threads = threads or usable_cpus()
    if precision == "int8" or "torch" not in backbone.libraries:
        return _onnx_engine(backbone, device, precision, threads)
    if device != "cpu" or precision != "float32":
        from .batches import BatchEngine  # needs torch

        in_torch = cast("TorchBackbone", backbone.loaded())
        return BatchEngine(in_torch, device, precision, threads, batch_size)
    with contextlib.suppress(InputError):
        return _onnx_engine(backbone, device, precision, threads)
    return PerCoreEngine("torch", backbone.features, backbone, threads)


def engine_for(made: Provenance, options: Options, say: Say, threads: int | None = None) -> Engine:
    """An engine for more rows like those that were `made`. The process keeps its latest one."""
    job = repr((made.recipe, made.checkpoint, options, threads))
    if (engine := _latest_engine.get(job)) is None:
        _latest_engine.clear()
        backbone, cached_in = backbone_for(made.recipe, made.checkpoint), made.recipe.precision
        device = choose_device(options.device, cached_in, backbone, say)
        precision = precision_on(device, cached_in, options.precision)
        engine = make_engine(backbone, device, precision, options.batch_size, threads)
        _latest_engine[job] = engine
    return engine


def check_exports(backbone: Backbone, precision: str, files: pd.Series) -> None:
    """Stops at a backbone that does not convert to ONNX, or whose features int8 spoils."""
    if precision == "int8":
        _check_int8(backbone, files.sample(min(len(files), _INT8_TRIAL_PHOTOS), random_state=0))
    elif not backbone.known_to_export:
        try:
            converted(backbone)
        except InputError as error:
            raise InputError(
                f"{error}\nSo `export` could not ship this model, and no photo was extracted. For "
                "a report alone, add --no-check."
            ) from error


def _check_int8(backbone: Backbone, files: pd.Series) -> None:
    engines = (make_engine(backbone, "cpu", precision, 1) for precision in ("int8", "float32"))
    rounded, exact = (np.vstack([block.features for block in one.run(files)]) for one in engines)
    for ours, expected in zip(backbone.parts(rounded), backbone.parts(exact), strict=True):
        lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(expected, axis=1)
        cosines = (ours * expected).sum(axis=1) / lengths
        if len(cosines) and (cosine := np.median(cosines)) < _LEAST_INT8_COSINE:
            raise InputError(
                f"int8 changes the features of {backbone.name} too much: their cosine with "
                f"float32's is {cosine:.2f}, and {_LEAST_INT8_COSINE} is needed. Leave out "
                "--precision int8"
            )


def _onnx_engine(backbone: Backbone, device: str, precision: str, threads: int) -> PerCoreEngine:
    graph = converted(backbone)
    if precision == "int8":
        from .quantise import to_int8  # onnx is slow to import

        graph = to_int8(graph).SerializeToString()
    return PerCoreEngine("onnx", running(graph, backbone.name, device), backbone, threads)
