"""Which files are read as photos, within what limits, and why the others are not."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path

import pillow_heif
from PIL import Image, ImageFile, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from .errors import PhotoError, PhotoTooLargeError

MAX_BYTES = 64 * 2**20
MAX_PIXELS = 64_000_000
# A JPEG is decoded at a fraction of its size, so a 200-megapixel phone photo is affordable.
MAX_JPEG_PIXELS = 256_000_000
FORMATS = ("JPEG", "PNG", "HEIF", "AVIF", "WEBP", "GIF", "TIFF", "BMP", "PPM")
_MAX_PNG_METADATA = 8 * 2**20

pillow_heif.register_heif_opener(thumbnails=False)
Image.MAX_IMAGE_PIXELS = MAX_JPEG_PIXELS
# Pillow's own limit of 1 MiB is below a printer's colour profile or an editor's history.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY = _MAX_PNG_METADATA
# Pillow opens 16-bit WhiteIsZero in little-endian files only.
TiffImagePlugin.OPEN_INFO[TiffImagePlugin.MM, 0, (1,), 1, (16,), ()] = ("I;16B", "I;16B")
# Photos past the limits get our own refusal, and damaged metadata does not affect an answer.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
logging.getLogger(TiffImagePlugin.__name__).addHandler(logging.NullHandler())


def read_photo_bytes(path: Path) -> bytes:
    try:
        check_byte_count(path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise PhotoError(error.strerror or str(error)) from error


def check_byte_count(count: int) -> None:
    if count > MAX_BYTES:
        raise PhotoTooLargeError(f"{count:,} bytes is above the limit of {MAX_BYTES:,}")


def open_photo(data: bytes) -> ImageFile.ImageFile:
    """Read the header alone and check the limits."""
    if not data:
        raise PhotoError("the file is empty")
    check_byte_count(len(data))
    with blaming_the_file(data):
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    limit = MAX_JPEG_PIXELS if decodes_in_strips(image) else MAX_PIXELS
    if image.width * image.height > limit:
        raise PhotoTooLargeError(
            f"{image.width}x{image.height} is above the limit of {limit:,} pixels"
        )
    return image


def decodes_in_strips(image: Image.Image) -> bool:
    """A baseline JPEG never needs its full size in memory; a progressive one does."""
    return image.format in ("JPEG", "MPO") and not image.info.get("progressive")


@contextlib.contextmanager
def blaming_the_file(data: bytes) -> Iterator[None]:
    """For calls into a decoder and nothing else: whatever fails inside is the file's fault."""
    try:
        yield
    except MemoryError:
        raise
    except Image.DecompressionBombError as error:
        raise PhotoTooLargeError(f"above the limit of {MAX_JPEG_PIXELS:,} pixels") from error
    except Exception as error:  # decoders raise many types on damaged bytes
        raise PhotoError(_cause(data, error)) from error


def _cause(data: bytes, error: Exception) -> str:
    if "MAX_TEXT_" in str(error):
        return f"unsupported PNG: its profile or text is above {_MAX_PNG_METADATA:,} bytes"
    if not isinstance(error, UnidentifiedImageError):
        return f"the photo is damaged or incomplete: {error}"
    return f"not a photo in a known format ({', '.join(FORMATS)})"
