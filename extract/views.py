"""Views: the same photo under another resize filter, input size or deliberate change."""

import io
from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image, ImageEnhance, ImageFilter

from .trained_with import SETTINGS, checked

View = dict[str, Any]


def _between(kind: type[float], least: int, most: int) -> tuple[Callable[[str], float], str]:
    def parse(text: str) -> float:
        if not least <= kind(text) <= most:
            raise ValueError(text)
        return kind(text)

    return parse, f"a number from {least} to {most}"


_VIEWS = {
    "filter": SETTINGS["filter"],
    "size": _between(int, 16, 2048),
    "rotate": _between(float, -360, 360),
    "jpeg": _between(int, 1, 100),
    "blur": _between(float, 0, 100),
    "brightness": _between(float, 0, 10),
}


def parse_view(settings: Sequence[str]) -> View:
    """["blur=2", "filter=nearest"] to {"blur": 2.0, "filter": "nearest"}."""
    return checked(dict(setting.partition("=")[::2] for setting in settings), _VIEWS, "--view")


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
