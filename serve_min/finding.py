"""Which files under a folder are photos."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from .errors import ServingError

# Every output folder has one: {"command": ..., "files": {relative path: SHA-256}}.
MANIFEST_NAME = ".lastlayer.json"
_MAP_SUFFIX = ".map.png"  # what `explain` draws, which may have no manifest beside it
_SUFFIXES = {
    *("", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".heic", ".heif", ".hif", ".avif"),
    *(".webp", ".gif", ".tif", ".tiff", ".bmp", ".ppm", ".pgm", ".pbm", ".pnm"),
}
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.casefold() in _LITTER


def named_like_a_photo(path: Path) -> bool:
    return path.suffix.casefold() in _SUFFIXES


def files_under(
    folder: Path, above: frozenset[Path] = frozenset(), written: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    """Every file in name order, litter and lastlayer's own output aside.

    Links are followed, but never in a circle.
    """
    real = folder.resolve()
    if real in above:
        return
    written |= _listed_in_manifest(folder)
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path = Path(entry.path)
        if is_litter(entry.name) or entry.name.endswith(_MAP_SUFFIX) or path in written:
            continue
        if entry.is_dir():
            yield from files_under(path, above | {real}, written)
        elif entry.is_file() or entry.is_symlink():
            yield path


def _listed_in_manifest(folder: Path) -> set[Path]:
    manifest = folder / MANIFEST_NAME
    try:
        return {folder / name for name in json.loads(manifest.read_bytes())["files"]}
    except FileNotFoundError:
        return set()
    except (ValueError, KeyError, TypeError) as error:
        raise ServingError(
            f"{manifest} is damaged, so the files that lastlayer wrote there cannot be told from "
            "photos: delete it and them"
        ) from error
