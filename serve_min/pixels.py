"""Photo bytes to model input: the one preprocessing that extraction and serving share."""

import contextlib
import io
import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from .errors import ServingError

MAX_BYTES = 64 * 2**20
MAX_PIXELS = 64_000_000
# A JPEG is decoded at a fraction of its size, so a 200-megapixel phone photo is affordable.
MAX_JPEG_PIXELS = 256_000_000
SCALED_DECODING_ABOVE = 4_000_000
# Scaled decoding stops short of the target so that the model's own filter has the last word.
SCALED_DECODING_MARGIN = 1.5
FORMATS = ("JPEG", "PNG", "HEIF", "AVIF", "WEBP", "GIF", "TIFF", "BMP")
_MAX_RESIZED_PIXELS = 4_000_000
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener(thumbnails=False)
Image.MAX_IMAGE_PIXELS = MAX_JPEG_PIXELS
# Photos past the limits get our own refusal, and damaged metadata does not affect an answer.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")


class PhotoError(ServingError):
    """The bytes are not a photo that can be read; the message says why."""


class PhotoTooLargeError(PhotoError):
    """The photo is past the byte or pixel limit."""


@dataclass(frozen=True)
class Preprocessing:
    """timm's evaluation transform for one set of weights."""

    height: int
    width: int
    crop_fraction: float
    crop_mode: str
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(**{**fields, "mean": tuple(fields["mean"]), "std": tuple(fields["std"])})

    @property
    def resize_to(self) -> tuple[int, int]:
        """Width and height before the crop."""
        return (
            math.floor(self.width / self.crop_fraction),
            math.floor(self.height / self.crop_fraction),
        )


@dataclass(frozen=True)
class Photo:
    """An upright RGB image and the full size of the photo, which scaled decoding reduces."""

    image: Image.Image
    width: int
    height: int


def read_photo_bytes(path: Path) -> bytes:
    try:
        check_byte_count(path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise PhotoError(error.strerror or str(error)) from error


def check_byte_count(count: int) -> None:
    if count > MAX_BYTES:
        raise PhotoTooLargeError(f"{count:,} bytes is above the limit of {MAX_BYTES:,}")


def open_photo(data: bytes) -> Image.Image:
    """Read the header alone and check the limits."""
    if not data:
        raise PhotoError("the file is empty")
    check_byte_count(len(data))
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    except Image.DecompressionBombError as error:
        raise PhotoTooLargeError(f"above the limit of {MAX_JPEG_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise PhotoError(f"not a photo in a known format ({', '.join(FORMATS)})") from error
    except Exception as error:  # decoders raise many types on damaged bytes
        raise PhotoError(f"the photo is damaged: {error}") from error
    limit = MAX_JPEG_PIXELS if decodes_in_strips(image) else MAX_PIXELS
    if image.width * image.height > limit:
        raise PhotoTooLargeError(
            f"{image.width}x{image.height} is above the limit of {limit:,} pixels"
        )
    return image


def decodes_in_strips(image: Image.Image) -> bool:
    """A baseline JPEG never needs its full size in memory; a progressive one does."""
    return image.format in ("JPEG", "MPO") and not image.info.get("progressive")


def decode(data: bytes, at_least: int) -> Photo:
    """Decode a photo; a large JPEG is scaled down, keeping both sides above `at_least`."""
    return load(open_photo(data), at_least)


def load(image: Image.Image, at_least: int) -> Photo:
    """Finish decoding what `open_photo` returned."""
    size = image.size
    try:
        if image.width * image.height > SCALED_DECODING_ABOVE:
            side = math.ceil(at_least * SCALED_DECODING_MARGIN)
            image.draft(None, (side, side))
        image.load()
        rgb = _to_rgb(image)
    except Exception as error:  # as in open_photo
        raise PhotoError(f"the photo is damaged or incomplete: {error}") from error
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


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        white = Image.new("RGB", image.size, "white")
        white.paste(rgba, mask=rgba)
        return white
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit photo white."""
    values = np.array(image, dtype=np.float32)
    white = 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise ServingError(f"its grey values lie outside 0 to {white}")
    values *= 255 / white
    return Image.fromarray(np.rint(values, out=values).astype(np.uint8))


def crop(image: Image.Image, spec: Preprocessing) -> NDArray[np.uint8]:
    """Resize and centre-crop exactly as timm does. Returns (height, width, 3)."""
    resample = Image.Resampling[spec.interpolation.upper()]
    width, height = _resized_size(image.size, spec)
    left, top = round((width - spec.width) / 2), round((height - spec.height) / 2)
    if width * height > _MAX_RESIZED_PIXELS and spec.crop_mode == "center":
        # A thin strip would be enlarged to gigabytes, so only the part that is kept is resized.
        x, y = image.width / width, image.height / height
        box = (left * x, top * y, (left + spec.width) * x, (top + spec.height) * y)
        return np.asarray(image.resize((spec.width, spec.height), resample, box))
    resized = image.resize((width, height), resample)
    if left < 0 or top < 0:
        across, down = max(spec.width - width, 0), max(spec.height - height, 0)
        fill = tuple(round(255 * channel) for channel in spec.mean)
        border = (across // 2, down // 2, (across + 1) // 2, (down + 1) // 2)
        resized = ImageOps.expand(resized, border, fill)
        left, top = max(left, 0), max(top, 0)
    return np.asarray(resized.crop((left, top, left + spec.width, top + spec.height)))


def _resized_size(size: tuple[int, int], spec: Preprocessing) -> tuple[int, int]:
    (width, height), (to_width, to_height) = size, spec.resize_to
    if spec.crop_mode == "squash":
        return to_width, to_height
    if spec.crop_mode == "center" and to_width == to_height:
        longer = int(to_width * max(size) / min(size))
        return (to_width, longer) if width <= height else (longer, to_height)
    fit = max if spec.crop_mode == "border" else min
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
    return normalise(crop(decode(data, max(spec.resize_to)).image, spec)[None], spec)
