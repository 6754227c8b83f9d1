"""Photo bytes to model input: the one preprocessing that extraction and serving share."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps

from . import tones
from .errors import PhotoError, PhotoTooLargeError, ServingError
from .formats import MAX_BYTES, blaming_the_file, open_photo, read_photo_bytes

__all__ = [
    "MAX_BYTES",
    "Fit",
    "Photo",
    "PhotoError",
    "PhotoTooLargeError",
    "Preprocessing",
    "crop",
    "decode",
    "decoding",
    "normalise",
    "open_photo",
    "preprocess",
    "read_photo_bytes",
]

Fit = Literal["crop", "pad", "squash"]
FIRST_RULES, CURRENT_RULES = 1, 2
SCALED_DECODING_ABOVE = 4_000_000
# Scaled decoding stops short of the target so that the model's own filter has the last word.
SCALED_DECODING_MARGIN = 1.5
_MAX_RESIZED_PIXELS = 4_000_000
_BLANK_SPREAD = 4
_WHEN_NOT_RECORDED: dict[str, Any] = {"rules": FIRST_RULES, "fit": "crop", "white_levels": {}}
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
        padding is the mean. Stored work keeps them, so they never change.
    fit: "crop" is the weights' own resize and crop; "pad" and "squash" keep the whole photo.
    white_levels: the value of white for each kind of deep sample, as `tones.DeepSamples` names it.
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


def decode(data: bytes, at_least: int, spec: Preprocessing | None = None) -> Photo:
    """Decode a photo by the pixel rules of `spec`, or by the current ones without it.

    A large JPEG is scaled down, keeping both sides above `at_least`.
    """
    with decoding(data, at_least, spec) as photo:
        return photo


@contextlib.contextmanager
def decoding(data: bytes, at_least: int, spec: Preprocessing | None = None) -> Iterator[Photo]:
    """`decode`, with the photo counted against the memory budget until the block ends."""
    yield _load(data, at_least, spec)


def _load(data: bytes, at_least: int, spec: Preprocessing | None) -> Photo:
    image = open_photo(data)
    size = image.size
    if image.width * image.height > SCALED_DECODING_ABOVE:
        side = math.ceil(at_least * SCALED_DECODING_MARGIN)
        image.draft(None, (side, side))
    rgb = _to_rgb(image, data, spec)
    orientation = _orientation(image)
    if orientation in _UPRIGHT:
        rgb = rgb.transpose(_UPRIGHT[orientation])
    return Photo(rgb, *(size[::-1] if orientation >= 5 else size))


def _orientation(image: Image.Image) -> int:
    with contextlib.suppress(Exception):  # broken EXIF must not cost a good image
        value = image.getexif().get(ExifTags.Base.Orientation)
        if value in _UPRIGHT:
            return int(value)
    return 1


def _to_rgb(image: ImageFile.ImageFile, data: bytes, spec: Preprocessing | None) -> Image.Image:
    first_rules = spec is not None and spec.rules == FIRST_RULES
    if tones.is_deep(image):
        samples = tones.read_deep(image, data)
        if first_rules:
            return tones.to_eight_bits_at_full_range(samples).convert("RGB")
        return tones.to_eight_bits(samples, spec.white_levels if spec else {}).convert("RGB")
    with blaming_the_file(data):
        image.load()
        mode = "RGBA" if image.has_transparency_data else "RGB"
        colour = image if image.mode == mode else image.convert(mode)
    return tones.flatten(colour, always_white=first_rules) if mode == "RGBA" else colour


def crop(image: Image.Image, spec: Preprocessing) -> NDArray[np.uint8]:
    """Resize and centre-crop exactly as timm does. Returns (height, width, 3)."""
    resample = Image.Resampling[spec.interpolation.upper()]
    width, height = _resized_size(image.size, spec)
    kept_width, kept_height = min(width, spec.width), min(height, spec.height)
    left, top = round((width - kept_width) / 2), round((height - kept_height) / 2)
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


def _resized_size(size: tuple[int, int], spec: Preprocessing) -> tuple[int, int]:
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
