"""What the families that run in torch share."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import timm
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lastlayer.cache import Outputs
from lastlayer.extract.torch_export import to_onnx
from lastlayer.serve_min.pixels import Preprocessing

from . import Backbone
from .heads import Layer


class TorchBackbone(Backbone):
    network: nn.Module  # from pixels to features

    def to_onnx(self) -> onnx.ModelProto:
        return to_onnx(self.network, self.spec)

    def features(self, pixels: NDArray[np.float32]) -> NDArray[np.float32]:
        with torch.inference_mode():
            return np.asarray(self.network(torch.from_numpy(pixels)))

    @contextlib.contextmanager
    def on_threads(self, count: int) -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(count)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def trial_input(spec: Preprocessing) -> Tensor:
    return torch.randn(1, 3, spec.height, spec.width, generator=torch.Generator().manual_seed(0))


def weights_digest(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for key, tensor in sorted(model.state_dict().items()):
        digest.update(key.encode())
        digest.update(tensor.contiguous().numpy().tobytes())
    return digest.hexdigest()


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
    """Stands in for one of several averaged layers: their average is their inputs side by side."""

    def __init__(self, widths: list[int], place: int) -> None:
        super().__init__()
        self.count, self.padding = len(widths), (sum(widths[:place]), sum(widths[place + 1 :]))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs if self.count == 1 else nn.functional.pad(self.count * inputs, self.padding)


def take_off_head(model: Any, run: Callable[[], Tensor]) -> Layer | None:
    """Make `run` give the inputs of the linear layer, or layers, whose mean it gives now.

    Returns those as one layer. Where the result is no such mean, the model stays as it is.
    """
    results: dict[str, Tensor] = {}
    with contextlib.ExitStack() as hooks:
        for name, module in model.named_modules():
            if isinstance(module, nn.Linear):
                hook = module.register_forward_hook(
                    lambda *call, name=name: results.update({name: call[-1]})
                )
                hooks.enter_context(hook)
        logits = run()
    names = [name for name, result in results.items() if result.shape == logits.shape]
    while names:
        if torch.allclose(torch.stack([results[n] for n in names]).mean(dim=0), logits, atol=1e-5):
            break
        del names[0]  # an inner layer that happens to be as wide
    else:
        return None
    weights, biases = zip(*(layer_of(model.get_submodule(name)) for name in names), strict=True)
    for place, name in enumerate(names):
        model.set_submodule(name, _Slot([weight.shape[1] for weight in weights], place))
    return np.hstack(weights) / len(names), np.mean(biases, axis=0)
