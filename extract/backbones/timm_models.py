"""A timm model split into the network that makes features and the layer that makes logits."""

import math
from pathlib import Path
from typing import Any

import timm
import torch

from lastlayer.cache.errors import InputError
from lastlayer.cache.records import LOCAL_MODEL, is_stock_model
from lastlayer.extract.trained_with import (
    PREPROCESSING,
    TrainedWith,
    preprocessing_as,
    refuse_others,
)
from lastlayer.extract.views import preprocessing_under
from lastlayer.serve_min.pixels import Preprocessing

from . import OTHER_WAYS, Request
from .checkpoints import Checkpoint, read_checkpoint
from .heads import Layer, named_outputs, reproduces
from .torch_networks import (
    TorchBackbone,
    layer_of,
    take_off_head,
    trial_input,
    weights_digest,
    with_imagenet_names,
)

# timm's 518 pixels cost five times as many patches; DINOv2's own linear probes use 224.
_DINOV2 = {"size": [224, 224]}
# Recorded, because rows that were made without it hold other features.
_JOINED_HEAD = {"head": "joined"}


class Features(torch.nn.Module):
    """Pixels to the inputs of the last linear layer."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.head_is_off = model, False

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.pool(self.model.forward_features(pixels))

    def pool(self, unpooled: torch.Tensor) -> torch.Tensor:
        pooled: torch.Tensor = self.model.forward_head(unpooled, pre_logits=not self.head_is_off)
        return pooled if pooled.ndim == 2 else pooled.flatten(1)


class TimmBackbone(TorchBackbone):
    network: Features
    libraries = ("torch", "timm")

    def __init__(self, request: Request) -> None:
        self.name, self.view = request.model, request.view
        self.checkpoint = request.checkpoint.resolve() if request.checkpoint else None
        model = self._model(request).eval()
        config = timm.data.resolve_model_data_config(model)
        _, height, width = config["input_size"]
        resizing = config["crop_pct"], config["crop_mode"], config["interpolation"]
        spec = Preprocessing(height, width, *resizing, tuple(config["mean"]), tuple(config["std"]))
        self.spec = spec = preprocessing_under(self.view, preprocessing_as(self.trained_with, spec))
        self.weights_digest, self.network = weights_digest(model), Features(model).eval()
        try:
            if "size" in self.view | self.trained_with and hasattr(model, "set_input_size"):
                model.set_input_size(img_size=(spec.height, spec.width))
            # Not inference mode: some models keep what they compute, and explain needs gradients.
            with torch.no_grad():
                layer = self._find_head(model.forward_features(trial_input(spec)), request)
        except (RuntimeError, AssertionError, ValueError) as error:
            raise InputError(
                f"{self.name} cannot run on {spec.width}x{spec.height} RGB: {error}"
            ) from error
        own = model.pretrained_cfg.get("label_names")
        self.outputs = named_outputs(layer, request.classes, own) if layer else None
        stock = is_stock_model(self.name, self.checkpoint)
        if stock and self.outputs and not any(self.outputs.names):
            self.outputs = with_imagenet_names(self.outputs)

    def _model(self, request: Request) -> Any:
        name, in_folder = request.model, request.model.startswith(LOCAL_MODEL)
        if self.checkpoint and not in_folder:
            refuse_others(request.trained_with, (*PREPROCESSING, "pool", "weights"), name)
            model, self.trained_with, self.remarks = _from_checkpoint(request, self.checkpoint)
            return model
        refuse_others(request.trained_with, (*PREPROCESSING, "pool"), name)
        self.trained_with = request.settings(_DINOV2 if "dinov2.lvd142m" in name else {})
        if in_folder:
            self.checkpoint = _model_folder(request.place(LOCAL_MODEL))
            self.name, name = LOCAL_MODEL + self.checkpoint.name, f"{LOCAL_MODEL}{self.checkpoint}"
        try:
            return timm.create_model(name, True, global_pool=self.trained_with.get("pool"))
        except Exception as error:  # timm and the hub client raise many types
            raise InputError(
                f"cannot load the timm model {name!r}: {error}. {OTHER_WAYS}"
            ) from error

    def _find_head(self, unpooled: torch.Tensor, request: Request) -> Layer | None:
        """None for a model whose logits are not linear in any features, or that has none."""
        model = self.network.model
        features, logits = self.network.pool(unpooled), model.forward_head(unpooled)
        classifier, layer = model.get_classifier(), None
        if isinstance(classifier, torch.nn.Linear | torch.nn.Conv2d):
            layer = layer_of(classifier)
        if not (layer and reproduces(layer, features.numpy(), logits.numpy())):
            layer = None
            if model.num_classes and "head" in request.settings(_JOINED_HEAD):
                layer = take_off_head(model, lambda: model.forward_head(unpooled))
            if layer:
                self.network.head_is_off = True
                self.trained_with |= _JOINED_HEAD
        self.width = self.network.pool(unpooled).shape[1]
        return layer


load = TimmBackbone


def _model_folder(folder: Path) -> Path:
    if not folder.is_dir():
        raise InputError(
            f"there is no model folder {folder}; if it moved, name it with --checkpoint"
        )
    if not (folder / "model.safetensors").exists():
        raise InputError(f"{folder} has no model.safetensors, and pickled weights are not loaded")
    return folder


def _from_checkpoint(request: Request, path: Path) -> tuple[Any, TrainedWith, list[str]]:
    saved, name = read_checkpoint(path), request.model
    settings = request.settings(saved.trained_with)
    try:
        plain = timm.create_model(name, num_classes=0)
        state, remarks = _own_weights(saved, plain, settings.get("weights"), path)
        settings = _size_in(state, plain) | settings
        classifier = plain.pretrained_cfg.get("classifier")
        head = state.get(f"{classifier[0] if isinstance(classifier, tuple) else classifier}.weight")
        model = timm.create_model(
            name,
            num_classes=0 if head is None else len(head),
            global_pool=settings.get("pool"),
            img_size=settings.get("size") if plain.pretrained_cfg.get("fixed_input_size") else None,
        )
        model.load_state_dict(state)
        model.pretrained_cfg.pop("label_names", None)  # they name other weights' outputs
    except InputError:
        raise
    except (RuntimeError, ValueError, AssertionError, TypeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"{path} does not fit the --model {name}: {cause}. If it was trained with another "
            f"size or pooling, say so, as in --trained-with size=384. {OTHER_WAYS}"
        ) from error
    if unsaid := [key for key in ("pool", "size", "mean", "std") if key not in settings]:
        remarks.append(
            f"{path.name} does not record its {', '.join(unsaid)}, so those of {name} apply. If "
            "it was trained otherwise, say so, as in --trained-with pool=max"
        )
    return model, settings, remarks


def _own_weights(
    saved: Checkpoint, model: Any, asked: str | None, path: Path
) -> tuple[dict[str, torch.Tensor], list[str]]:
    """Of the copies of `model` that a checkpoint holds, the one to run, and remarks on that."""
    copies = saved.copies_of(model.state_dict().keys())
    wanted = [one for one in copies if asked is None or one.startswith(f"{asked.rstrip('.')}.")]
    listed = ", ".join(one.rstrip(".") for one in copies)
    if copies and not wanted:
        raise InputError(f"{path} has no weights under {asked!r}, only under {listed}")
    prefix, remarks = wanted[0] if wanted else "", []
    if len(copies) > 1:
        remarks.append(
            f"{path.name} holds weights under {listed}: using {prefix.rstrip('.')}. "
            "--trained-with weights=NAME chooses"
        )
    matrices = [key for key, tensor in saved.tensors.items() if tensor.ndim == 2]
    if copies and (
        apart := [k for k in matrices if k.endswith(".weight") and not k.startswith(tuple(copies))]
    ):
        remarks.append(
            f"{path.name} also holds {', '.join(apart[:3])}, outside the timm model and not used. "
            "To run a head of your own, save the whole model as ONNX"
        )
    return saved.under(prefix), remarks


def _size_in(state: dict[str, torch.Tensor], model: Any) -> TrainedWith:
    """A ViT that was tuned on other squares has a position embedding for each of their patches."""
    own, saved = getattr(model, "pos_embed", None), state.get("pos_embed")
    patches = getattr(model, "patch_embed", None)
    if saved is None or not isinstance(own, torch.Tensor) or not hasattr(patches, "num_patches"):
        return {}
    count = model.patch_embed.num_patches + saved.shape[1] - own.shape[1]
    if saved.shape == own.shape or count < 1 or math.isqrt(count) ** 2 != count:
        return {}
    return {"size": [math.isqrt(count) * side for side in model.patch_embed.patch_size]}
