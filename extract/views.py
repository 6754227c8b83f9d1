"""Views: the same photo under another resize filter, input size or deliberate change."""

import io
from collections.abc import Sequence
from typing import Any

from PIL import Image, ImageEnhance, ImageFilter

from lastlayer.cache.errors import InputError

View = dict[str, Any]
FILTERS = ("nearest", "box", "bilinear", "hamming", "bicubic", "lanczos")
_RANGES = {
    "size": (int, 16, 2048),
    "rotate": (float, -360, 360),
    "jpeg": (int, 1, 100),
    "blur": (float, 0, 100),
    "brightness": (float, 0, 10),
}


def parse_view(settings: Sequence[str]) -> View:
    """["blur=2", "filter=nearest"] to {"blur": 2.0, "filter": "nearest"}."""
    view: View = {}
    for setting in settings:
        name, _, value = setting.partition("=")
        if name == "filter":
            if value not in FILTERS:
                raise InputError(f"the view {setting!r} needs one of {', '.join(FILTERS)}")
            view[name] = value
            continue
        if name not in _RANGES:
            raise InputError(f"unknown view {name!r}; there are filter, {', '.join(_RANGES)}")
        kind, least, most = _RANGES[name]
        wanted = f"the view {setting!r} needs a number from {least} to {most}"
        try:
            view[name] = kind(value)
        except ValueError as error:
            raise InputError(wanted) from error
        if not least <= view[name] <= most:
            raise InputError(wanted)
    return dict(sorted(view.items()))


def alter(image: Image.Image, view: View) -> Image.Image:
    """Apply a view to the decoded photo, before it is resized."""
    if "rotate" in view:
        quarter_turn = view["rotate"] % 90 == 0
        image = image.rotate(view["rotate"], Image.Resampling.BICUBIC, expand=quarter_turn)
    if "blur" in view:
        image = image.filter(ImageFilter.GaussianBlur(view["blur"]))
    if "brightness" in view:
        image = ImageEnhance.Brightness(image).enhance(view["brightness"])
    if "jpeg" in view:
        encoded = io.BytesIO()
        image.save(encoded, "JPEG", quality=view["jpeg"])
        image = Image.open(encoded)
    return image
