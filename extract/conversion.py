"""A backbone as an ONNX graph that was checked against torch. Each is converted only once."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lastlayer.cache.errors import InputError
from lastlayer.serve_min import pixels, runtime
from lastlayer.serve_min.runtime import open_session

from . import user_cache
from .backbones import Backbone, trial_input
from .backbones.remembered import file_stamps

Features = Callable[[NDArray[np.float32]], NDArray[np.float32]]
CUDA = "CUDAExecutionProvider"
# From the module, since its package may be onnxruntime-gpu or another build.
RUNTIME_VERSION: str = runtime.onnxruntime.__version__  # type: ignore[attr-defined]
_TOLERANCE = 1e-4  # of the length of the difference, over that of the features
_GENERATED_SIDES = (1, 2, 4, 16, 64, 256)


def converted(backbone: Backbone) -> bytes:
    """Raises for the few architectures that do not convert to ONNX, or not exactly."""
    if "torch" not in backbone.libraries:
        return bytes(backbone.to_onnx().SerializeToString())
    size = backbone.spec.height, backbone.spec.width, "size" in backbone.view
    source = backbone.name, backbone.revision, file_stamps(backbone.checkpoint)
    key = user_cache.key_of(source, size, backbone.trained_with, backbone.middle)
    name = f"{backbone.weights_digest[:32]}-{key}.graph"
    if (graph := user_cache.read(name)) is None:
        graph = backbone.to_onnx().SerializeToString()
        _check_against_torch(graph, backbone)
        user_cache.write(name, graph)
    return graph


def _check_against_torch(graph: bytes, backbone: Backbone) -> None:
    run = running(graph, backbone.name)
    for trial in (trial_input(backbone.spec), *generated_images(backbone.spec).values()):
        in_onnx, in_torch = backbone.parts(run(trial)), backbone.parts(backbone.features(trial))
        for ours, expected in zip(in_onnx, in_torch, strict=True):
            error, length = np.linalg.norm(ours - expected), np.linalg.norm(expected)
            if error > _TOLERANCE * length:
                raise InputError(
                    f"{backbone.name} gives other features once it is converted to ONNX: they "
                    f"differ by {error / length:.1e} of their length, and {_TOLERANCE} is allowed"
                )


def generated_images(spec: pixels.Preprocessing) -> dict[str, NDArray[np.float32]]:
    """By name, random colours from one flat field to fine noise, each as a batch of one."""
    random = np.random.default_rng(0)
    images = (random.integers(0, 256, (side, side, 3), np.uint8) for side in _GENERATED_SIDES)
    return {f"a generated {len(x)}x{len(x)} image": pixels.preprocess(x, spec) for x in images}


def running(graph: bytes, name: str, device: str = "cpu") -> Features:
    """The graph of the backbone `name` as a function, which uses only its caller's thread."""
    try:
        session = open_session(graph, threads=1)
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise InputError(f"ONNX Runtime cannot run {name}: {error}") from error
    if device == "cuda":
        move_to_cuda(session)

    def features(batch: NDArray[np.float32]) -> NDArray[np.float32]:
        try:
            return np.asarray(session.run(None, {"pixels": batch})[0])
        except Exception as error:
            raise InputError(f"ONNX Runtime cannot run {name}: {error}") from error

    return features


def move_to_cuda(session: Any) -> bool:
    """Whether the provider started."""
    # CUDA's libraries from pip, which otherwise only torch loads.
    runtime.onnxruntime.preload_dlls()  # type: ignore[attr-defined]
    session.set_providers([(CUDA, {"use_tf32": 0}), "CPUExecutionProvider"])
    return CUDA in session.get_providers()
