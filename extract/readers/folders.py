"""Class folders, with or without train/val/test levels, and flat folders of photos."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import compress, filterfalse
from pathlib import Path

import pandas as pd

from lastlayer.cache import Source
from lastlayer.cache.errors import InputError
from lastlayer.cache.tables import TABLE_SUFFIXES
from lastlayer.extract.options import LabelsFrom
from lastlayer.serve_min.finding import files_under, named_like_a_photo

from .listing import Listing, Reading
from .split_folders import Folders, are_parts, find_splits, is_filler, splits_among

recognises = Path.is_dir
_DOCUMENTS = {"license", "licence", "copying", "readme", "notice", "makefile", "dockerfile"}
_NUMBERED = re.compile(r"(.*?)[\W_]*\d+\W*")
_ADVICE = {
    (".dcm", ".dicom", ".nii", ".nii.gz"): "Convert the scans to PNG files, of 16 bits if need be",
    (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z", ".rar"): "Unpack the archives first",
    (".mp4", ".mov", ".avi", ".mkv", ".webm"): "Save the videos' frames as JPEG or PNG files",
    (".npy", ".npz", ".safetensors"): "Save pixels as PNG files, or read features with `import`",
    TABLE_SUFFIXES: "If a table lists the photos, give that as the source",
}


@dataclass(frozen=True)
class _Place:
    """A folder of photos: its split, and the folders in its path that may name a class."""

    split: str
    classes: Folders

    def label(self, photo: Path, labels: LabelsFrom | None) -> str:
        if labels == "filename":
            return found[1] if (found := _NUMBERED.fullmatch(photo.stem)) else ""
        if not self.classes:
            return ""
        deeper = [name for name in self.classes[1:] if labels == "leaf" and not is_filler(name)]
        return [self.classes[0], *deeper][-1]


def read(root: Path, name: str, reading: Reading) -> list[Listing]:
    files = [file.relative_to(root) for file in files_under(root)]
    photos, others = list(filter(_is_photo, files)), list(filterfalse(_is_photo, files))
    suffixes = sorted(Counter(file.suffix or file.name for file in others).items())
    kinds = ", ".join(f"{count:,} {suffix}" for suffix, count in suffixes)
    if not photos:
        found = f", only other files ({kinds})" if others else ""
        raise InputError(f"{root} holds no photos{found}. {advice_for(others)}")
    photos = list(compress(photos, ~reading.masks(name, pd.Series(map(Path.as_posix, photos)))))
    places = _places(root, {photo.parts[:-1] for photo in photos}, reading)
    placed = {photo: places[photo.parts[:-1]] for photo in photos if photo.parts[:-1] in places}
    table = pd.DataFrame(
        [(p.as_posix(), at.split, at.label(p, reading.labels)) for p, at in placed.items()],
        columns=["path", "split", "label"],
    )
    if others:
        reading.say(f"{name}: passed over files that are not named like photos ({kinds})")
    if beside := [photo for photo in photos if photo not in placed]:
        tops = sorted({"/".join(photo.parts[:-1][:2]) for photo in beside})
        reading.say(
            f"{name}: passed over {len(beside):,} photos that lie beside the split folders, in "
            f"{_some(tops)}. To use them, give their folder as a further source"
        )
    source = Source(name, "class folders" if table["label"].any() else "flat folder", root)
    if reading.labels or reading.outside:
        return [Listing(source, table)]
    tables = [root / f for f in others if f.suffix in TABLE_SUFFIXES and len(f.parts) <= 2]
    ways = _other_readings(name, placed, tables)
    _refuse_a_class_of_images(root, table, ways)
    _refuse_a_numbered_series(root, placed)
    for note in _nesting(name, placed):
        reading.say(note)
    return [Listing(source, table, other_readings=ways)]


def advice_for(files: list[Path]) -> str:
    """What to do with files that are not photos."""
    for suffixes, advice in _ADVICE.items():
        if any(file.name.casefold().endswith(suffixes) for file in files):
            return advice
    return "Give a folder of files such as JPEG or PNG, or a CSV of their paths"


def _is_photo(file: Path) -> bool:
    """A file without an extension may be a photo, unless it is named like LICENSE."""
    return named_like_a_photo(file) and file.name.casefold() not in _DOCUMENTS


def _places(root: Path, folders: set[Folders], reading: Reading) -> dict[Folders, _Place]:
    """Leaves out the folders that lie beside the splits, unless the whole source is outside."""
    splits = find_splits(root, folders)
    whole = splits_among([root.name]).get(root.name, "")
    # Splits under several folders make those the classes: cat/train, dog/train.
    classes_first = len({split[:-1] for split in splits}) > 1
    places = {}
    for top, split in (splits or {(): whole}).items():
        below = {folder: folder[len(top) :] for folder in folders if folder[: len(top)] == top}
        wrappers = _wrappers(list(below.values()), top[-1] if top else root.name, reading)
        for folder, rest in below.items():
            places[folder] = _Place(split, top[:-1] if classes_first else rest[wrappers:])
    for folder in folders - places.keys():
        if not folder or reading.outside or classes_first:
            places[folder] = _Place("" if folder else whole, folder)
    return places


def _wrappers(folders: list[Folders], parent: str, reading: Reading) -> int:
    """How many levels only wrap the classes, as in seg_train/seg_train/CLASS or fold_0/CLASS."""
    nested = [folder for folder in folders if folder]  # without photos at the top
    for depth, level in enumerate(zip(*nested, strict=False)):
        names, is_last = set(level), any(len(folder) == depth + 1 for folder in nested)
        if len(names) == 1:
            repeats = level[0].casefold() == parent.casefold()
            wraps = (repeats or is_filler(level[0])) and (not is_last or bool(splits_among(names)))
        else:  # `part_1` and `part_2` with only photos in them may well be classes
            is_fold = "fold" in level[0].casefold()
            wraps = are_parts(names) and (is_fold or not is_last) and reading.labels != "folder"
        if not wraps:
            return depth
    return min(map(len, nested), default=0)


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (" and more" if len(names) > 5 else "")


def _classes(placed: dict[Path, _Place], labels: LabelsFrom) -> list[str]:
    return sorted({place.label(photo, labels) for photo, place in placed.items()} - {""})


def _nesting(name: str, placed: dict[Path, _Place]) -> list[str]:
    tops, leaves = _classes(placed, "folder"), _classes(placed, "leaf")
    note = (
        f"{name}: the classes are the {len(tops):,} top folders. With --labels leaf they would be "
        f"the {len(leaves):,} folders that hold the photos ({_some(leaves)})"
    )
    return [note] if len(leaves) > len(tops) or _repeated_subfolders(placed) else []


def _repeated_subfolders(placed: dict[Path, _Place]) -> list[str]:
    """The names of the folders within the class folders, if several of those use the same ones."""
    nested = {place.classes[:2] for place in placed.values() if len(place.classes) > 1}
    inside = [folders[1] for folders in nested if not is_filler(folders[1])]
    names = sorted(set(inside))
    return names if 1 < len(names) < len(inside) and not are_parts(names) else []


def _refuse_a_numbered_series(root: Path, placed: dict[Path, _Place]) -> None:
    """In site1/sick, site1/well, site2/sick and site2/well, either level could be the classes."""
    tops, names = _classes(placed, "folder"), _repeated_subfolders(placed)
    if names and len({re.sub(r"\d+", "", top) for top in tops}) == 1:
        raise InputError(
            f"in {root}, the classes could be the folders {_some(tops)} or the folders in them, "
            f"{_some(names)}. Add --labels folder for the former, or --labels leaf for the latter"
        )


def _other_readings(name: str, placed: dict[Path, _Place], tables: list[Path]) -> list[str]:
    ways, named = _nesting(name, placed), _classes(placed, "filename")
    if 2 <= len(named) <= len(placed) / 2:
        ways.append(
            f"{name}: --labels filename reads {len(named):,} classes from the photos' names "
            f"({_some(named)})"
        )
    if tables:
        ways.append(
            f"{name}: if the labels are in a table such as {tables[0]}, give that as the source"
        )
    return ways


def _refuse_a_class_of_images(root: Path, table: pd.DataFrame, ways: list[str]) -> None:
    """Tiny ImageNet's val/images holds photos of every class."""
    for split, labels in table[table["split"] != ""].groupby("split")["label"]:
        if labels.nunique() == 1 and is_filler(labels.iloc[0]):
            folder = (root / table["path"][labels.index[0]]).parent
            cause = (
                f"all {split} photos lie in {folder}, and {folder.name!r} is not a class. Sort "
                "them into class folders, list them with their labels in a CSV, or give only the "
                "folder that has class folders as the source"
            )
            raise InputError("\n".join([cause, *ways]))
