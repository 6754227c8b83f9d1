"""Where a backbone looked: class activation maps (Zhou et al., 2016; Selvaraju et al., 2017)."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor

from lastlayer.cache.errors import InputError
from lastlayer.serve_min import pixels

from .backbones import Backbone
from .backbones.timm_models import TimmBackbone

_PICTURE_SIDE = 448


@dataclass(frozen=True)
class Explanation:
    top: int
    features: NDArray[np.float32]
    heat: NDArray[np.float32]
    focus: float
    picture: Image.Image


def focus(heat: NDArray[np.float32]) -> float:
    """The share of a map that lies in its hottest tenth: 0.1 when it is even, 1 at one spot."""
    ordered = np.sort(heat, axis=None)[::-1].astype(np.float64)
    tenth = math.ceil(len(ordered) / 10)
    return float(ordered[:tenth].sum() / ordered.sum()) if ordered.any() else 0.1


def explain_photo(
    backbone: Backbone, weight: NDArray[Any], bias: NDArray[Any], data: bytes
) -> Explanation:
    """The evidence for the head's top class, over the crop that the model sees."""
    if not isinstance(backbone, TimmBackbone):
        raise InputError(f"explain cannot look inside {backbone.name}, only inside timm models")
    spec = backbone.spec
    with pixels.decoding(data, max(spec.resize_to), spec) as photo:
        crop = pixels.crop(photo.image, spec)
    layers, features = _forward(backbone, torch.from_numpy(pixels.normalise(crop[None], spec)))
    logits = features[0] @ torch.from_numpy(weight).float().T + torch.from_numpy(bias)
    top = int(logits.argmax())
    coarse = _coarse_map(backbone, layers, logits[top] - logits.mean())
    size = spec.width, spec.height
    heat = np.asarray(Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR))
    return Explanation(top, features.detach().numpy(), heat, focus(heat), _picture(crop, heat))


def _forward(backbone: TimmBackbone, batch: Tensor) -> tuple[list[Tensor], Tensor]:
    """The activations that a map might be read from, latest first, and the features."""
    model, attended = backbone.network.model, []
    with ExitStack() as hooks:
        # A class token takes nothing from the final patches, only from what its last attention
        # reads, and timm calls the layer before every attention norm1.
        for name, layer in model.named_modules():
            if name.endswith(".norm1"):
                hooks.enter_context(
                    layer.register_forward_hook(lambda *call: attended.append(call[-1]))
                )
        unpooled = model.forward_features(batch)
    one_branch = isinstance(unpooled, Tensor)
    return [unpooled, *attended[-1:]] if one_branch else [], backbone.network.pool(unpooled)


def _coarse_map(backbone: TimmBackbone, layers: list[Tensor], score: Tensor) -> NDArray[np.float32]:
    """Activation times gradient (HiResCAM), in the first grid whose places affect `score`.

    Under average pooling this is Grad-CAM. Under attention, Grad-CAM's one gradient for all places
    would light up background that the model ignores.
    """
    for layer in layers:
        (gradient,) = torch.autograd.grad(score, layer, retain_graph=True)
        maps, slopes = (_as_grid(backbone, values[0].detach()) for values in (layer, gradient))
        if maps is not None and slopes is not None and slopes.any():
            return (maps * slopes).sum(dim=2).clamp(min=0).numpy()
    raise InputError(f"{backbone.name} has no spatial layer that explain knows how to read")


def _as_grid(backbone: TimmBackbone, values: Tensor) -> Tensor | None:
    """As (height, width, channels), without any class or register tokens in front."""
    model, spec = backbone.network.model, backbone.spec
    if values.ndim == 3:
        return values if values.shape[0] != model.num_features else values.permute(1, 2, 0)
    for leading in (getattr(model, "num_prefix_tokens", 0), 1) if values.ndim == 2 else ():
        patches = values[leading:]
        height = round(math.sqrt(len(patches) * spec.height / spec.width))
        if height > 1 and height * round(height * spec.width / spec.height) == len(patches):
            return patches.reshape(height, -1, patches.shape[1])
    return None


def _picture(crop: NDArray[np.uint8], heat: NDArray[np.float32]) -> Image.Image:
    """The crop, and beside it the crop under the map."""
    size = (_PICTURE_SIDE, _PICTURE_SIDE * crop.shape[0] // crop.shape[1])
    photo = Image.fromarray(crop).resize(size, Image.Resampling.BICUBIC)
    strength = Image.fromarray((255 * heat / (heat.max() or 1)).astype(np.uint8)).resize(size)
    picture = Image.new("RGB", (2 * size[0], size[1]))
    picture.paste(photo)
    colours = ImageOps.colorize(strength, "#000030", "#ffff40", "#e02020")
    picture.paste(Image.blend(photo, colours, 0.55), (size[0], 0))
    return picture
