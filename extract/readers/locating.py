"""The files that a table means: it may leave out their extension or folder, or spell é apart."""

import contextlib
import functools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from lastlayer.cache.errors import InputError
from lastlayer.cache.headers import without_point_zero
from lastlayer.cache.paths import located
from lastlayer.serve_min.finding import files_under, is_litter, named_like_a_photo

from .split_folders import splits_among


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _spellings(path: str) -> set[str]:
    suffix = Path(path).suffix if named_like_a_photo(Path(path)) else ""
    return {composed(path), composed(path.removesuffix(suffix))}


def _index(paths: Iterable[str]) -> dict[str, list[str]]:
    """Each path under every end of it that a table might give."""
    index = defaultdict(list)
    for path in paths:
        parts = path.split("/")
        for start in range(len(parts)):
            for spelling in _spellings("/".join(parts[start:])):
                index[spelling].append(path)
    return index


def _look_up(index: dict[str, list[str]], name: str) -> list[str]:
    return index.get(composed(name)) or index.get(without_point_zero(name), [])


def paths_on_disk(table: pd.DataFrame, root: Path, where: Path) -> tuple[pd.Series, list[str]]:
    """The table's paths as they are spelled under `root`, and notes. Absent ones stay as given."""

    @functools.cache
    def entries(folder: str) -> dict[str, list[str]]:
        with contextlib.suppress(OSError):
            names = (entry.name for entry in os.scandir(located(folder, root)))
            return _index(name for name in names if not is_litter(name))
        return {}

    def spelled(path: str) -> list[str]:
        if not path or os.path.lexists(located(path, root)):
            return [path]
        above, slash, name = path.rpartition("/")
        folders = [folder + slash for folder in spelled(above)]
        return [one + found for one in folders for found in _look_up(entries(one), name)]

    matches = [spelled(path) for path in table["path"]]
    # Only then: while any photo is where it is listed, a namesake elsewhere is another photo.
    if not any(matches) and not table["path"].str.match(r"/|~/|\.\./|[A-Za-z]:/").all():
        photos = filter(named_like_a_photo, files_under(root))
        index = _index(photo.relative_to(root).as_posix() for photo in photos)
        matches = [_look_up(index, path) for path in table["path"]]
    own_split = splits_among([where.stem]).get(where.stem, "")
    rows = zip(table.index, table["path"], table["split"], table["label"], matches, strict=True)
    found = []
    for line, path, split, label, paths in rows:
        paths = _likeliest(paths, split or own_split, label) if len(paths) > 1 else paths
        if len(paths) > 1:
            raise InputError(
                f"{where}, line {line}: {path} could be {paths[0]} or {paths[1]}. Name the folder "
                "of the photos with --photo-folder, or list whole file names"
            )
        found.append(paths[0] if paths else path)
    moved = [
        (a, b) for a, b in zip(table["path"], found, strict=True) if composed(a) != composed(b)
    ]
    notes = [f"{where.name}: found {len(moved):,} photos by name, {a} as {b}" for a, b in moved[:1]]
    return pd.Series(found, table.index), notes


def _likeliest(paths: list[str], split: str, label: str) -> list[str]:
    """Namesakes are told apart by a folder that is named for the row's split or class."""
    paths = [one for one in paths if split in splits_among(one.split("/")[:-1]).values()] or paths
    return [one for one in paths if label in one.split("/")[:-1]] or paths
