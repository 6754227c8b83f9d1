"""Which files are read as photos, within what limits, and why the others are not."""

import contextlib
import io
import logging
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pillow_heif
from PIL import Image, ImageFile, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from .errors import PhotoError, PhotoTooLargeError

MAX_BYTES = 64 * 2**20
MAX_PIXELS = 64_000_000
# A JPEG is decoded at a fraction of its size, so a 200-megapixel phone photo is affordable.
MAX_JPEG_PIXELS = 256_000_000
FORMATS = ("JPEG", "PNG", "HEIF", "AVIF", "WEBP", "GIF", "TIFF", "BMP", "PPM")
_MAX_PNG_METADATA = 8 * 2**20
_BIG_TIFF = 43
# A marker that has a length, the length, and the first byte of its content.
_JPEG_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)(.)", re.DOTALL)
_START_OF_SCAN = b"\xda"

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
    limit = MAX_JPEG_PIXELS if decodes_in_strips(image, data) else MAX_PIXELS
    if image.width * image.height > limit:
        raise PhotoTooLargeError(
            f"{image.width}x{image.height} is above the limit of {limit:,} pixels"
        )
    if image.format == "PPM":
        _keep_deep_samples(image)
    return image


def tiff_tags(image: Image.Image) -> Mapping[int, Any]:
    return image.tag_v2 if isinstance(image, TiffImagePlugin.TiffImageFile) else {}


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
    """Put a stated white in `info`, and spare binary files Pillow's rescaling, a Python loop."""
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
def blaming_the_file(data: bytes) -> Iterator[None]:
    """For decoders and their headers alone: whatever fails inside is the file's fault."""
    try:
        yield
    except MemoryError:
        raise
    except Image.DecompressionBombError as error:
        raise PhotoTooLargeError(f"above the limit of {MAX_JPEG_PIXELS:,} pixels") from error
    except Exception as error:  # decoders raise many types on damaged bytes
        raise PhotoError(_cause(data, error)) from error


def _cause(data: bytes, error: Exception) -> str:
    said: str | None = str(error)
    if isinstance(error, UnidentifiedImageError):
        if layout := _tiff_layout(data):
            return f"unsupported TIFF ({layout}): save it as grey or RGB of 8 or 16 bits"
        said = _objection(data)
    if said is None:
        return f"unsupported file: not a photo in a known format ({', '.join(FORMATS)})"
    if "MAX_TEXT_" in said:
        return f"unsupported PNG: its profile or text is above {_MAX_PNG_METADATA:,} bytes"
    if re.search("unsupported|not (yet )?supported|cannot handle", said, re.IGNORECASE):
        return f"unsupported kind of photo: {said}"
    return f"the photo is damaged or incomplete: {said}"


def _objection(data: bytes) -> str | None:
    """What the decoder whose signature the file bears says of it, which `Image.open` drops."""
    for name in FORMATS:
        decoder, bears_signature = Image.OPEN[name]
        if bears_signature and bears_signature(data[:16]):
            try:
                decoder(io.BytesIO(data), "")
            except Exception as error:  # as in blaming_the_file
                return str(error)
    return None


def _tiff_layout(data: bytes) -> str | None:
    with contextlib.suppress(Exception):  # no TIFF, or one whose directory is damaged
        tags = TiffImagePlugin.ImageFileDirectory_v2(data[: 16 if data[2] == _BIG_TIFF else 8])
        file = io.BytesIO(data)
        file.seek(tags.next)
        tags.load(file)
        if Tag.StripOffsets in tags or Tag.TileOffsets in tags:
            numbers = {2: "signed integers", 3: "floats"}.get(tags.get(Tag.SampleFormat, [1])[0])
            return (
                f"{tags.get(Tag.SamplesPerPixel, 1)}-band, {tags[Tag.BitsPerSample][0]}-bit "
                f"{numbers or 'integers'}, compression {tags.get(Tag.Compression, 1)}"
            )
    return None
