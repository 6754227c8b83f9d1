"""Small copies of photos, with nothing of their files but the pixels, kept between runs."""

import contextlib
import hashlib
import io
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from lastlayer.cache import Cache

SIDE = 256
_QUALITY = 72


class Original(NamedTuple):
    """`key` changes with the file, and does not give its name away."""

    file: Path
    preprocessing: dict[str, Any] | None
    key: str


def find_original(cache: Cache, source_name: str, path: str) -> Original | None:
    source = next(source for source in cache.sources if source.name == source_name)
    if source.root is None:
        return None
    file, rules = source.file(path), cache.provenance.recipe.preprocessing
    try:
        status = file.stat()
    except (OSError, ValueError):
        return None
    state = file, status.st_size, status.st_mtime_ns, rules, SIDE, _QUALITY
    return Original(file, rules, hashlib.sha256(ascii(state).encode()).hexdigest())


def thumbnails(originals: Sequence[Original], store: Path) -> list[bytes]:
    """JPEG bytes, or none for a file that cannot be read. `store` then holds just these."""
    known: dict[str, bytes] = {}
    unreadable = OSError, EOFError, zipfile.BadZipFile
    with contextlib.suppress(*unreadable), zipfile.ZipFile(store) as archive:
        known = {key: archive.read(key) for key in archive.namelist()}
    missing = {one.key: one for one in originals if one.key not in known}
    with ThreadPoolExecutor(4) as pool:
        made = known | dict(zip(missing, pool.map(shrink, missing.values()), strict=True))
    wanted = {one.key: made[one.key] for one in originals if made[one.key]}
    if wanted.keys() != known.keys():
        with contextlib.suppress(OSError):
            store.parent.mkdir(exist_ok=True)
            with zipfile.ZipFile(store, "w") as archive:
                for key, content in wanted.items():
                    archive.writestr(key, content)
    return [made[one.key] for one in originals]


def shrink(original: Original, side: int = SIDE) -> bytes:
    from lastlayer.serve_min import pixels  # slow to import, and a rerun decodes nothing

    rules = original.preprocessing
    spec = pixels.Preprocessing.from_json(rules) if rules else None
    try:
        image = pixels.decode(pixels.read_photo_bytes(original.file), side, spec).image
    except (pixels.PhotoError, OSError):
        return b""
    image.thumbnail((side, side))
    image.info.clear()
    image.save(encoded := io.BytesIO(), "JPEG", quality=_QUALITY, optimize=True)
    return encoded.getvalue()
