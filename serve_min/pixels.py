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
from PIL import ExifTags, Image, ImageFile, ImageOps

from . import bit_depth
from .errors import PhotoError as PhotoError
from .errors import PhotoTooLargeError, ServingError
from .formats import MAX_BYTES as MAX_BYTES
from .formats import blaming_the_file, decodes_in_strips, open_photo, tiff_tags
from .formats import read_photo_bytes as read_photo_bytes
from .memory import PROCESS_BUDGET, MemoryBudget
from .transparency import flatten

Fit = Literal["crop", "pad", "squash"]
Opened = tuple[ImageFile.ImageFile, tuple[int, int]]
FIRST_RULES, CURRENT_RULES = 1, 2
SCALED_DECODING_ABOVE = 4_000_000
# Scaled decoding keeps this much more than the resize needs, so the model's filter finishes.
SCALED_DECODING_MARGIN = 1.5
_MAX_RESIZED_PIXELS = 4_000_000
_BLANK_SPREAD = 4
_PREVIEW_SIDE = 640
# Above the peaks of Pillow and its decoders, for an ordinary photo and for the costliest kinds.
_BYTES_A_PIXEL, _BYTES_A_COSTLY_PIXEL = 12.5, 22
_THINNEST = 16  # a thin strip's resize weights take as much memory as this many rows would
_DEEP_AV1 = re.compile(rb"av1C\x81.[\x40-\x7f]", re.DOTALL)  # Pillow does not tell an AVIF's depth
_WHEN_NOT_RECORDED: dict[str, Any] = {
    "rules": FIRST_RULES,
    "fit": "crop",
    "white_levels": {},
    "floor_margins": False,
}
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Preprocessing:
    """timm's evaluation transform for one set of weights, and the pixel rules of one cache.

    rules: under FIRST_RULES deep grey spans its container, transparency always lies on white and
        padding is the mean. Stored caches and models use them, so they never change.
    fit: "crop" is the weights' own resize and crop; "pad" and "squash" keep the whole photo.
    white_levels: the value of white for "16-bit", "32-bit" and "float" samples.
    floor_margins: half of an odd margin is rounded down, as transformers does, and not to even.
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
    data: bytes,
    at_least: int,
    spec: Preprocessing | None = None,
    budget: MemoryBudget = PROCESS_BUDGET,
) -> Iterator[Photo]:
    """`decode`, with the photo counted against `budget` until the block ends."""
    with reserved_for(data, at_least, budget) as opened:
        yield _load(data, at_least, spec, opened)


@contextlib.contextmanager
def reserved_for(
    data: bytes, at_least: int, budget: MemoryBudget = PROCESS_BUDGET
) -> Iterator[Opened | None]:
    """Wait for the memory that this photo needs, and hold it until the block ends.

    An RGB JPEG is handed on, open. Holding on to other kinds would cost a copy of them.
    """
    with budget.decoding(to_open := 3 * len(data)):  # some decoders copy the file to read its size
        image, size = _open_scaled(data, at_least)
        needed = _memory_needed(image, size, data)
        opened = (image, size) if image.format == "JPEG" and image.mode == "RGB" else None
        del image
    if budget.strict and needed + len(data) > budget.total:
        raise PhotoTooLargeError(
            f"decoding this photo would take {(needed + len(data)) / 1e6:,.0f} MB, above the limit "
            f"of {budget.total / 1e6:,.0f} MB: send it smaller, or as a JPEG"
        )
    with budget.decoding(max(needed, to_open)):
        yield opened


def _memory_needed(image: ImageFile.ImageFile, full_size: tuple[int, int], data: bytes) -> int:
    """The pixels that will be decoded, at a flat rate."""
    scaled = image.size != full_size and decodes_in_strips(image, data)
    shorter, longer = sorted(image.size if scaled else full_size)
    with blaming_the_file(data):  # a damaged header holds values of any type
        costly = (
            image.format == "WEBP"
            or bit_depth.is_deep_colour(image)
            or (image.format in ("AVIF", "HEIF", "TIFF") and image.has_transparency_data)
            or (image.info.get("bit_depth", 8), image.info.get("chroma", 420)) != (8, 420)
            or (image.format == "AVIF" and _DEEP_AV1.search(data, endpos=2**16))
        )
    rate = _BYTES_A_COSTLY_PIXEL if costly else _BYTES_A_PIXEL
    copied = len(data) if image.format in ("AVIF", "HEIF", "WEBP") else 0
    return int(rate * longer * max(shorter, _THINNEST)) + copied


def _open_scaled(data: bytes, at_least: int) -> Opened:
    """The image, set to decode at a fraction of its size where it can, and its full size."""
    image = open_photo(data)
    size = image.size
    if image.width * image.height > SCALED_DECODING_ABOVE:
        side = math.ceil(at_least * SCALED_DECODING_MARGIN)
        with blaming_the_file(data):
            image.draft(None, (side, side))
    return image, size


def _load(data: bytes, at_least: int, spec: Preprocessing | None, opened: Opened | None) -> Photo:
    # Each step rebinds `image`, which frees the copy before it.
    image: Image.Image
    image, size = opened or _open_scaled(data, at_least)
    first_rules = spec is not None and spec.rules == FIRST_RULES and _read_by_first_rules(image)
    image, orientation = _eight_bits(image, data, first_rules, spec.white_levels if spec else {})
    image = _opaque(image, first_rules)
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
    return Photo(image, *(size[::-1] if orientation >= 5 else size))


def _read_by_first_rules(image: Image.Image) -> bool:
    """Format 1 could not open PPM or big-endian WhiteIsZero, so those follow the current rules."""
    white_is_zero = tiff_tags(image).get(ExifTags.Base.PhotometricInterpretation) == 0
    return image.format != "PPM" and not (image.mode == "I;16B" and white_is_zero)


def _eight_bits(
    image: ImageFile.ImageFile, data: bytes, first_rules: bool, white_levels: dict[str, int]
) -> tuple[Image.Image, int]:
    """The decoded picture, and its EXIF orientation."""
    if bit_depth.is_deep_grey(image) or (not first_rules and bit_depth.is_deep_colour(image)):
        samples = bit_depth.read_deep(image, data)
        return bit_depth.to_eight_bits(samples, white_levels, first_rules), _orientation(image)
    with blaming_the_file(data):
        image.load()
    return image, _orientation(image)


def _opaque(image: Image.Image, first_rules: bool) -> Image.Image:
    with blaming_the_file():
        mode = "RGBA" if image.has_transparency_data else "RGB"
        image = image if image.mode == mode else image.convert(mode)
    return flatten(image, always_white=first_rules) if mode == "RGBA" else image


def _orientation(loaded: Image.Image) -> int:
    with contextlib.suppress(Exception):  # broken EXIF must not cost a good image
        if (orientation := loaded.getexif().get(ExifTags.Base.Orientation)) in _UPRIGHT:
            return int(orientation)
    return 1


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


def preprocess(data: bytes, spec: Preprocessing) -> NDArray[np.float32]:
    """One photo's bytes to a batch of one."""
    with decoding(data, max(spec.resize_to), spec) as photo:
        return normalise(crop(photo.image, spec)[None], spec)


def preprocess_image(image: Image.Image | NDArray[Any], spec: Preprocessing) -> NDArray[np.float32]:
    """`preprocess` for a picture that is already decoded, which is left as it is."""
    if isinstance(image, np.ndarray):
        image = _from_array(image)
    if not (image.width and image.height):
        raise PhotoError("the image has no pixels")
    with blaming_the_file():
        image.load()
    orientation, first_rules = _orientation(image), spec.rules == FIRST_RULES
    if bit_depth.is_deep_grey(image):
        image = bit_depth.to_eight_bits(bit_depth.of_image(image), spec.white_levels, first_rules)
    image = _opaque(image, first_rules)
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
    return normalise(crop(image, spec)[None], spec)


def _from_array(array: NDArray[Any]) -> Image.Image:
    """Floats are refused: they may be 0 to 1, 0 to 255, normalised, or not pixels at all."""
    if array.shape[2:] == (1,):
        array = array[..., 0]
    grey = array.ndim == 2 and array.dtype in (np.uint8, np.uint16)
    if not (grey or (array.shape[2:] in ((3,), (4,)) and array.dtype == np.uint8)):
        raise PhotoError(
            "an image array is uint8 RGB or RGBA of shape (height, width, channels), or uint8 or "
            f"uint16 grey, not {array.dtype} of shape {array.shape}"
        )
    return Image.fromarray(array)
