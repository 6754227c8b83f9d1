"""What a visitor's page is made of, on the server and on a static site."""

import base64
import io
from pathlib import Path
from typing import Any

from PIL import Image

from .formats import MAX_BYTES

PAGE_FOLDER = Path(__file__).with_name("page")
_PREVIEW_SIDE = 640


def about(metadata: dict[str, Any]) -> dict[str, Any]:
    """The contents of about.json, from a model's metadata."""
    return {
        "classes": metadata["classes"],
        "takes_photos": metadata["preprocessing"] is not None,
        "max_bytes": MAX_BYTES,
    }


def preview(photo: Image.Image) -> str:
    """A data URL, since browsers show neither HEIC nor TIFF, and some WebP sideways."""
    shrink, file = max(*photo.size, _PREVIEW_SIDE) / _PREVIEW_SIDE, io.BytesIO()
    width, height = (max(round(side / shrink), 1) for side in photo.size)
    small = photo.resize((width, height), reducing_gap=2)
    small.info.clear()
    small.save(file, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
