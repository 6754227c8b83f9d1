"""Composite a transparent picture on a background."""

import numpy as np
from PIL import Image

_WHITE, _BLACK = 255, 0
_VISIBLE_CONTRAST = 32
# White hides a picture if it shows less than this share of what black shows.
_HIDDEN_BELOW = 0.02


def flatten(rgba: Image.Image, always_white: bool) -> Image.Image:
    """On white, unless that hides a picture which black shows."""
    flat = Image.new("RGB", rgba.size)

    def lay_on(background: int) -> int:
        """Returns how many pixels stand out from the background."""
        flat.paste((background,) * 3, (0, 0, *flat.size))
        flat.paste(rgba, mask=rgba)
        stands_out = np.abs(np.arange(256) - background) > _VISIBLE_CONTRAST
        return int((np.reshape(flat.histogram(), (3, 256)) @ stands_out).max())

    on_white = lay_on(_WHITE)
    might_be_hidden = not always_white and on_white < _HIDDEN_BELOW * flat.width * flat.height
    if might_be_hidden and on_white >= _HIDDEN_BELOW * lay_on(_BLACK):
        lay_on(_WHITE)
    return flat
