"""A backbone that was loaded before, described from the user's cache folder without torch."""

import contextlib
import functools
import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from lastlayer.cache import Outputs
from lastlayer.cache.errors import InputError
from lastlayer.cache.paths import located
from lastlayer.cache.records import LOCAL_MODEL, is_stock_model
from lastlayer.serve_min.pixels import Preprocessing

from .. import user_cache
from ..pixel_rules import earlier_rules
from . import Backbone, Request

if TYPE_CHECKING:
    import onnx

_PLAIN_FIELDS = (
    *("name", "view", "trained_with", "width", "middle", "libraries", "licence"),
    *("weights_digest", "tensors_digest", "revision", "known_to_export"),
)
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA, AMD, and either under WSL


class RememberedBackbone(Backbone):
    """Loads the model itself only if it is asked to run in torch, or to be converted."""

    def __init__(self, content: bytes, load: Callable[[], Backbone]) -> None:
        arrays, self._load = safetensors.numpy.load(content), load
        facts = json.loads(arrays.pop("facts").tobytes())
        vars(self).update({name: facts[name] for name in _PLAIN_FIELDS})
        self.spec = Preprocessing.from_json(facts["spec"])
        self.checkpoint = facts["checkpoint"] and Path(facts["checkpoint"])
        self.outputs = facts["outputs"] and Outputs(**facts["outputs"] | arrays)
        self.remarks: list[str] = facts["remarks"]

    @functools.cached_property
    def _model(self) -> Backbone:
        model = self._load()
        if model.weights_digest != self.weights_digest:
            raise InputError(f"the weights of {self.name} have changed since they were last read")
        return model

    def loaded(self) -> Backbone:
        self._model.spec = self.spec  # with the pixel rules that were chosen since
        return self._model

    def features(self, pixels: NDArray[np.float32]) -> NDArray[np.float32]:
        return self._model.features(pixels)

    def to_onnx(self) -> "onnx.ModelProto":
        return self._model.to_onnx()

    def on_one_thread(self) -> contextlib.AbstractContextManager[None]:
        return self._model.on_one_thread()

    def fault_on(self, device: str) -> str:
        return self._model.fault_on(device)

    def accelerators(self) -> list[str]:
        return self._model.accelerators() if _may_have_a_gpu() else []


def _may_have_a_gpu() -> bool:
    """Torch knows for sure, but takes seconds to import."""
    has_driver = shutil.which("nvidia-smi") or any(Path(one).exists() for one in _GPU_DEVICES)
    return sys.platform == "darwin" or bool(has_driver)


def recall_or_load(request: Request, load: Callable[[Request], Backbone]) -> Backbone:
    """What `load` gave for this request before, if the weights cannot have changed since."""
    if (name := _file_name(request)) is None:
        return load(request)
    if found := _recall(request, request, load) or _recall_first_use(request, load):
        for remark in found.remarks:
            request.say(remark)
        return found
    remarks: list[str] = []

    def say(remark: str) -> None:
        remarks.append(remark)
        request.say(remark)

    backbone = load(replace(request, say=say))
    if not backbone.lacks_tokenizer:
        user_cache.write(name, _described(backbone, remarks))
    return backbone


def _recall(
    stored: Request, request: Request, load: Callable[[Request], Backbone]
) -> RememberedBackbone | None:
    name = _file_name(stored)
    if name is None or (content := user_cache.read(name)) is None:
        return None

    def load_again() -> Backbone:
        """The remembered recipe pins the hub's commit."""
        return load(replace(request, earlier=found.recipe("float32"), say=lambda remark: None))

    # mypy cannot see the fields that are set by name.
    found = RememberedBackbone(content, load_again)  # type: ignore[abstract]
    return found


def _recall_first_use(
    request: Request, load: Callable[[Request], Backbone]
) -> RememberedBackbone | None:
    """The backbone of a new cache also serves its reruns, if it has their recipe."""
    earlier = request.earlier
    if earlier is None or not earlier.from_photos:
        return None
    if found := _recall(replace(request, earlier=None), request, load):
        found.spec = earlier_rules(found.spec, earlier)
    return found if found and found.recipe(earlier.precision) == earlier else None


def _file_name(request: Request) -> str | None:
    """None for a name on the hub whose owner may publish other weights under it."""
    named = request.model.removeprefix(LOCAL_MODEL).removeprefix("hf:")
    files = file_stamps(request.checkpoint or located(named, Path()))
    pinned = request.earlier is not None and bool(request.earlier.revision)
    if not files and ("@" in named or not (pinned or is_stock_model(request.model, None))):
        return None
    asked = asdict(replace(request, say=print))
    # The order of the prompts is that of the outputs. Only transformers' models read them.
    asked["prompts"] = list(request.prompts.items()) if request.model.startswith("hf:") else []
    return f"{user_cache.key_of(asked, files)}.description"


def file_stamps(path: Path | None) -> list[Any]:
    """Changes whenever the file, or a file in the folder, is written or replaced."""
    if path is None or not path.exists():
        return []
    files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
    states = {file.resolve(): file.stat() for file in files}
    return [(file, one.st_size, one.st_mtime_ns, one.st_ctime_ns) for file, one in states.items()]


def _described(backbone: Backbone, remarks: list[str]) -> bytes:
    facts = {name: getattr(backbone, name) for name in _PLAIN_FIELDS}
    outputs = asdict(backbone.outputs) if backbone.outputs else {}
    arrays = {name: outputs.pop(name) for name in ("weight", "bias") if name in outputs}
    facts |= {"spec": backbone.spec.to_json(), "checkpoint": backbone.checkpoint}
    facts |= {"outputs": outputs or None, "remarks": remarks}
    text = json.dumps(facts, default=str).encode()
    return safetensors.numpy.save(arrays | {"facts": np.frombuffer(text, np.uint8)})
