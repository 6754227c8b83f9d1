"""Photos as people really have them, each with how it should look or why it cannot be read."""

import struct
import zlib

import numpy as np
from PIL import Image

from helpers import encoded, picture

_PHOTO = picture()
_GREY = _PHOTO.convert("L")
_TURN = Image.Transpose
_AS_STORED = {
    2: _TURN.FLIP_LEFT_RIGHT,
    3: _TURN.ROTATE_180,
    4: _TURN.FLIP_TOP_BOTTOM,
    5: _TURN.TRANSPOSE,
    6: _TURN.ROTATE_90,
    7: _TURN.TRANSVERSE,
    8: _TURN.ROTATE_270,
}


def _oriented(orientation, kind="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(_PHOTO.transpose(_AS_STORED[orientation]), kind, exif=exif.tobytes(), quality=95)


def _half_transparent():
    hidden, shown = _PHOTO.convert("RGBA"), _PHOTO.copy()
    hidden.paste((0, 0, 255, 0), (0, 0, 32, 48))
    shown.paste("white", (0, 0, 32, 48))
    return encoded(hidden, "PNG"), shown


def png_of(values, before_pixels=()):
    """A 16-bit PNG of 1 to 4 channels, which Pillow cannot write. Chunks are (name, content)."""
    height, width, channels = np.atleast_3d(values).shape
    header = struct.pack(">IIBB3x", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels])
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = [(b"IHDR", header), *before_pixels, (b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(content)) + name + content + zlib.crc32(name + content).to_bytes(4)
        for name, content in chunks
    )


def tiff_of(values, order="<", tags=(), strip=None):
    """A TIFF of one strip, of any type and number of bands. `tags` maps numbers to values."""
    height, width, bands = np.atleast_3d(values).shape
    strip = strip or values.astype(values.dtype.newbyteorder(order)).tobytes()
    fields = {256: width, 257: height, 258: 8 * values.itemsize, 259: 1, 262: 1 + (bands == 3)}
    fields |= {273: 8, 277: bands, 278: height, 279: len(strip)}
    fields |= {339: "uif".index(values.dtype.kind) + 1, **dict(tags)}
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(strip))
    entries = [struct.pack(f"{order}HHII", tag, 4, 1, fields[tag]) for tag in sorted(fields)]
    return start + strip + struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4)


READABLE = {
    **{f"orientation {n}": (_oriented(n), _PHOTO) for n in _AS_STORED},
    **{f"turned {kind}": (_oriented(6, kind), _PHOTO) for kind in ("HEIF", "AVIF", "WEBP", "PNG")},
    "turned TIFF": (encoded(_PHOTO.transpose(_AS_STORED[6]), "TIFF", tiffinfo={0x0112: 6}), _PHOTO),
    "broken EXIF": (encoded(_PHOTO, exif=b"Exif\0\0MM\0*\xff\xff\xff\xffjunk", quality=95), _PHOTO),
    **{kind: (encoded(_PHOTO, kind, quality=95), _PHOTO) for kind in ("HEIF", "AVIF", "WEBP")},
    **{kind: (encoded(_PHOTO, kind), _PHOTO) for kind in ("GIF", "TIFF", "BMP", "PPM")},
    "PGM": (encoded(_GREY, "PPM"), _GREY),
    "large colour profile": (encoded(_PHOTO, "PNG", icc_profile=bytes(1_500_000)), _PHOTO),
    "MPO": (
        encoded(_PHOTO, "MPO", save_all=True, append_images=[picture("blue")], quality=95),
        _PHOTO,
    ),
    "grey": (encoded(_GREY, quality=95), _GREY),
    "CMYK": (encoded(_PHOTO.convert("CMYK"), quality=95), _PHOTO),
    "palette": (encoded(_PHOTO.quantize(), "PNG"), _PHOTO),
    **{
        f"16-bit {kind}": (
            encoded(Image.fromarray(np.asarray(_GREY).astype(np.uint16) * 257), kind),
            _GREY,
        )
        for kind in ("PNG", "TIFF")
    },
    "transparent": _half_transparent(),
}
_WHOLE = encoded(picture(size=(300, 300)))
BROKEN = {
    "half a JPEG": (_WHOLE[: len(_WHOLE) // 2], "incomplete"),
    "empty": (b"", "empty"),
    "text": (b"not a photo at all", "not a photo"),
}
