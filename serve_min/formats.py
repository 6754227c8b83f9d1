"""Which files are read as photos, within what limits, and why the others are not."""

import contextlib
import io
import logging
import re
import warnings
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import pillow_heif
from PIL import (
    Image,
    ImageFile,
    ImageOps,
    ImageSequence,
    PngImagePlugin,
    TiffImagePlugin,
    UnidentifiedImageError,
)

from .errors import PhotoError, PhotoTooLargeError

MAX_BYTES = 64 * 2**20
MAX_PIXELS = 64_000_000
# A JPEG is decoded at a fraction of its size, so a 200-megapixel phone photo is affordable.
MAX_JPEG_PIXELS = 256_000_000
FORMATS = ("JPEG", "PNG", "HEIF", "AVIF", "WEBP", "GIF", "TIFF", "BMP", "PPM")
# A marker that has a length, the length, and the first byte of its content.
_JPEG_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)(.)", re.DOTALL)
_START_OF_SCAN = b"\xda"

pillow_heif.register_heif_opener(thumbnails=False)
Image.MAX_IMAGE_PIXELS = MAX_JPEG_PIXELS
# Pillow's own limit of 1 MiB is below a printer's colour profile or an editor's history.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY = 8 * 2**20
# Pillow opens 16-bit WhiteIsZero in little-endian files only.
TiffImagePlugin.OPEN_INFO[TiffImagePlugin.MM, 0, (1,), 1, (16,), ()] = ("I;16B", "I;16B")
# Photos past the limits get our own refusal, and damaged metadata does not affect an answer.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
logging.getLogger(TiffImagePlugin.__name__).addHandler(logging.NullHandler())


def read_photo_bytes(path: Path) -> bytes:
    try:
        _check_byte_count(path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise PhotoError(error.strerror or str(error)) from error


def _check_byte_count(count: int) -> None:
    if count > MAX_BYTES:
        raise PhotoTooLargeError(f"{count:,} bytes is above the limit of {MAX_BYTES:,}")


def open_photo(data: bytes) -> ImageFile.ImageFile:
    """Read the header alone and check the limits."""
    if not data:
        raise PhotoError("the file is empty")
    _check_byte_count(len(data))
    with as_photo_errors(data):
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    count = image.width * image.height
    limit = MAX_JPEG_PIXELS if count > MAX_PIXELS and decodes_in_strips(image, data) else MAX_PIXELS
    if count > limit:
        raise PhotoTooLargeError(
            f"{image.width}x{image.height} is above the limit of {limit:,} pixels"
        )
    if image.format == "PPM":
        _keep_deep_samples(image)
    return image


def load_upright(image: Image.Image) -> None:
    """Decode an open image and apply its EXIF orientation. Broken EXIF is ignored."""
    image.load()
    with contextlib.suppress(PhotoError), as_photo_errors():
        ImageOps.exif_transpose(image, in_place=True)


def tiff_tags(image: Image.Image) -> Mapping[int, Any]:
    return image.tag_v2 if isinstance(image, TiffImagePlugin.TiffImageFile) else {}


def channel_pages(image: Image.Image) -> int:
    """How many of a TIFF's first three pages could be its channels: grey, and of one size."""
    is_grey = Image.getmodebase(image.mode) == "L" and image.mode not in ("1", "LA")
    if not (isinstance(image, TiffImagePlugin.TiffImageFile) and is_grey):
        return 1
    first, count = (image.mode, image.size), 1
    with as_photo_errors():
        for page in islice(ImageSequence.Iterator(image), 1, 3):
            if (page.mode, page.size) != first:
                break
            count += 1
        image.seek(0)
    return count


def decodes_in_strips(image: Image.Image, data: bytes) -> bool:
    """A JPEG of one scan never needs its full size in memory; one of several scans does."""
    if image.format not in ("JPEG", "MPO") or image.info.get("progressive"):
        return False
    start = 2
    while marker := _JPEG_SEGMENT.search(data, start):
        if marker[1] == _START_OF_SCAN:
            return marker[3][0] == len(image.getbands())
        start = marker.start(2) + int.from_bytes(marker[2])
    return False


def _keep_deep_samples(ppm: ImageFile.ImageFile) -> None:
    """Put the white level in `info`, and read binary samples raw: Pillow rescales them slowly."""
    tile = ppm.tile[0]
    if not isinstance(tile.args, tuple) or tile.codec_name == "raw":
        return
    maximum = tile.args[1]
    if tile.codec_name == "ppm" and maximum > 255 and ppm.mode in ("I", "RGB"):
        ppm.tile = [tile._replace(codec_name="raw", args="I;16B" if ppm.mode == "I" else "RGB;16B")]
        ppm.info["white"] = maximum if maximum < 65535 else None
    elif maximum < 65535:
        ppm.info["white"] = 65535


@contextlib.contextmanager
def as_photo_errors(data: bytes = b"") -> Iterator[None]:
    """Turn any failure into a `PhotoError`. Wrap only decoders, or our bugs would be hidden."""
    try:
        yield
    except MemoryError:
        raise
    except Image.DecompressionBombError as error:
        raise PhotoTooLargeError(f"above the limit of {MAX_JPEG_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise PhotoError(_why_unidentified(data)) from error
    except Exception as error:  # decoders raise many types on damaged bytes
        unsupported = re.search("(?i)unsupported|not (yet )?supported|MAX_TEXT_", str(error))
        fault = "of an unsupported kind" if unsupported else "damaged or incomplete"
        raise PhotoError(f"the photo is {fault} (the decoder says: {error})") from error


def _why_unidentified(data: bytes) -> str:
    for name in FORMATS:
        has_signature = Image.OPEN[name][1]
        if has_signature and has_signature(data[:16]):
            return (
                f"this {name} is damaged, or of an unsupported kind: save it as ordinary grey or "
                "RGB of 8 or 16 bits"
            )
    return f"unsupported file: not a photo in a known format ({', '.join(FORMATS)})"
