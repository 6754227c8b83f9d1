"""What the families that run in torch share."""

import contextlib
import copy
import functools
import hashlib
import io
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import onnx
import timm
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lastlayer.cache import Outputs
from lastlayer.cache.errors import InputError
from lastlayer.serve_min.pixels import Preprocessing
from lastlayer.serve_min.runtime import OPSET

from . import MAX_WEIGHT_BYTES, Backbone, check_weights_fit, quietly, trial_input
from .heads import Layer

_KNOWN_TO_EXPORT = (
    *("ConvNeXt", "EfficientNet", "MobileNetV3", "ResNet", "VisionTransformer"),
    "SiglipModel",
)


class TorchBackbone(Backbone):
    network: nn.Module  # from pixels to features

    def identify(self, model: nn.Module) -> None:
        """Set the weights' digests and size. Call it before the head is taken off."""
        with_names, each = hashlib.sha256(), []
        for name, tensor in sorted(model.state_dict().items()):
            values = tensor.contiguous().numpy().tobytes()
            with_names.update(name.encode() + values)
            if tensor.is_floating_point():  # counters and indices come and go between releases
                each.append(hashlib.sha256(values).digest())
        self.weights_digest = with_names.hexdigest()
        self.tensors_digest = hashlib.sha256(b"".join(sorted(each))).hexdigest()
        self._weight_bytes = sum(tensor.nbytes for tensor in model.parameters())
        small_enough = self._weight_bytes <= MAX_WEIGHT_BYTES
        self.known_to_export = small_enough and type(model).__name__ in _KNOWN_TO_EXPORT

    def to_onnx(self) -> onnx.ModelProto:
        return self._graph

    @functools.cached_property
    def _graph(self) -> onnx.ModelProto:
        """Made once, for the check and the extraction. It is the same bytes on every machine."""
        check_weights_fit(self.name, self._weight_bytes)
        # With gradients, an attention bias gets a memory layout that the converter cannot follow.
        self.network.requires_grad_(False)
        with contextlib.suppress(RuntimeError, onnx.checker.ValidationError):
            return _convert(self.network, self.spec, optimise=True)
        # Fused attention converts only on four axes, and the optimiser breaks a few graphs.
        for module in self.network.modules():
            if getattr(module, "fused_attn", False):
                module.fused_attn = False  # type: ignore[assignment]
        try:
            return _convert(self.network, self.spec, optimise=False)
        except (RuntimeError, onnx.checker.ValidationError) as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise InputError(f"{self.name} cannot be converted to ONNX: {cause}") from error

    def accelerators(self) -> list[str]:
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        cuda = ["cuda", *(f"cuda:{number}" for number in range(count))] if count else []
        return cuda + (["mps"] if torch.backends.mps.is_available() else [])

    def fault_on(self, device: str) -> str:
        """Tries one photo: a GPU may be full, or too old for this build of torch."""
        try:
            trial = torch.from_numpy(trial_input(self.spec)).to(device)
            with torch.no_grad():
                copy.deepcopy(self.network).to(device)(trial).cpu()
        except RuntimeError as error:
            return str(error).strip().partition("\n")[0]
        return ""

    def features(self, pixels: NDArray[np.float32]) -> NDArray[np.float32]:
        with torch.inference_mode():
            return np.asarray(self.network(torch.from_numpy(pixels)))

    @contextlib.contextmanager
    def on_one_thread(self) -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def _convert(network: nn.Module, spec: Preprocessing, optimise: bool) -> onnx.ModelProto:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass  # a second to import

    with quietly(), contextlib.redirect_stderr(io.StringIO()):
        program: Any = torch.onnx.export(
            network,
            (torch.zeros(2, 3, spec.height, spec.width),),  # a batch of one would be fixed
            dynamo=True,
            verbose=False,
            optimize=optimise,
            opset_version=OPSET,
            input_names=["pixels"],
            output_names=["features"],
            dynamic_shapes=({0: "batch"},),
        )
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with this machine's paths
    graph: onnx.ModelProto = program.model_proto
    del graph.graph.value_info[:]
    for value in (*graph.graph.input, *graph.graph.output, *graph.graph.initializer):
        del value.metadata_props[:]
    graph.ir_version = onnx.helper.find_min_ir_version_for(graph.opset_import)
    onnx.checker.check_model(graph)
    return graph


def downloaded_commit(repository: str, revision: str | None) -> str:
    """The commit that `revision` led to when the model was loaded, read from the hub's cache."""
    with contextlib.suppress(FileNotFoundError):  # timm also keeps weights in a cache of its own
        folder = huggingface_hub.snapshot_download(
            repository, revision=revision, allow_patterns=[], local_files_only=True
        )
        return Path(folder).name
    return ""


def layer_of(linear: nn.Linear | nn.Conv2d) -> Layer:
    weight = linear.weight.detach().flatten(1).numpy()
    unbiased = np.zeros(len(weight), np.float32)
    return weight, unbiased if linear.bias is None else linear.bias.detach().numpy()


def with_imagenet_names(outputs: Outputs) -> Outputs:
    """ImageNet's names and ids, if one of its class lists has this many."""
    subset = timm.data.infer_imagenet_subset({"num_classes": len(outputs.names)})
    if not subset:
        return outputs
    info = timm.data.ImageNetInfo(subset)
    names, ids = list(info.label_descriptions()), list(info.label_names())
    return replace(outputs, names=names, wordnet_ids=ids)


class _Slot(nn.Module):
    """Replaces one of several averaged layers, so that the average concatenates their inputs."""

    def __init__(self, widths: list[int], place: int) -> None:
        super().__init__()
        self.count, self.padding = len(widths), (sum(widths[:place]), sum(widths[place + 1 :]))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs if self.count == 1 else nn.functional.pad(self.count * inputs, self.padding)


@contextlib.contextmanager
def recording(layers: Mapping[str, nn.Module]) -> Iterator[dict[str, Tensor]]:
    """Collects the outputs of these `layers`, in the order in which they run."""
    outputs: dict[str, Tensor] = {}
    with contextlib.ExitStack() as hooks:
        for name, layer in layers.items():
            hook = layer.register_forward_hook(
                lambda *call, name=name: outputs.update({name: call[-1]})
            )
            hooks.enter_context(hook)
        yield outputs


def take_off_head(model: Any, run: Callable[[], Tensor]) -> Layer | None:
    """Remove the last linear layer, so that `run` gives features instead of logits, and return it.

    Several layers whose logits are averaged are returned as one. If the logits come from anything
    else, the model is left as it is.
    """
    linear = {name: one for name, one in model.named_modules() if isinstance(one, nn.Linear)}
    with recording(linear) as results:
        logits = run()
    names = [name for name, result in results.items() if result.shape == logits.shape]
    while names:
        if torch.allclose(torch.stack([results[n] for n in names]).mean(dim=0), logits, atol=1e-5):
            break
        del names[0]  # an inner layer that happens to be as wide
    else:
        return None
    weights, biases = zip(*(layer_of(linear[name]) for name in names), strict=True)
    for place, name in enumerate(names):
        model.set_submodule(name, _Slot([weight.shape[1] for weight in weights], place))
    return np.hstack(weights) / len(names), np.mean(biases, axis=0)
