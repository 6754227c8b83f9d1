"""A Hugging Face transformers classifier or encoder, with its own preprocessing and labels."""

import contextlib
import inspect
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from lastlayer.cache import Outputs
from lastlayer.cache.errors import InputError
from lastlayer.extract.trained_with import (
    PREPROCESSING,
    crop_fraction,
    preprocessing_as,
    refuse_others,
)
from lastlayer.extract.views import preprocessing_under
from lastlayer.serve_min import pixels
from lastlayer.serve_min.pixels import Preprocessing

from . import OTHER_WAYS, Request
from .heads import Layer, named_outputs
from .torch_networks import (
    TorchBackbone,
    take_off_head,
    trial_input,
    weights_digest,
    with_imagenet_names,
)

PREFIX = "hf:"
_NO_REMOTE_CODE = {"trust_remote_code": False}


class Features(torch.nn.Module):
    """Pixels to the logits, or what stands in their place, or else the pooled embedding."""

    def __init__(self, model: Any, resized: bool) -> None:
        super().__init__()
        self.model = model
        interpolates = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resized and interpolates else {}

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        result = self.model(pixel_values=pixels, return_dict=True, **self.options)
        found = result.get("logits", result.get("pooler_output"))
        if found is None:
            states = result["last_hidden_state"]
            found = states[:, 0] if states.ndim == 3 else states.mean(dim=(2, 3))
        features: torch.Tensor = found if found.ndim == 2 else found.flatten(1)
        return features


class TransformersBackbone(TorchBackbone):
    libraries = ("torch", "transformers")

    def __init__(self, request: Request) -> None:
        refuse_others(request.trained_with, PREPROCESSING, request.model)
        self.view, self.trained_with = request.view, request.settings({})
        folder = request.place(PREFIX)
        self.checkpoint = folder if request.checkpoint or folder.is_dir() else None
        self.name = PREFIX + folder.name if self.checkpoint else request.model
        if self.checkpoint and not folder.is_dir():
            raise InputError(
                f"there is no model folder {folder}; if it moved, name it with --checkpoint"
            )
        source = str(self.checkpoint or request.model.removeprefix(PREFIX))
        with _loading(source):
            model, classifies = _model(source)
            processor = transformers.AutoImageProcessor.from_pretrained(
                source, backend="pil", **_NO_REMOTE_CODE
            )
            own = _preprocessing(processor)
            self.spec = preprocessing_under(self.view, preprocessing_as(self.trained_with, own))
            self.weights_digest = weights_digest(model)
            resized = (self.spec.height, self.spec.width) != (own.height, own.width)
            self.network, trial = Features(model, resized).eval(), trial_input(self.spec)
            with torch.no_grad():
                layer = take_off_head(model, lambda: self.network(trial)) if classifies else None
                features = self.network(trial)
                if not torch.allclose(features, self.network(trial), atol=1e-4):
                    raise ValueError("it gives other features each time, as it masks at random")
        self.width = features.shape[1]
        self.outputs = _outputs(layer, request, model.config.id2label) if layer else None


load = TransformersBackbone


@contextlib.contextmanager
def _loading(source: str) -> Iterator[None]:
    """Quietly: transformers would list every weight of the text tower that we leave out."""
    log: Any = transformers.logging
    verbosity = log.get_verbosity()
    log.set_verbosity_error()
    try:
        yield
    except (InputError, ModuleNotFoundError):
        raise
    except Exception as error:  # transformers and the hub client raise many types
        cause = " ".join(str(error).split())[:400].rstrip(".")
        raise InputError(f"cannot use {PREFIX}{source}: {cause}. {OTHER_WAYS}") from error
    finally:
        log.set_verbosity(verbosity)


def _model(source: str) -> tuple[Any, bool]:
    """The model, and whether it is a classifier. Of an image-text model, the image tower."""
    config = transformers.AutoConfig.from_pretrained(source, **_NO_REMOTE_CODE)
    saved_as = (config.architectures or [""])[0]
    kind: Any = transformers.AutoModel
    if classifies := "ForImageClassification" in saved_as:
        kind = getattr(transformers, saved_as, transformers.AutoModelForImageClassification)
    else:
        config = getattr(config, "vision_config", config)
    model, loaded = kind.from_pretrained(
        source, config=config, dtype=torch.float32, output_loading_info=True, **_NO_REMOTE_CODE
    )
    # transformers fills what the file lacks with random numbers.
    missing = sorted(key for key in loaded["missing_keys"] if "num_batches_tracked" not in key)
    if missing and all(key.startswith("pooler.") for key in missing):
        model.pooler = None
    elif missing:
        raise ValueError(f"its file lacks the weights {', '.join(missing[:3])}")
    return model.eval(), classifies


def _preprocessing(processor: Any) -> Preprocessing:
    """Whichever resize and crop reproduces the processor: each reads its sizes in its own way."""
    noise = np.random.default_rng(0).integers(0, 256, (150, 450, 3), np.uint8)
    photo = Image.fromarray(noise).resize((900, 300))
    expected = processor(photo, return_tensors="np")["pixel_values"]
    height, width = expected.shape[-2:]
    white = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    mean, std = (
        tuple((np.broadcast_to(values if processor.do_normalize else plain, 3) / white).tolist())
        for values, plain in ((processor.image_mean, 0), (processor.image_std, 1))
    )
    filter_name = Image.Resampling(processor.resample).name.lower()
    plain = Preprocessing(height, width, 1.0, "squash", filter_name, mean, std, floor_margins=True)
    size = processor.size
    side = size.get("shortest_edge") or size.get("height") or height
    for resized in (side, int(side / (getattr(processor, "crop_pct", None) or 1)), side * 8 // 7):
        for mode in ("squash", "center"):
            spec = replace(plain, crop_fraction=crop_fraction(height, resized), crop_mode=mode)
            ours = pixels.normalise(pixels.crop(photo, spec)[None], spec)
            if ours.shape == expected.shape and np.allclose(ours, expected, atol=1e-4):
                return spec
    raise ValueError(
        f"its {type(processor).__name__} does more than resize, crop and normalise, which is all "
        "that the server can do"
    )


def _outputs(layer: Layer, request: Request, labels: dict[int, str]) -> Outputs:
    unnamed = all(name == f"LABEL_{index}" for index, name in labels.items())
    outputs = named_outputs(layer, request.classes, None if unnamed else labels)
    imagenet = with_imagenet_names(outputs)
    alike = sum(ours == theirs for ours, theirs in zip(outputs.names, imagenet.names, strict=True))
    # Its ids and synonyms, where the names are ImageNet's but for a few spellings.
    return imagenet if alike >= 0.99 * len(outputs.names) else outputs
