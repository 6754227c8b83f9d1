"""A timm model split into the network that makes features and the layer that makes logits."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import safetensors.torch
import timm
import torch
from numpy.typing import NDArray

from lastlayer.cache import Outputs
from lastlayer.cache.errors import InputError
from lastlayer.cache.paths import located
from lastlayer.cache.records import LOCAL_MODEL, is_stock_model
from lastlayer.extract.torch_export import to_onnx
from lastlayer.extract.views import View, preprocessing_under
from lastlayer.serve_min.pixels import Preprocessing

from . import Backbone


class Features(torch.nn.Module):
    """Pixels to the inputs of the last linear layer."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.pool(self.model.forward_features(pixels))

    def pool(self, unpooled: torch.Tensor) -> torch.Tensor:
        pooled: torch.Tensor = self.model.forward_head(unpooled, pre_logits=True)
        return pooled if pooled.ndim == 2 else pooled.flatten(1)


class TimmBackbone(Backbone):
    def __init__(
        self, name: str, checkpoint: Path | None, classes: Sequence[str] | None, view: View
    ) -> None:
        if name.startswith(LOCAL_MODEL):
            folder = located(name.removeprefix(LOCAL_MODEL), Path()).resolve()
            name, checkpoint = LOCAL_MODEL + folder.name, checkpoint or folder
            model = _from_folder(checkpoint).eval()
        else:
            model = (_from_checkpoint(name, checkpoint) if checkpoint else _pretrained(name)).eval()
        config = timm.data.resolve_model_data_config(model)
        _, height, width = config["input_size"]
        resizing = config["crop_pct"], config["crop_mode"], config["interpolation"]
        spec = Preprocessing(height, width, *resizing, tuple(config["mean"]), tuple(config["std"]))
        spec = preprocessing_under(view, spec)
        self.weights_digest = _weights_digest(model)
        network = Features(model).eval()
        trial = torch.randn(
            1, 3, spec.height, spec.width, generator=torch.Generator().manual_seed(0)
        )
        try:
            if "size" in view and hasattr(model, "set_input_size"):
                model.set_input_size(img_size=(spec.height, spec.width))
            # Not inference mode: some models keep what they compute, and explain needs gradients.
            with torch.no_grad():
                unpooled = model.forward_features(trial)
                features, logits = network.pool(unpooled), model.forward_head(unpooled)
        except (RuntimeError, AssertionError, ValueError) as error:
            raise InputError(
                f"{name} cannot run on {spec.width}x{spec.height} RGB: {error}"
            ) from error
        self.name, self.network, self.spec, self.view = name, network, spec, view
        self.width = features.shape[1]
        self.checkpoint = checkpoint.resolve() if checkpoint else None
        self.outputs = _outputs(model, features, logits, classes, is_stock_model(name, checkpoint))

    def to_onnx(self) -> onnx.ModelProto:
        return to_onnx(self.network, self.spec)

    def features(self, pixels: NDArray[np.float32]) -> NDArray[np.float32]:
        with torch.inference_mode():
            return np.asarray(self.network(torch.from_numpy(pixels)))


load = TimmBackbone


def _from_folder(folder: Path) -> Any:
    if not folder.is_dir():
        raise InputError(
            f"there is no model folder {folder}; if it moved, name it with --checkpoint"
        )
    if not (folder / "model.safetensors").exists():
        raise InputError(f"{folder} has no model.safetensors, and pickled weights are not loaded")
    return _pretrained(f"{LOCAL_MODEL}{folder}")


def _pretrained(name: str) -> Any:
    try:
        return timm.create_model(name, pretrained=True)
    except Exception as error:  # timm and the hub client raise many types
        raise InputError(f"cannot load the timm model {name!r}: {error}") from error


def _from_checkpoint(name: str, checkpoint: Path) -> Any:
    if not checkpoint.is_file():
        raise InputError(f"the checkpoint {checkpoint} does not exist; name it with --checkpoint")
    try:
        state = safetensors.torch.load_file(checkpoint)
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{checkpoint} is not a safetensors file. Pickled checkpoints can run code, so they "
            "are not loaded; save yours with "
            "safetensors.torch.save_file(model.state_dict(), 'model.safetensors')"
        ) from error
    state = {re.sub(r"^(module\.|_orig_mod\.)+", "", key): value for key, value in state.items()}
    try:
        config = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
        classifier = config.classifier if config else None
        head = state.get(f"{classifier[0] if isinstance(classifier, tuple) else classifier}.weight")
        model = timm.create_model(name, num_classes=0 if head is None else len(head))
        model.load_state_dict(state)
        model.pretrained_cfg.pop("label_names", None)  # they name other weights' outputs
    except (RuntimeError, ValueError, AssertionError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"{checkpoint} does not fit the --model {name}: {cause}") from error
    return model


def _weights_digest(model: Any) -> str:
    digest = hashlib.sha256()
    for key, tensor in sorted(model.state_dict().items()):
        digest.update(key.encode())
        digest.update(tensor.contiguous().numpy().tobytes())
    return digest.hexdigest()


def _outputs(
    model: Any,
    features: torch.Tensor,
    logits: torch.Tensor,
    classes: Sequence[str] | None,
    stock: bool,
) -> Outputs | None:
    """None for a model whose logits are not one linear layer on its features, or that has none."""
    layer = model.get_classifier()
    if not isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
        return None
    weight = layer.weight.detach().flatten(1).numpy()
    bias = np.zeros(len(weight), np.float32) if layer.bias is None else layer.bias.detach().numpy()
    if weight.shape[1] != features.shape[1] or not np.allclose(
        features.numpy() @ weight.T + bias, logits.numpy(), rtol=1e-3, atol=1e-3
    ):
        return None
    names, ids = [""] * len(weight), [""] * len(weight)
    if classes is not None:
        if len(classes) != len(weight):
            raise InputError(f"{len(classes)} class names for a head of {len(weight)} outputs")
        names = list(classes)
    elif own := _label_names(model, len(weight)):
        names = own
    elif stock and (subset := timm.data.infer_imagenet_subset(model)):  # a guess from the count
        info = timm.data.ImageNetInfo(subset)
        names, ids = list(info.label_descriptions()), list(info.label_names())
    return Outputs(names, ids, weight, bias)


def _label_names(model: Any, count: int) -> list[str] | None:
    """The names in a model's config: a list, or a dict from each output's index to its name."""
    names = model.pretrained_cfg.get("label_names") or []
    if isinstance(names, dict):
        by_index = {str(index): name for index, name in names.items()}
        names = [by_index[str(index)] for index in range(count) if str(index) in by_index]
    return [str(name) for name in names] if len(names) == count else None
