"""Where a backbone looked: class activation maps (Zhou et al., 2016; Selvaraju et al., 2017)."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from lastlayer.cache.errors import InputError
from lastlayer.serve_min import pixels

from .backbones import Backbone

if TYPE_CHECKING:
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
    if "timm" not in backbone.libraries:
        raise InputError(
            f"explain cannot look inside {backbone.name}, only inside timm models such as "
            "convnext, dinov2 and mobilenet"
        )
    from .activation_maps import top_class_map  # the refusal above must not need torch

    spec = backbone.spec
    with pixels.decoding(data, max(spec.resize_to), spec) as photo:
        crop = pixels.crop(photo.image, spec)
    batch = pixels.normalise(crop[None], spec)
    in_torch = cast("TimmBackbone", backbone.loaded())
    top, features, coarse = top_class_map(in_torch, weight, bias, batch)
    size = spec.width, spec.height
    heat = np.asarray(Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR))
    return Explanation(top, features, heat, focus(heat), _picture(crop, heat))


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
