"""A timm model split into the network that makes features and the layer that makes logits."""

import contextlib
import math
from dataclasses import replace
from typing import Any

import timm
import torch

from lastlayer.cache.errors import InputError
from lastlayer.cache.records import LOCAL_MODEL, is_stock_model
from lastlayer.serve_min.pixels import Preprocessing

from ..options import DEFAULT_MODEL
from ..trained_with import TrainedWith, preprocessing_as
from . import OTHER_WAYS, Backbone, Request, loading, torchvision_models, trial_input
from .checkpoints import Checkpoint, read_checkpoint
from .heads import Layer, named_outputs, reproduces
from .middle_layers import choose_layers, pooled, with_middle
from .torch_networks import (
    TorchBackbone,
    downloaded_commit,
    layer_of,
    take_off_head,
    with_imagenet_names,
)

# timm's 518 pixels cost five times as many patches; DINOv2's own linear probes use 224.
_DINOV2 = {"size": [224, 224]}
# Recorded, because earlier caches hold other features for a model with two heads.
_JOINED_HEAD = {"head": "joined"}
_WEIGHT_FILES = (".pth", ".pt", ".ckpt", ".tar", ".bin", ".safetensors")


def load(request: Request) -> Backbone:
    if request.model.casefold().endswith(_WEIGHT_FILES):
        request = replace(request, model="", checkpoint=request.path())
    if not request.checkpoint or request.model.startswith(LOCAL_MODEL):
        return TimmBackbone(request, None)
    saved = read_checkpoint(request.path())
    if torchvision_models.fits(request.model, saved):
        return torchvision_models.TorchvisionBackbone(request, saved)
    return TimmBackbone(request, saved)


class Features(torch.nn.Module):
    """Pixels to the inputs of the last linear layer, followed by the pooled `middle_layers`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.head_is_off = model, False
        self.middle_layers: list[int] = []

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        unpooled, middle = self.layers(pixels)
        return with_middle(self.pool(unpooled), middle)

    def layers(self, pixels: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """The outputs of the last layer before the pooling, and of the middle layers."""
        if not self.middle_layers:
            return self.model.forward_features(pixels), []
        unpooled, middle = self.model.forward_intermediates(pixels, indices=self.middle_layers)
        return unpooled, middle

    def pool(self, unpooled: torch.Tensor) -> torch.Tensor:
        features: torch.Tensor = self.model.forward_head(unpooled, pre_logits=not self.head_is_off)
        return features if features.ndim == 2 else features.flatten(1)


class TimmBackbone(TorchBackbone):
    network: Features
    libraries = ("torch", "timm")

    def __init__(self, request: Request, saved: Checkpoint | None) -> None:
        self.view = request.view
        model = self._from_checkpoint(request, saved) if saved else self._published(request)
        config = timm.data.resolve_model_data_config(model)
        _, height, width = config["input_size"]
        resizing = config["crop_pct"], config["crop_mode"], config["interpolation"]
        spec = Preprocessing(height, width, *resizing, tuple(config["mean"]), tuple(config["std"]))
        self.spec = spec = request.viewed(preprocessing_as(self.trained_with, spec))
        self.identify(model)
        self.network = Features(model).eval()
        trial = torch.from_numpy(trial_input(spec))
        try:
            if "size" in self.view | self.trained_with and hasattr(model, "set_input_size"):
                model.set_input_size(img_size=(spec.height, spec.width))
            # Not inference mode: some models keep what they compute, and explain needs gradients.
            with torch.no_grad():
                layer = self._find_head(model.forward_features(trial), request)
        except (RuntimeError, AssertionError, ValueError) as error:
            raise InputError(
                f"{self.name} cannot run on {spec.width}x{spec.height} RGB: {error}"
            ) from error
        if request.middle:
            self._add_middle_layers(trial)
        own = model.pretrained_cfg.get("label_names")
        self.outputs = named_outputs(layer, request.classes, own) if layer else None
        stock = is_stock_model(self.name, self.checkpoint)
        if stock and self.outputs and not any(self.outputs.names):
            self.outputs = with_imagenet_names(self.outputs)

    def _published(self, request: Request) -> Any:
        """By name, from the hub or from a folder that timm saved."""
        self.trained_with = request.settings(
            _DINOV2 if "dinov2.lvd142m" in request.model else {}, "pool"
        )
        self.name, revision = request.name_and_revision()
        source, options = self.name, {"global_pool": self.trained_with.get("pool")}
        if self.name.startswith(LOCAL_MODEL):
            self.checkpoint = folder = request.path(LOCAL_MODEL)
            if not (folder / "model.safetensors").exists():
                raise InputError(f"{folder} has no model.safetensors, and pickles are not loaded")
            self.name, source, revision = LOCAL_MODEL + folder.name, f"{LOCAL_MODEL}{folder}", None
        with loading(f"{source} with timm"):
            if revision and timm.is_model(source):
                repository = timm.get_pretrained_cfg(source).hf_hub_id
                options["pretrained_cfg_overlay"] = {"hf_hub_id": f"{repository}@{revision}"}
            elif revision:
                source += f"@{revision}"
            model = timm.create_model(source, True, **options)
        if repository := model.pretrained_cfg.get("hf_hub_id"):
            self.revision = downloaded_commit(repository.partition("@")[0], revision)
        self.licence = model.pretrained_cfg.get("license") or ""
        return model

    def _from_checkpoint(self, request: Request, saved: Checkpoint) -> Any:
        self.name, self.checkpoint = _architecture(request, saved), saved.path
        settings = request.settings(saved.trained_with, "pool", "weights")
        keywords = settings.get("model_kwargs", {})
        try:
            plain = timm.create_model(self.name, **keywords | {"num_classes": 0})
            state = saved.weights_for(plain.state_dict(), settings.get("weights"), request.say)
            settings = _size_in(state, plain) | settings
            last = plain.pretrained_cfg.get("classifier")
            head = state.get(f"{last[0] if isinstance(last, tuple) else last}.weight", ())
            given = {"num_classes": len(head), "global_pool": settings.get("pool")}
            if plain.pretrained_cfg.get("fixed_input_size"):
                given["img_size"] = settings.get("size")
            given = {name: value for name, value in given.items() if value is not None}
            model = timm.create_model(self.name, **keywords | given)
            model.load_state_dict(state)
        except InputError:
            raise
        except (RuntimeError, ValueError, AssertionError, TypeError, KeyError) as error:
            cause = f"does not fit the --model {self.name} ({' '.join(str(error).split())[:300]})"
            if not (request.model or saved.model):
                cause = "does not say which architecture it is for"
            raise InputError(
                f"{saved.path} {cause}. Give the file as --checkpoint, its architecture's name in "
                f"timm or torchvision as --model, and any other size as --trained-with size=384. "
                f"{OTHER_WAYS}"
            ) from error
        model.pretrained_cfg.pop("label_names", None)  # they name other weights' outputs
        unsaid = [key for key in ("pool", "size", "mean", "std") if key not in settings]
        if unsaid and not saved.model:
            request.say(
                f"{saved.path.name} does not record its {', '.join(unsaid)}, so those of "
                f"{self.name} apply. If it was trained otherwise, say so, as in --trained-with "
                "pool=max"
            )
        if keywords != (recorded := saved.trained_with.get("model_kwargs", {})):
            request.say(
                f"Warning: {saved.path.name} was trained with {recorded}, which the cache was "
                "made without. --overwrite computes it again with them"
            )
        self.trained_with = settings
        return model

    @torch.no_grad()
    def _add_middle_layers(self, trial: torch.Tensor) -> None:
        """Only where timm gives them, and gives exactly the same features on that road."""
        network = self.network
        features = network(trial)
        with contextlib.suppress(AttributeError, AssertionError, RuntimeError, ValueError):
            network.middle_layers = choose_layers(network.model.forward_intermediates(trial)[1])
            unpooled, middle = network.layers(trial)
            if torch.equal(network.pool(unpooled), features):
                self.middle = [pooled(output).shape[1] for output in middle]
        if not self.middle:
            network.middle_layers = []
        self.width += sum(self.middle)

    def _find_head(self, unpooled: torch.Tensor, request: Request) -> Layer | None:
        """None for a model whose logits are not linear in any features, or that has none."""
        model = self.network.model
        features, logits = self.network.pool(unpooled), model.forward_head(unpooled)
        classifier, layer = model.get_classifier(), None
        if isinstance(classifier, torch.nn.Linear | torch.nn.Conv2d):
            layer = layer_of(classifier)
        if not (layer and reproduces(layer, features.numpy(), logits.numpy())):
            layer = None
            if model.num_classes and (not request.earlier or "head" in self.trained_with):
                layer = take_off_head(model, lambda: model.forward_head(unpooled))
            if layer:
                self.network.head_is_off = True
                self.trained_with |= _JOINED_HEAD
        self.width = self.network.pool(unpooled).shape[1]
        return layer


def _architecture(request: Request, saved: Checkpoint) -> str:
    """The timm name to build. One that the checkpoint records must agree with --model."""
    asked, recorded = request.model, saved.model
    if not recorded or (request.earlier and request.earlier.model == (asked or DEFAULT_MODEL)):
        return asked or DEFAULT_MODEL
    bare, config = recorded.partition(".")[0], timm.get_pretrained_cfg(recorded)
    if asked not in ("", recorded, bare, f"{bare}.{config and config.tag}"):
        raise InputError(
            f"{saved.path} was trained as {recorded}, and --model says {asked}; leave --model out"
        )
    return recorded


def _size_in(state: dict[str, torch.Tensor], model: Any) -> TrainedWith:
    """The square input size that a ViT's number of position embeddings implies, if it is new."""
    own, saved = getattr(model, "pos_embed", None), state.get("pos_embed")
    patches = getattr(model, "patch_embed", None)
    if saved is None or not isinstance(own, torch.Tensor) or not hasattr(patches, "num_patches"):
        return {}
    count = model.patch_embed.num_patches + saved.shape[1] - own.shape[1]
    if saved.shape == own.shape or count < 1 or math.isqrt(count) ** 2 != count:
        return {}
    return {"size": [math.isqrt(count) * side for side in model.patch_embed.patch_size]}
