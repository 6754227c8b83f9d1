"""Which files under a folder are photos."""

import os
from collections.abc import Iterator
from pathlib import Path

_SUFFIXES = {
    *("", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".heic", ".heif", ".hif", ".avif"),
    *(".webp", ".gif", ".tif", ".tiff", ".bmp", ".ppm", ".pgm", ".pbm", ".pnm"),
}
_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.casefold() in _LITTER


def named_like_a_photo(path: Path) -> bool:
    return path.suffix.casefold() in _SUFFIXES


def files_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file in name order, litter aside. Links are followed, but never in a circle."""
    real = folder.resolve()
    if real in above:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if is_litter(entry.name):
            continue
        if entry.is_dir():
            yield from files_under(Path(entry.path), above | {real})
        elif entry.is_file() or entry.is_symlink():
            yield Path(entry.path)
