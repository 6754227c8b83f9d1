"""The most memory that a photo takes on its way to a crop, foreseen from its header.

The figures are bytes a pixel, rounded up from the peaks that Pillow and its decoders reach.
"""

import re

from PIL import Image, ImageFile, JpegImagePlugin
from PIL.ExifTags import Base as Tag

from .formats import decodes_in_strips, tiff_tags
from .tones import is_deep_colour

_COPY = 4
_TWO_COPIES = 8.5  # the picture, and the same converted, flattened or turned
_WEBP = 16.5  # two canvases, the frame's bytes and the picture
_FILTER_BYTES = 128  # for each pixel of the longer side, which matters in a thin strip
_READ_WHOLE = ("WEBP", "HEIF", "AVIF", "PPM")
_CHROMA_SAMPLES = {420: 1.5, 422: 2}


def to_open(data: bytes) -> int:
    """Some decoders copy the file, and parts of it again, before they tell its size."""
    return 3 * len(data)


def to_decode(
    image: ImageFile.ImageFile, data: bytes, full_size: tuple[int, int], at_least: int
) -> int:
    """`image` is open and not loaded; scaled decoding has made it smaller than `full_size`."""
    shorter, longer = sorted(image.size)
    # A resize goes one way first, and for a thin strip Pillow takes the cheaper way.
    half_resized = _COPY * at_least * min(longer, 100 * shorter)
    file_copies = to_open(data) if image.format in _READ_WHOLE else len(data)
    needed = (
        _bytes_a_pixel(image, data) * image.width * image.height
        + _coefficients(image, data) * full_size[0] * full_size[1]
        + _tiff_block(image)
        + _FILTER_BYTES * longer
        + half_resized
        + file_copies
    )
    return max(int(needed), to_open(data))


def _bytes_a_pixel(image: ImageFile.ImageFile, data: bytes) -> float:
    alpha = image.has_transparency_data
    if image.format == "WEBP":
        return _WEBP
    if image.format == "HEIF":
        samples = _CHROMA_SAMPLES.get(image.info.get("chroma", 444), 3) + alpha
        return max(9.5, _COPY + 2.2 * samples * (1 + (image.info["bit_depth"] > 8)))
    if image.format == "AVIF":
        return 2 * _COPY + 2 * _av1_planes(data, alpha)
    animated_png = image.format == "PNG" and "loop" in image.info  # keeps a canvas to restore
    return _TWO_COPIES + _COPY * animated_png + (_COPY + 1) * is_deep_colour(image)


def _av1_planes(data: bytes, alpha: bool) -> float:
    """Pillow tells neither depth nor subsampling; they are flags in the av1C boxes."""
    sizes = []
    for (flags,) in re.findall(rb"av1C\x81.(.)", data[: 2**16], re.DOTALL):
        high_depth, halved_across, halved_down = (flags >> bit & 1 for bit in (6, 3, 2))
        sizes.append((1 + 2 / 2 ** (halved_across + halved_down) + alpha) * (1 + high_depth))
    return float(max(sizes, default=8))


def _coefficients(image: Image.Image, data: bytes) -> float:
    """A JPEG of several scans keeps two bytes for every sample, whatever the scale."""
    if not isinstance(image, JpegImagePlugin.JpegImageFile) or decodes_in_strips(image, data):
        return 0
    blocks = [across * down for _, across, down, _ in image.layer]
    return 2 * sum(blocks) / max([1, *blocks])


def _tiff_block(image: Image.Image) -> int:
    """libtiff unpacks a whole strip or tile at a time, and one may be the whole picture."""
    tags = tiff_tags(image)
    if tags.get(Tag.Compression, 1) == 1:
        return 0
    rows = min(int(tags.get(Tag.RowsPerStrip, 2**32)), tags[Tag.ImageLength])
    width, height = tags.get(Tag.TileWidth, tags[Tag.ImageWidth]), tags.get(Tag.TileLength, rows)
    bits = tags.get(Tag.BitsPerSample, (1,))[0] * tags.get(Tag.SamplesPerPixel, 1)
    as_rgba = tags.get(Tag.PhotometricInterpretation) == 6  # YCbCr
    return int(width) * int(height) * (_COPY if as_rgba else int(bits + 7) // 8)
