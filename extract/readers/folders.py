"""Class folders, with or without train/val/test levels, and flat folders of photos."""

from collections import Counter
from pathlib import Path

import pandas as pd

from lastlayer.cache import Source
from lastlayer.cache.errors import InputError
from lastlayer.cache.records import split_name
from lastlayer.serve_min.finding import files_under, named_like_a_photo

from .listing import Listing

recognises = Path.is_dir


def read(root: Path, name: str) -> list[Listing]:
    files = [file.relative_to(root) for file in files_under(root)]
    photos = [file for file in files if named_like_a_photo(file)]
    if not photos:
        raise InputError(f"{root} holds no photos")
    by_split = _has_split_level(root, photos)
    whole = split_name(root.name) or ""
    rows = []
    for photo in photos:
        folders = photo.parts[:-1]
        split = whole
        if by_split and folders:
            split, folders = split_name(folders[0]) or "", folders[1:]
        rows.append((photo.as_posix(), split, folders[0] if folders else ""))
    table = pd.DataFrame(rows, columns=["path", "split", "label"])
    others = Counter(file.suffix for file in files if not named_like_a_photo(file))
    counts = ", ".join(f"{count:,} {suffix}" for suffix, count in sorted(others.items()))
    note = f"{name}: passed over files that are not named like photos ({counts})"
    source = Source(name, "class folders" if table["label"].any() else "flat folder", root)
    return [Listing(source, table, [note] if others else [])]


def _has_split_level(root: Path, photos: list[Path]) -> bool:
    """A lone folder of photos named `train` beside `bus` and `car` is a class."""
    tops = {photo.parts[0] for photo in photos if len(photo.parts) > 1}
    splits = {top for top in tops if split_name(top)}
    nested = any(photo.parts[0] in splits and len(photo.parts) > 2 for photo in photos)
    if not nested:
        return bool(splits) and splits == tops
    if others := sorted(tops - splits):
        raise InputError(
            f"{root} has the split folders {', '.join(sorted(splits))} beside {', '.join(others)}, "
            "which could be classes or splits: move those out, and give them as further sources"
        )
    return True
