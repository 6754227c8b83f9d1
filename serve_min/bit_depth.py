"""Samples of more than 8 bits, and the white level that brings them to 8."""

import re
import struct
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile
from PIL.ExifTags import Base as Tag

from .errors import PhotoError
from .formats import as_photo_errors, load_upright, open_photo, tiff_tags

_FULL_RANGE = 65535
# Resampling leaves values a little past black and white, which are clipped.
_OVERSHOOT = 0.1
_BAND_PIXELS = 2**18


@dataclass(frozen=True)
class DeepSamples:
    """Pillow holds colour at 8 bits only, so deep colour is `image` and its `low_bytes`."""

    image: Image.Image
    low_bytes: Image.Image | None
    kind: str
    declared_white: int | None
    white_is_zero: bool

    def _bands(self) -> Iterator[tuple[int, NDArray[Any]]]:
        """Each band's first row and its values: a whole photo's floats would be too large."""
        width, height = self.image.size
        rows = max(_BAND_PIXELS // width, 1)
        for top in range(0, height, rows):
            box = (0, top, width, min(top + rows, height))
            values = np.asarray(self.image.crop(box))
            if self.low_bytes is not None:
                low = np.asarray(self.low_bytes.crop(box))
                values = values[..., :3].astype(np.uint16) << 8 | np.atleast_3d(low)[..., :3]
            yield top, values

    @cached_property
    def _extremes(self) -> tuple[float, float]:
        ends = np.array([(values.min(), values.max()) for _, values in self._bands()], float)
        if not np.isfinite(ends).all():
            raise PhotoError("unsupported grey values: some are NaN or infinite")
        return ends.min(), ends.max()

    def least_white(self) -> int:
        """The white of the shallowest usual depth that holds the samples: 1, 255, 1023, 4095..."""
        darkest, brightest = self._extremes
        if darkest < -_OVERSHOOT * max(brightest, 1):
            raise PhotoError(
                f"unsupported grey values: they go down to {darkest:g}, and black must be 0"
            )
        white = 1
        while brightest > white * (1 + _OVERSHOOT):
            white = max(4 * white + 3, 255)
        return white

    def to_eight_bits(self, white_levels: Mapping[str, int], first_rules: bool) -> Image.Image:
        """White is the level that the file declares, or else the recorded one, if the values fit.

        Under the first pixel rules it is 1 in floats and 65535 in whole numbers.
        """
        darkest, brightest = self._extremes
        if first_rules:
            white = 1 if self.kind == "float" else _FULL_RANGE
            if darkest < 0 or brightest > white:
                raise PhotoError(
                    f"unsupported grey values: this cache or model was made to read 0 to {white}, "
                    f"and they run from {darkest:g} to {brightest:g}"
                )
            return self._scaled(white, inverted=False)
        least = self.least_white()
        if self.declared_white is None:
            white = max(white_levels.get(self.kind, 0), least)
        elif brightest > (white := self.declared_white):
            white = max(least, _FULL_RANGE)  # stretched to 16 bits, as the PNG standard asks
        return self._scaled(white, self.white_is_zero)

    def _scaled(self, white: int, inverted: bool) -> Image.Image:
        scaled = Image.new("L" if self.low_bytes is None else "RGB", self.image.size)
        for top, values in self._bands():
            band = np.rint(values.astype(np.float32) * (255 / white)).clip(0, 255).astype(np.uint8)
            scaled.paste(Image.fromarray(~band if inverted else band), (0, top))
        if self.image.mode == "RGBA":
            scaled.putalpha(self.image.getchannel("A"))
        return scaled


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode in ("I", "F") or image.mode.startswith("I;16")


def is_deep_colour(image: Image.Image) -> bool:
    """Whether it has 16-bit channels, side by side. Ask before the image is loaded."""
    sixteen_bits = re.fullmatch(r"(RGB[AX]?|LA);16[BLN]", _rawmode(image))
    in_planes = tiff_tags(image).get(Tag.PlanarConfiguration) == 2
    return bool(sixteen_bits) and not in_planes and "transparency" not in image.info


def read_deep(image: Image.Image, data: bytes) -> DeepSamples:
    """Decode deep grey or deep colour. `data` is the file that `image` was opened from, if any."""
    tags = tiff_tags(image)
    with as_photo_errors(data):
        white = _declared_white(image, data)
        low_bytes = _low_bytes(open_photo(data)) if is_deep_colour(image) else None
        # Pillow also opens a PGM and a signed 16-bit TIFF in its 32-bit mode.
        narrow = image.format == "PPM" or tags.get(Tag.BitsPerSample, (32,))[0] != 32
        load_upright(image)
    kind = {"F": "float", "I": "16-bit" if narrow else "32-bit"}.get(image.mode, "16-bit")
    return DeepSamples(image, low_bytes, kind, white, tags.get(Tag.PhotometricInterpretation) == 0)


def _declared_white(image: Image.Image, data: bytes) -> int | None:
    """The white of the depth that the file states, if that is under 16 bits."""
    tags = tiff_tags(image)
    bits = tags.get(Tag.BitsPerSample, (16,))[0]
    if image.format == "PPM":
        return image.info.get("white")
    if image.format == "PNG":
        bits = _significant_bits(data) or bits
    # Some writers put the brightest pixel in this tag, so only the top of a depth counts.
    stated = int(np.max(tags.get(Tag.MaxSampleValue, 0)))
    if image.mode != "F" and stated >= 255 and stated.bit_count() == stated.bit_length():
        bits = min(bits, stated.bit_length())
    return 2**bits - 1 if bits < 16 else None


def _significant_bits(png: bytes) -> int | None:
    """From the sBIT chunk, which Pillow does not keep."""
    start = 8
    while True:
        length, name = struct.unpack_from(">I4s", png, start)
        if name in (b"sBIT", b"IDAT"):
            return png[start + 8] if name == b"sBIT" else None
        start += length + 12


def _rawmode(image: Image.Image) -> str:
    arguments = image.tile[0].args if isinstance(image, ImageFile.ImageFile) and image.tile else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _low_bytes(image: ImageFile.ImageFile) -> Image.Image:
    """Pillow keeps each sample's high byte; told the opposite byte order, it keeps the low one."""
    rawmode = _rawmode(image)
    little_endian = rawmode[-1] == "L" or (rawmode[-1] == "N" and sys.byteorder == "little")
    grey_and_alpha = rawmode == "LA;16B"  # has no opposite, but its four bytes read as RGBA
    swapped = "RGBA" if grey_and_alpha else rawmode[:-1] + ("B" if little_endian else "L")
    image.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in image.tile
    ]
    load_upright(image)
    return image.getchannel("G") if grey_and_alpha else image
