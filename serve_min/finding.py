"""Which files under a folder are photos."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from .outputs import MANIFEST_NAME, Manifest

_MAP_SUFFIX = ".map.png"  # what `explain` draws, which may have no manifest beside it
_SUFFIXES = {
    *("", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".heic", ".heif", ".hif", ".avif"),
    *(".webp", ".gif", ".tif", ".tiff", ".bmp", ".ppm", ".pgm", ".pbm", ".pnm"),
}
_LITTER = {
    *("__macosx", "icon\r", "network trash folder", "temporary items"),  # macOS
    *("thumbs.db", "desktop.ini", "$recycle.bin", "recycler", "system volume information"),
    *("#recycle", "#snapshot", "@eadir", "@tmp", "@sharebin"),  # Synology
    *("@recycle", "@recently-snapshot", "@__thumb"),  # QNAP
    *("~snapshot", "lost+found"),
}


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.casefold() in _LITTER


def named_like_a_photo(path: Path) -> bool:
    return path.suffix.casefold() in _SUFFIXES


def counted_by_suffix(files: Iterable[Path]) -> str:
    """As in `3 .CR2, 1 .txt`."""
    counts = Counter(file.suffix or file.name for file in files)
    return ", ".join(f"{count:,} {suffix}" for suffix, count in sorted(counts.items()))


def files_under(
    folder: Path, above: frozenset[Path] = frozenset(), written: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    """Every file in name order, except hidden and system files and lastlayer's own output.

    Links are followed, but never in a circle.
    """
    real = folder.resolve()
    if real in above:
        return
    written |= {folder / name for name in Manifest(folder / MANIFEST_NAME).files}
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path = Path(entry.path)
        if is_litter(entry.name) or entry.name.endswith(_MAP_SUFFIX) or path in written:
            continue
        if entry.is_dir():
            yield from files_under(path, above | {real}, written)
        elif entry.is_file() or entry.is_symlink():
            yield path
