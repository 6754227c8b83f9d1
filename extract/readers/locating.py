"""Find the files that a table means, where it does not spell their paths as the disk does."""

import contextlib
import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from lastlayer.cache.errors import InputError
from lastlayer.cache.headers import without_point_zero
from lastlayer.cache.paths import ABSOLUTE, located
from lastlayer.serve_min.finding import files_under, is_litter, named_like_a_photo

from .listing import Reading
from .split_folders import splits_among


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _folded(path: str) -> str:
    return re.sub(r"\.jpeg$", ".jpg", without_point_zero(composed(path).casefold()))


def _endings(path: str) -> list[str]:
    """`a/b/c`, `b/c` and `c`, without regard to letter case or Unicode form."""
    parts = _folded(path).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _index(paths: Iterable[str]) -> dict[str, list[str]]:
    """Each path under each of its endings, with and without a photo's extension."""
    index = defaultdict(list)
    for path in paths:
        suffix = Path(path).suffix if named_like_a_photo(Path(path)) else ""
        for ending in {*_endings(path), *_endings(path.removesuffix(suffix))}:
            index[ending].append(path)
    return index


def paths_on_disk(table: pd.DataFrame, root: Path, where: Path, reading: Reading) -> list[str]:
    """The table's paths as they are spelled under `root`. Absent ones stay as given."""

    @functools.cache
    def entries(folder: str) -> dict[str, list[str]]:
        with contextlib.suppress(OSError):
            names = (entry.name for entry in os.scandir(located(folder, root)))
            return _index(name for name in names if not is_litter(name))
        return {}

    def in_place(path: str) -> list[str]:
        if not path or os.path.lexists(located(path, root)):
            return [path]
        above, slash, name = path.rpartition("/")
        folders = [folder + slash for folder in in_place(above)]
        return [one + found for one in folders for found in entries(one).get(_folded(name), [])]

    listed = table["path"].tolist()
    matches = [in_place(path) for path in listed]
    # While any photo is where it is listed, a file of the same name elsewhere is another photo.
    all_leave_root = table["path"].str.match(rf"{ABSOLUTE}|\.\./").all()
    if not any(matches) and (reading.photo_folder or not all_leave_root):
        matches = _by_longest_ending(listed, root)
    own_split = splits_among([where.stem]).get(where.stem, "")
    rows = zip(table.index, listed, table["split"], table["label"], matches, strict=True)
    found = []
    for line, path, split, label, paths in rows:
        paths = _likeliest(paths, split or own_split, label) if len(paths) > 1 else paths
        if len(paths) > 1:
            raise InputError(
                f"{where}, line {line}: {path} could be {paths[0]} or {paths[1]}. Name the folder "
                "of the photos with --photo-folder, or list whole file names"
            )
        found.append(paths[0] if paths else path)
    if moved := [(a, b) for a, b in zip(listed, found, strict=True) if composed(a) != composed(b)]:
        reading.say(f"{where.name}: found {len(moved):,} photos by name, {' as '.join(moved[0])}")
    return found


def _by_longest_ending(listed: list[str], root: Path) -> list[list[str]]:
    """For each listed path, the photos under `root` that share the most of its end."""
    photos = filter(named_like_a_photo, files_under(root))
    index = _index(photo.relative_to(root).as_posix() for photo in photos)
    endings = [next((one for one in _endings(path) if one in index), "") for path in listed]
    depths = [ending.count("/") for ending in endings]
    # An absent `cat/1.jpg` is not `dog/1.jpg`, which shares less than the other photos do.
    shared = pd.Series(depths)[[bool(ending) for ending in endings]]
    usual = shared.mode().max() if len(shared) else 0

    def fitting(path: str, ending: str, depth: int) -> list[str]:
        whole = depth == path.count("/")
        return [one for one in index[ending] if whole or depth >= min(usual, one.count("/"))]

    return list(map(fitting, listed, endings, depths))


def _likeliest(paths: list[str], split: str, label: str) -> list[str]:
    """Files of one name are told apart by a folder that is named for the row's split or class."""
    paths = [one for one in paths if split in splits_among(one.split("/")[:-1]).values()] or paths
    return [one for one in paths if label in one.split("/")[:-1]] or paths
