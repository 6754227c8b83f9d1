"""Photo bytes to model input: the one preprocessing that extraction and serving share."""

import base64
import contextlib
import io
import math
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from . import bit_depth
from .errors import PhotoError as PhotoError
from .errors import PhotoTooLargeError, ServingError
from .formats import (
    as_photo_errors,
    channel_pages,
    decodes_in_strips,
    load_upright,
    open_photo,
    tiff_tags,
)
from .formats import read_photo_bytes as read_photo_bytes
from .memory import PROCESS_BUDGET, MemoryBudget
from .transparency import flatten

Fit = Literal["crop", "pad", "squash"]
Picture = bytes | Image.Image | NDArray[Any]
FIRST_RULES, CURRENT_RULES = 1, 2
SCALED_DECODING_ABOVE = 4_000_000
# Scaled decoding keeps this much more than the resize needs, so the model's filter finishes.
SCALED_DECODING_MARGIN = 1.5
_MAX_RESIZED_PIXELS = 4_000_000
_BLANK_SPREAD = 4
_PREVIEW_SIDE = 640
# Above the peaks of Pillow and its decoders. The higher rate alone would refuse a phone's
# 48-megapixel HEIC, and the lower alone would let a WebP take the server past 1 GB.
_BYTES_A_PIXEL, _BYTES_A_COSTLY_PIXEL = 12.5, 22
_THINNEST = 16  # a thin strip's resize weights take as much memory as this many rows would
_DEEP_AV1 = re.compile(rb"av1C\x81.[\x40-\x7f]", re.DOTALL)  # Pillow does not tell an AVIF's depth
_WHEN_NOT_RECORDED: dict[str, Any] = {
    "rules": FIRST_RULES,
    "fit": "crop",
    "white_levels": {},
    "floor_margins": False,
    "merge_pages": False,
}


@dataclass(frozen=True)
class Preprocessing:
    """timm's evaluation transform for one set of weights, and the pixel rules of one cache.

    rules: under FIRST_RULES deep grey spans its container, transparency always lies on white and
        padding is the mean. Stored caches and models use them, so they never change.
    fit: "crop" is the weights' own resize and crop; "pad" and "squash" keep the whole photo.
    white_levels: the value of white for "16-bit", "32-bit" and "float" samples.
    floor_margins: half of an odd margin is rounded down, as transformers does, and not to even.
    merge_pages: a TIFF's first two or three grey pages are its red, green and blue.
    """

    height: int
    width: int
    crop_fraction: float
    crop_mode: str
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    rules: int = CURRENT_RULES
    fit: Fit = "crop"
    white_levels: dict[str, int] = field(default_factory=dict, hash=False)
    floor_margins: bool = False
    merge_pages: bool = False

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        fields = _WHEN_NOT_RECORDED | fields
        if fields["rules"] > CURRENT_RULES:
            raise ServingError(f"pixel rules {fields['rules']} are too new: upgrade lastlayer")
        return cls(**{**fields, "mean": tuple(fields["mean"]), "std": tuple(fields["std"])})

    def to_json(self) -> dict[str, Any]:
        """What a cache or model records; `from_json` and then this gives back the same dict."""
        fields = asdict(self) | {"mean": list(self.mean), "std": list(self.std)}
        return {
            name: value for name, value in fields.items() if value != _WHEN_NOT_RECORDED.get(name)
        }

    @property
    def resize_mode(self) -> str:
        """timm's crop mode that gives this fit."""
        return {"crop": self.crop_mode, "pad": "border", "squash": "squash"}[self.fit]

    @property
    def resize_to(self) -> tuple[int, int]:
        """Width and height before the crop."""
        fraction = self.crop_fraction if self.fit == "crop" else 1
        return math.floor(self.width / fraction), math.floor(self.height / fraction)


@dataclass(frozen=True)
class Photo:
    """An upright RGB image and the full size of the photo, which scaled decoding reduces."""

    image: Image.Image
    width: int
    height: int

    @property
    def blank(self) -> bool:
        """Whether it decoded to one flat colour."""
        present = np.reshape(self.image.histogram(), (3, 256))
        return all(np.ptp(np.flatnonzero(channel)) <= _BLANK_SPREAD for channel in present)

    def preview(self) -> str:
        """A data URL, since browsers show neither HEIC nor TIFF, and some WebP sideways."""
        shrink, file = max(*self.image.size, _PREVIEW_SIDE) / _PREVIEW_SIDE, io.BytesIO()
        width, height = (max(round(side / shrink), 1) for side in self.image.size)
        small = self.image.resize((width, height), reducing_gap=2)
        small.info.clear()
        small.save(file, "JPEG", quality=80)
        return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def decode(data: bytes, at_least: int, spec: Preprocessing | None = None) -> Photo:
    """Decode a photo by the pixel rules of `spec`, or by the current ones without it.

    A large JPEG is scaled down, keeping both sides above `at_least`.
    """
    with decoding(data, at_least, spec) as photo:
        return photo


@contextlib.contextmanager
def decoding(
    given: Picture,
    at_least: int,
    spec: Preprocessing | None = None,
    budget: MemoryBudget = PROCESS_BUDGET,
) -> Iterator[Photo]:
    """`decode`, with the photo's memory counted against `budget` until the block ends."""
    if not isinstance(given, bytes):
        image = _merged_pages(given, spec) or _upright_rgb(as_new_image(given), b"", spec)
        yield Photo(image, *image.size)
        return
    with reserved_for(given, at_least, budget) as full_size:
        merged = _merged_pages(given, spec)
        image = merged or _upright_rgb(_scaled(open_photo(given), at_least), given, spec)
        yield Photo(image, *sorted(full_size, reverse=image.width > image.height))


@contextlib.contextmanager
def reserved_for(
    data: bytes, at_least: int, budget: MemoryBudget = PROCESS_BUDGET
) -> Iterator[tuple[int, int]]:
    """Wait for the memory that this photo needs, hold it in the block, and yield the photo's size.

    The photo is not kept open while it waits, since some decoders hold a copy of the file.
    """
    with budget.decoding(to_open := 3 * len(data)):
        needed, full_size = _read_header(data, at_least)
    if budget.strict and needed + len(data) > budget.total:
        raise PhotoTooLargeError(
            f"decoding this photo would take {(needed + len(data)) / 1e6:,.0f} MB, above the limit "
            f"of {budget.total / 1e6:,.0f} MB: send it smaller, or as a JPEG"
        )
    with budget.decoding(max(needed, to_open)):
        yield full_size


def _read_header(data: bytes, at_least: int) -> tuple[int, tuple[int, int]]:
    """The most bytes that decoding takes, and the photo's full size."""
    image = open_photo(data)
    decoded_size = full_size = image.size
    if _scaled(image, at_least).size != full_size and decodes_in_strips(image, data):
        decoded_size = image.size
    with as_photo_errors(data):  # a damaged header holds values of any type
        costly = (
            image.format == "WEBP"
            or bit_depth.is_deep_colour(image)
            or (image.format in ("AVIF", "HEIF", "TIFF") and image.has_transparency_data)
            or (image.info.get("bit_depth", 8), image.info.get("chroma", 420)) != (8, 420)
            or (image.format == "AVIF" and _DEEP_AV1.search(data, endpos=2**16))
        )
    rate = _BYTES_A_COSTLY_PIXEL if costly else _BYTES_A_PIXEL
    copied = len(data) if image.format in ("AVIF", "HEIF", "WEBP") else 0
    return int(rate * max(decoded_size) * max(min(decoded_size), _THINNEST)) + copied, full_size


def _scaled(image: Image.Image, at_least: int) -> Image.Image:
    """The open image, set to decode at a fraction of its size if it is a large JPEG."""
    if image.width * image.height > SCALED_DECODING_ABOVE:
        side = math.ceil(at_least * SCALED_DECODING_MARGIN)
        with as_photo_errors():
            image.draft(None, (side, side))
    return image


def as_new_image(given: Image.Image | NDArray[Any]) -> Image.Image:
    """Float arrays are refused: they may be 0 to 1, 0 to 255, normalised, or not pixels at all."""
    if 0 in (given.size if isinstance(given, Image.Image) else given.shape):
        raise PhotoError("the image has no pixels")
    if isinstance(given, Image.Image):
        with as_photo_errors():
            return given.copy()
    array = given[..., 0] if given.shape[2:] == (1,) else given
    grey = array.ndim == 2 and array.dtype in (np.uint8, np.uint16)
    if not (grey or (array.shape[2:] in ((3,), (4,)) and array.dtype == np.uint8)):
        raise PhotoError(
            "an image array is uint8 RGB or RGBA of shape (height, width, channels), or uint8 or "
            f"uint16 grey, not {array.dtype} of shape {array.shape}"
        )
    return Image.fromarray(array)


def _merged_pages(given: Picture, spec: Preprocessing | None) -> Image.Image | None:
    """A TIFF's channel pages as one RGB image, or None if they are not to be merged."""
    if not (spec and spec.merge_pages) or isinstance(given, np.ndarray):
        return None
    image = open_photo(given) if isinstance(given, bytes) else given
    if (count := channel_pages(image)) == 1:
        return None
    channels: list[Image.Image] = []
    for page in reversed(range(count)):  # ends on the first page, as the caller's image began
        with as_photo_errors():
            image.seek(page)
        if bit_depth.is_deep_grey(image):
            samples = bit_depth.read_deep(image, b"")
            channels.insert(0, samples.to_eight_bits(spec.white_levels, first_rules=False))
        else:
            with as_photo_errors():
                channels.insert(0, image.copy())
    if count == 2:
        channels.append(Image.new("L", channels[0].size))
    return Image.merge("RGB", channels)


def _upright_rgb(image: Image.Image, data: bytes, spec: Preprocessing | None) -> Image.Image:
    """Each step rebinds `image`, which frees the copy before it unless the caller holds that."""
    first_rules = spec is not None and spec.rules == FIRST_RULES and _read_by_first_rules(image)
    if bit_depth.is_deep_grey(image) or (not first_rules and bit_depth.is_deep_colour(image)):
        white_levels = spec.white_levels if spec else {}
        image = bit_depth.read_deep(image, data).to_eight_bits(white_levels, first_rules)
    with as_photo_errors(data):
        load_upright(image)
        mode = "RGBA" if image.has_transparency_data else "RGB"
        image = image if image.mode == mode else image.convert(mode)
    return flatten(image, always_white=first_rules) if mode == "RGBA" else image


def _read_by_first_rules(image: Image.Image) -> bool:
    """Format 1 could not open PPM or big-endian WhiteIsZero, so those follow the current rules."""
    white_is_zero = tiff_tags(image).get(ExifTags.Base.PhotometricInterpretation) == 0
    return image.format != "PPM" and not (image.mode == "I;16B" and white_is_zero)


def crop(image: Image.Image, spec: Preprocessing) -> NDArray[np.uint8]:
    """Resize and centre-crop exactly as timm does. Returns (height, width, 3)."""
    resample = Image.Resampling[spec.interpolation.upper()]
    width, height = resized_size(image.size, spec)
    kept_width, kept_height = min(width, spec.width), min(height, spec.height)
    margins = width - kept_width, height - kept_height
    left, top = (margin // 2 if spec.floor_margins else round(margin / 2) for margin in margins)
    right, bottom = left + kept_width, top + kept_height
    if width * height > _MAX_RESIZED_PIXELS and spec.resize_mode == "center":
        # A thin strip would be enlarged to gigabytes, so only the part that is kept is resized.
        x, y = image.width / width, image.height / height
        box = (left * x, top * y, min(right * x, image.width), min(bottom * y, image.height))
        kept = image.resize((kept_width, kept_height), resample, box)
    else:
        kept = image.resize((width, height), resample).crop((left, top, right, bottom))
    across, down = spec.width - kept_width, spec.height - kept_height
    border = (across // 2, down // 2, (across + 1) // 2, (down + 1) // 2)
    # The first rules pad with the mean in every mode, but leave a border of one pixel black.
    with_mean = max(across, down) > 1 if spec.rules == FIRST_RULES else spec.resize_mode == "border"
    fill = tuple(round(255 * channel) for channel in spec.mean) if with_mean else "black"
    return np.asarray(ImageOps.expand(kept, border, fill))


def resized_size(size: tuple[int, int], spec: Preprocessing) -> tuple[int, int]:
    """Width and height after the resize and before the crop."""
    (width, height), (to_width, to_height) = size, spec.resize_to
    if spec.resize_mode == "squash":
        return to_width, to_height
    if spec.resize_mode == "center" and to_width == to_height:
        longer = int(to_width * max(size) / min(size))
        return (to_width, longer) if width <= height else (longer, to_height)
    fit = max if spec.resize_mode == "border" else min
    ratio = fit(width / to_width, height / to_height)
    return max(round(width / ratio), 1), max(round(height / ratio), 1)


def normalise(crops: NDArray[np.uint8], spec: Preprocessing) -> NDArray[np.float32]:
    """(batch, height, width, 3) bytes to the (batch, 3, height, width) floats a model takes."""
    pixels = crops.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    pixels /= 255
    pixels -= np.array(spec.mean, np.float32)[:, None, None]
    pixels /= np.array(spec.std, np.float32)[:, None, None]
    return pixels


def preprocess(given: Picture, spec: Preprocessing) -> NDArray[np.float32]:
    """One photo as a batch of one."""
    with decoding(given, max(spec.resize_to), spec) as photo:
        return normalise(crop(photo.image, spec)[None], spec)
