"""Find the files that a table means, where it does not spell their paths as the disk does."""

import contextlib
import functools
import os
import re
import statistics
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from lastlayer.cache.errors import InputError
from lastlayer.cache.file_names import PHOTO_NAME
from lastlayer.cache.headers import without_point_zero
from lastlayer.cache.paths import ABSOLUTE, listed_path, located
from lastlayer.serve_min.finding import files_under, is_litter, named_like_a_photo

from .listing import Reading
from .split_folders import splits_among

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts this before a file's name
_SAMPLED_ROWS = 200
_LONGEST_PATH = 4096  # Linux's PATH_MAX


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _folded(path: str) -> str:
    plain = unicodedata.normalize("NFKC", unquote(path)).casefold()
    return re.sub(r"\.jpeg$", ".jpg", without_point_zero(plain))


def _endings(path: str) -> list[str]:
    """`a/b/c`, `b/c` and `c`, without regard to letter case, Unicode form or URL escapes."""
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


class _Folder:
    """The files under `root`, looked up by a listed path. The disk is read only as needed."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._entries: dict[str, dict[str, list[str]]] = {}

    def in_place(self, path: str) -> list[str]:
        """The files at `path`, in any spelling."""
        if not path or os.path.lexists(located(path, self._root)):
            return [path]
        above, slash, name = path.rpartition("/")
        folders = [folder + slash for folder in self.in_place(above)]
        return [one + found for one in folders for found in self._in(one).get(_folded(name), [])]

    def _in(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._entries:
            self._entries[folder] = {}
            with contextlib.suppress(OSError):
                names = os.listdir(located(folder, self._root))  # noqa: PTH208
                self._entries[folder] = _index(name for name in names if not is_litter(name))
        return self._entries[folder]

    @functools.cached_property
    def photos(self) -> list[str]:
        files = filter(named_like_a_photo, files_under(self._root))
        return [file.relative_to(self._root).as_posix() for file in files]

    @functools.cached_property
    def by_ending(self) -> dict[str, list[str]]:
        return _index(self.photos)

    def by_longest_ending(self, listed: list[str]) -> list[list[str]]:
        """For each listed path, the photos that share the most of its end."""
        index = self.by_ending
        endings = [next((one for one in _endings(path) if one in index), "") for path in listed]
        # An absent `cat/1.jpg` is not `dog/1.jpg`, which shares less than the other photos do.
        usual_depth = max(statistics.multimode(one.count("/") for one in endings if one), default=0)
        matches = []
        for path, ending in zip(listed, endings, strict=True):
            photos, depth = index.get(ending, []), ending.count("/")
            if depth < min(usual_depth, path.count("/")):
                photos = [photo for photo in photos if photo.count("/") <= depth]
            matches.append(photos)
        return matches

    def by_upload_name(self, listed: list[str]) -> list[list[str]]:
        """`0a5d2f34-IMG_5.jpg` is `IMG 5.jpg`, as it was named before its upload."""
        index = defaultdict(list)
        for photo in self.photos:
            index[_as_uploaded(photo)].append(photo)
        names = [_UPLOAD_PREFIX.subn("", _as_uploaded(path)) for path in listed]
        return [index[name] if had_prefix else [] for name, had_prefix in names]


def _as_uploaded(path: str) -> str:
    """Django's rule for the name of an uploaded file."""
    return re.sub(r"[^-\w.]", "", _endings(path)[-1].replace(" ", "_"))


def _without_query(path: str) -> str:
    """The photo that a URL names, as in `/local-files/?d=a.jpg` or `a.jpg?signature=1`."""
    if not re.search(r"\?\w[\w-]*=", path):
        return path
    parts = re.split(r"[?&][\w-]+=", path)
    return next((part for part in parts if re.fullmatch(PHOTO_NAME, part)), path)


def paths_on_disk(table: pd.DataFrame, root: Path, where: Path, reading: Reading) -> list[str]:
    """The table's paths as they are spelled under `root`. Absent ones stay as given."""
    folder, listed = _Folder(root), table["path"].map(_without_query)
    _check_are_files(listed, root, where)
    matches = _find(listed, folder, reading)
    names_repeat = listed.duplicated().any() or any(len(paths) > 1 for paths in matches)
    if names_repeat and (column := _folder_column(table, folder)):
        reading.say(f"{where.name}: the photos' folders are in the column {column!r}")
        listed = _joined(table[column], listed)
        matches = _find(listed, folder, reading)
    if reading.photo_folder and not any(matches) and folder.photos:
        raise InputError(
            f"no path in {where} names a photo under {root}: it has {listed.iloc[0]!r}, and the "
            f"folder has {folder.photos[0]!r}. If another column names the photos, add --header "
            "path=COLUMN"
        )
    own_split = splits_among([where.stem]).get(where.stem, "")
    rows = zip(table.index, listed, table["split"], table["label"], matches, strict=True)
    found = []
    for line, path, split, label, paths in rows:
        paths = _likeliest(paths, split or own_split, label) if len(paths) > 1 else paths
        if len(paths) > 1:
            raise InputError(
                f"{where}, line {line}: {path} could be {paths[0]} or {paths[1]}. Name the folder "
                "of the photos with --photo-folder, or list each photo with its folder"
            )
        found.append(paths[0] if paths else path)
    if moved := [(a, b) for a, b in zip(listed, found, strict=True) if composed(a) != composed(b)]:
        reading.say(f"{where.name}: found {len(moved):,} photos by name, {' as '.join(moved[0])}")
    return found


def _check_are_files(listed: pd.Series, root: Path, where: Path) -> None:
    """Stops at a column that holds the photos' folders, or the photos themselves as text."""
    if (too_long := listed.str.len() > _LONGEST_PATH).any():
        cause = (
            f"line {too_long.idxmax()}: the path is too long. If it is a photo, save it as a file"
        )
    elif all(os.path.isdir(located(path, root)) for path in listed):  # noqa: PTH112
        cause = f"line {listed.index[0]}: {listed.iloc[0]} is a folder"
    else:
        return
    raise InputError(f"{where}, {cause}. Name the column of file names with --header path=COLUMN")


def _find(listed: pd.Series, folder: _Folder, reading: Reading) -> list[list[str]]:
    """The files that each listed path could mean."""
    matches = [folder.in_place(path) for path in listed]
    # While any photo is where it is listed, a file of the same name elsewhere is another photo.
    all_leave_root = listed.str.match(rf"{ABSOLUTE}|\.\./").all()
    if any(matches) or (all_leave_root and not reading.photo_folder):
        return matches
    paths = listed.tolist()
    ways = zip(folder.by_longest_ending(paths), folder.by_upload_name(paths), strict=True)
    return [by_ending or by_upload_name for by_ending, by_upload_name in ways]


def _folder_column(table: pd.DataFrame, folder: _Folder) -> str | None:
    """The user's own column that names the folder of most photos, if the paths are bare names."""
    if table["path"].str.contains("/").any():
        return None
    sample = table.sample(min(len(table), _SAMPLED_ROWS), random_state=0)

    def share_found(column: str) -> float:
        return statistics.fmean(
            "/" in path and bool(folder.in_place(path) or _endings(path)[-2] in folder.by_ending)
            for path in _joined(sample[column], sample["path"])
        )

    # A label or a split may have been corrected since the photos were put into folders.
    skipped = ["label", "split"] if table["source"].nunique() > 1 else ["label", "split", "source"]
    shares = {name: share_found(name) for name in table.columns.difference(skipped)}
    best = max(shares, key=shares.__getitem__)
    return best if shares[best] > 0.5 else None


def _joined(folders: pd.Series, names: pd.Series) -> pd.Series:
    folders = folders.str.replace("\\", "/").str.removeprefix("./").str.rstrip("/")
    paths = names.mask(folders != "", folders + "/" + names)
    return paths.map(lambda path: listed_path(path, None))


def _likeliest(paths: list[str], split: str, label: str) -> list[str]:
    """Files of one name are told apart by a folder that is named for the row's split or class."""
    paths = [one for one in paths if split in splits_among(one.split("/")[:-1]).values()] or paths
    return [one for one in paths if label in one.split("/")[:-1]] or paths
