"""Where a backbone looked: class activation maps (Zhou et al., 2016; Selvaraju et al., 2017)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps

from lastlayer.serve_min import pixels

from .backbone import Backbone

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
    spec = backbone.spec
    crop = pixels.crop(pixels.decode(data, max(spec.resize_to)).image, spec)
    activations, features = _forward(backbone, torch.from_numpy(pixels.normalise(crop[None], spec)))
    logits = features[0] @ torch.from_numpy(weight).float().T + torch.from_numpy(bias)
    top = int(logits.argmax())
    (gradient,) = torch.autograd.grad(logits[top] - logits.mean(), activations)
    maps, slopes = (_as_grid(backbone, values[0].detach()) for values in (activations, gradient))
    coarse = (maps * slopes.mean(dim=(0, 1))).sum(dim=2).clamp(min=0).numpy()
    heat = np.asarray(
        Image.fromarray(coarse).resize((spec.width, spec.height), Image.Resampling.BILINEAR)
    )
    return Explanation(top, features.detach().numpy(), heat, focus(heat), _picture(crop, heat))


def _forward(backbone: Backbone, batch: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The last activations in which every place still affects the answer, and the features."""
    model = backbone.network.model
    unpooled = model.forward_features(batch)
    if unpooled.ndim == 4:
        return unpooled, backbone.network.pool(unpooled)
    if not hasattr(model, "blocks") or not hasattr(model.blocks[-1], "norm1"):
        raise ValueError(f"{backbone.name} has no spatial layer that explain knows how to read")
    # A class token takes nothing from the final patches, so look at what its last attention reads.
    seen: list[torch.Tensor] = []
    with model.blocks[-1].norm1.register_forward_hook(lambda _, __, output: seen.append(output)):
        features = backbone.network(batch)
    return seen[0], features


def _as_grid(backbone: Backbone, values: torch.Tensor) -> torch.Tensor:
    """To (height, width, channels)."""
    model = backbone.network.model
    if values.ndim == 3:
        return values if values.shape[0] != model.num_features else values.permute(1, 2, 0)
    patches = values[getattr(model, "num_prefix_tokens", 0) :]
    height = round(math.sqrt(len(patches) * backbone.spec.height / backbone.spec.width))
    if len(patches) % height:
        raise ValueError(f"the {len(patches)} tokens of {backbone.name} do not form a grid")
    return patches.reshape(height, -1, patches.shape[1])


def _picture(crop: NDArray[np.uint8], heat: NDArray[np.float32]) -> Image.Image:
    """The crop, and beside it the crop under the map."""
    size = (_PICTURE_SIDE, _PICTURE_SIDE * crop.shape[0] // crop.shape[1])
    photo = Image.fromarray(crop).resize(size, Image.Resampling.BICUBIC)
    strength = Image.fromarray((255 * heat / (heat.max() or 1)).astype(np.uint8)).resize(size)
    picture = Image.new("RGB", (2 * size[0], size[1]))
    picture.paste(photo)
    picture.paste(
        Image.blend(photo, ImageOps.colorize(strength, "#000030", "#ffff40", "#e02020"), 0.55),
        (size[0], 0),
    )
    return picture
