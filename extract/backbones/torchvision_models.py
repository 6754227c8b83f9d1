"""A checkpoint of a torchvision classifier, where timm names its parameters differently."""

import timm
import torch
from torchvision import models  # type: ignore[import-untyped]

from lastlayer.cache.errors import InputError

from ..trained_with import stated_preprocessing
from . import Request, trial_input
from .checkpoints import Checkpoint
from .heads import named_outputs
from .torch_networks import TorchBackbone, take_off_head

# Whether these rescale their input depends on how training began, which weights do not show.
_AMBIGUOUS = ("googlenet", "inception_v3")


def fits(name: str, saved: Checkpoint) -> bool:
    """Whether the weights are for torchvision's model of this name, and not for timm's."""
    if name not in models.list_models(models) or name in _AMBIGUOUS:
        return False
    keys = models.get_model(name).state_dict().keys()
    is_timms = timm.is_model(name) and timm.create_model(name).state_dict().keys() == keys
    return not is_timms and saved.weights_for(keys, None, lambda message: None).keys() >= keys


class TorchvisionBackbone(TorchBackbone):
    libraries = ("torch", "torchvision")

    def __init__(self, request: Request, saved: Checkpoint) -> None:
        self.name, self.checkpoint, self.view = request.model, saved.path, request.view
        own = models.get_model_weights(self.name).DEFAULT.transforms()
        stock = {"size": own.crop_size * 2, "resize": own.resize_size[0], "mean": own.mean}
        stock |= {"std": own.std, "filter": own.interpolation.value}
        self.trained_with = settings = request.settings({}, "weights")
        if {"size", "crop_pct"} & settings.keys():
            del stock["resize"]  # it would not suit another crop
        spec = stated_preprocessing(stock | settings, f"{saved.path.name} records no resize")
        self.spec = request.viewed(spec)
        keys = list(models.get_model(self.name).state_dict())
        state = saved.weights_for(keys, settings.get("weights"), request.say)
        self.network = model = models.get_model(self.name, num_classes=len(state[keys[-1]])).eval()
        trial = torch.from_numpy(trial_input(self.spec))
        try:
            model.load_state_dict(state)
            self.identify(model)
            with torch.no_grad():
                layer = take_off_head(model, lambda: model(trial))
                self.width = model(trial).shape[1]
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"{saved.path} does not fit {self.name}: {error}") from error
        self.outputs = named_outputs(layer, request.classes) if layer else None
        if assumed := {name: value for name, value in stock.items() if name not in settings}:
            request.say(
                f"{saved.path.name} records no preprocessing, so torchvision's applies: {assumed}. "
                "If it was trained otherwise, say so with --trained-with"
            )
