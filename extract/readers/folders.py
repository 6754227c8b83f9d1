"""Class folders, with or without train/val/test levels, and flat folders of photos."""

import re
from collections import Counter
from itertools import compress, filterfalse
from pathlib import Path

import pandas as pd

from lastlayer.cache import Source
from lastlayer.cache.errors import InputError
from lastlayer.cache.tables import TABLE_SUFFIXES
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


def read(root: Path, name: str, reading: Reading) -> Listing:
    files = [file.relative_to(root) for file in files_under(root)]
    photos, others = list(filter(_is_photo, files)), list(filterfalse(_is_photo, files))
    suffixes = sorted(Counter(file.suffix or file.name for file in others).items())
    kinds = ", ".join(f"{count:,} {suffix}" for suffix, count in suffixes)
    if not photos:
        found = f", only other files ({kinds})" if others else ""
        raise InputError(f"{root} holds no photos{found}. {advice_for(others)}")
    photos = list(compress(photos, ~reading.masks(name, pd.Series(map(Path.as_posix, photos)))))
    if others:
        reading.say(f"{name}: passed over files that are not named like photos ({kinds})")
    places = _places(root, {photo.parts[:-1] for photo in photos}, reading)
    if beside := [photo for photo in photos if photo.parts[:-1] not in places]:
        tops = sorted({"/".join(photo.parts[:-1][:2]) for photo in beside})
        reading.say(
            f"{name}: passed over {len(beside):,} photos that lie beside the split folders, in "
            f"{_some(tops)}. To use them, give their folder as a further source"
        )
    table = pd.DataFrame(
        [(p.as_posix(), p.stem, *places[p.parts[:-1]]) for p in photos if p.parts[:-1] in places],
        columns=["path", "stem", "split", "folders"],
    )
    readings = {
        "folder": table["folders"].map(lambda folders: _leaf(folders[:1])),
        "leaf": table["folders"].map(_leaf),
        "filename": table["stem"].map(_without_number),
        "none": pd.Series("", table.index),
    }
    rows = table[["path", "split"]].assign(label=readings[reading.labels or "folder"])
    if not (reading.labels or reading.outside):
        classes = {way: sorted(set(labels) - {""}) for way, labels in readings.items()}
        _check_nesting(root, name, set(table["folders"]), classes, reading)
        if 2 <= len(named := classes["filename"]) <= len(rows) / 2:
            reading.label_hints.append(
                f"{name}: --labels filename reads {len(named):,} classes from the photos' names "
                f"({_some(named)})"
            )
        if tables := [root / f for f in others if f.suffix in TABLE_SUFFIXES and len(f.parts) <= 2]:
            reading.label_hints.append(
                f"{name}: if the labels are in a table such as {tables[0]}, give that as the source"
            )
        _refuse_a_class_of_images(root, rows, reading.label_hints)
    return Source(name, "class folders" if rows["label"].any() else "flat folder", root), rows


def advice_for(files: list[Path]) -> str:
    """What to do with files that are not photos."""
    for suffixes, advice in _ADVICE.items():
        if any(file.name.casefold().endswith(suffixes) for file in files):
            return advice
    return "Give a folder of files such as JPEG or PNG, or a CSV of their paths"


def _is_photo(file: Path) -> bool:
    """A file without an extension may be a photo, unless it is named like LICENSE."""
    return named_like_a_photo(file) and file.name.casefold() not in _DOCUMENTS


def _places(
    root: Path, folders: set[Folders], reading: Reading
) -> dict[Folders, tuple[str, Folders]]:
    """Each folder's split, and the folders in its path that may name a class.

    Leaves out the folders that lie beside the splits, unless the whole source is outside.
    """
    splits = find_splits(root, folders)
    whole = splits_among([root.name]).get(root.name, "")
    # Splits under several folders make those the classes: cat/train, dog/train.
    classes_first = len({split[:-1] for split in splits}) > 1
    places = {}
    for top, split in (splits or {(): whole}).items():
        below = {folder: folder[len(top) :] for folder in folders if folder[: len(top)] == top}
        wrappers = _wrappers(list(below.values()), top[-1] if top else root.name, reading)
        for folder, rest in below.items():
            places[folder] = split, top[:-1] if classes_first else rest[wrappers:]
    for folder in folders - places.keys():
        if not folder or reading.outside or classes_first:
            places[folder] = "" if folder else whole, folder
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


def _without_number(stem: str) -> str:
    return found[1] if (found := _NUMBERED.fullmatch(stem)) else ""


def _leaf(folders: Folders) -> str:
    """The deepest folder that says what its photos show."""
    return [*folders[:1], *filterfalse(is_filler, folders[1:])][-1] if folders else ""


def _check_nesting(
    root: Path, name: str, folders: set[Folders], classes: dict[str, list[str]], reading: Reading
) -> None:
    """Points out that deeper folders could be the classes, and stops if they are as likely.

    classes: those that each value of --labels gives.
    """
    tops, leaves = classes["folder"], classes["leaf"]
    pairs = {path[:2] for path in folders if len(path) > 1 and not is_filler(path[1])}
    inner = sorted({pair[1] for pair in pairs})
    repeated = 1 < len(inner) < len(pairs) and not are_parts(inner)
    # As in site1/sick, site1/well, site2/sick and site2/well.
    if repeated and len({re.sub(r"\d+", "", top) for top in tops}) == 1:
        raise InputError(
            f"in {root}, the classes could be the folders {_some(tops)} or the folders in them, "
            f"{_some(inner)}. Add --labels folder for the former, or --labels leaf for the latter"
        )
    if repeated or len(leaves) > len(tops):
        hint = (
            f"{name}: the classes are the {len(tops):,} top folders. With --labels leaf they would "
            f"be the {len(leaves):,} folders that hold the photos ({_some(leaves)})"
        )
        reading.say(hint)
        reading.label_hints.append(hint)


def _refuse_a_class_of_images(root: Path, table: pd.DataFrame, hints: list[str]) -> None:
    """Tiny ImageNet's val/images holds photos of every class."""
    for split, labels in table[table["split"] != ""].groupby("split")["label"]:
        if labels.nunique() == 1 and is_filler(labels.iloc[0]):
            folder = (root / table["path"][labels.index[0]]).parent
            cause = (
                f"all {split} photos lie in {folder}, and {folder.name!r} is not a class. Sort "
                "them into class folders, list them with their labels in a CSV, or give only the "
                "folder that has class folders as the source"
            )
            raise InputError("\n".join([cause, *hints]))
