"""A file's samples to 8-bit RGB: deep samples against a white level, transparency on a ground."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile
from PIL.ExifTags import Base as Tag

from .errors import PhotoError
from .formats import blaming_the_file

# Resampling leaves values a little past black and white, which are clipped.
_OVERSHOOT = 0.1
_VISIBLE_CONTRAST = 32
# A picture that shows less than this share of itself on white is hidden by white.
_HIDDEN_BELOW = 0.02


@dataclass(frozen=True)
class DeepSamples:
    """Samples of more than 8 bits, whose white the container alone does not tell."""

    values: NDArray[Any]
    kind: str
    declared_white: int | None
    white_is_zero: bool

    def white_level(self) -> int:
        """The white of the shallowest usual depth that holds the samples: 1, or 8, 10, 12… bits."""
        darkest, brightest = float(self.values.min()), float(self.values.max())
        if not np.isfinite([darkest, brightest]).all():
            raise PhotoError("unsupported grey values: some are NaN or infinite")
        white = 1
        while brightest > white * (1 + _OVERSHOOT):
            white = max(4 * white + 3, 255)
        if darkest < -white * _OVERSHOOT:
            raise PhotoError(
                f"unsupported grey values: they go down to {darkest:g}, and black must be 0"
            )
        return white


def is_deep(image: Image.Image) -> bool:
    return image.mode in ("I", "F") or image.mode.startswith("I;16")


def read_deep(image: ImageFile.ImageFile, data: bytes) -> DeepSamples:
    """Decode an image that `is_deep` and has not been loaded."""
    tags = getattr(image, "tag_v2", {})
    bits = tags.get(Tag.BitsPerSample, (16,))[0]
    kind = "float" if image.mode == "F" else "32-bit" if bits == 32 else "16-bit"
    with blaming_the_file(data):
        values = np.asarray(image)
    white_is_zero = tags.get(Tag.PhotometricInterpretation) == 0
    return DeepSamples(values, kind, None, white_is_zero)


def to_eight_bits(samples: DeepSamples, white_levels: Mapping[str, int]) -> Image.Image:
    """Against the white that the file declares, or else the recorded one if that holds it."""
    own = samples.white_level()
    white = samples.declared_white or max(white_levels.get(samples.kind, 0), own)
    return _scaled(samples.values, white, samples.white_is_zero)


def to_eight_bits_at_full_range(samples: DeepSamples) -> Image.Image:
    """The first pixel rules: white is 1 in floats and 65535 in whole numbers."""
    white = 1 if samples.kind == "float" else 65535
    if not (samples.values.min() >= 0 and samples.values.max() <= white):
        raise PhotoError(f"unsupported grey values: they lie outside 0 to {white}")
    return _scaled(samples.values, white, inverted=False)


def _scaled(values: NDArray[Any], white: int, inverted: bool) -> Image.Image:
    tones = np.empty(values.shape, np.uint8)
    rows = max(2**20 // values.shape[1], 1)  # in bands: floats of a whole photo are large
    for top in range(0, len(values), rows):
        band = values[top : top + rows].astype(np.float32) * (255 / white)
        tones[top : top + rows] = np.rint(band).clip(0, 255)
    return Image.fromarray(np.invert(tones, out=tones) if inverted else tones)


def flatten(rgba: Image.Image, always_white: bool) -> Image.Image:
    """On white, unless that hides a picture which black shows."""
    flat = Image.new("RGB", rgba.size)

    def pixels_shown_on(ground: int) -> int:
        flat.paste((ground,) * 3, (0, 0, *flat.size))
        flat.paste(rgba, mask=rgba)
        stands_out = np.abs(np.arange(256) - ground) > _VISIBLE_CONTRAST
        return int((np.reshape(flat.histogram(), (3, 256)) @ stands_out).max())

    on_white = pixels_shown_on(255)
    if always_white or on_white >= _HIDDEN_BELOW * flat.width * flat.height:
        return flat
    if on_white >= _HIDDEN_BELOW * pixels_shown_on(0):
        pixels_shown_on(255)
    return flat
