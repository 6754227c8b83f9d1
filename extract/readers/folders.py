"""Class folders, with or without train/val/test levels, and flat folders of photos."""

import re
from itertools import compress, filterfalse
from pathlib import Path

import pandas as pd

from lastlayer.cache import Source
from lastlayer.cache.errors import InputError
from lastlayer.cache.tables import TABLE_SUFFIXES
from lastlayer.serve_min.finding import counted_by_suffix, files_under, named_like_a_photo

from .listing import Listing, Reading
from .masks import find_masks
from .split_folders import Folders, are_parts, find_splits, is_filler, splits_among, storage_folders

recognises = Path.is_dir
_DOCUMENTS = {"license", "licence", "copying", "readme", "notice", "makefile", "dockerfile"}
_OTHER_LABEL_SUFFIXES = (".json", ".xml", ".xlsx", ".xls", ".ods", ".mat")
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
    kinds = counted_by_suffix(others)
    if not photos:
        found = f", only other files ({kinds})" if others else ""
        raise InputError(f"{root} holds no photos{found}. {advice_for(others)}")
    masks = find_masks(name, root, pd.Series(map(Path.as_posix, photos)), reading.say)
    photos = list(compress(photos, ~masks))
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
    }
    rows = table[["path", "split"]].assign(label=readings.get(reading.labels or "folder", ""))
    if not (reading.labels or reading.outside):
        classes = {rule: sorted(set(labels) - {""}) for rule, labels in readings.items()}
        hints = _other_labels(root, classes["filename"], len(rows), others)
        reading.label_hints.extend(f"{name}: {hint}" for hint in hints)
        _check_nesting(root, name, set(table["folders"]), classes, reading)
        tops = classes["folder"]
        only_holds_photos = len(tops) == 1 and is_filler(tops[0]) and not hints
        if stored := tops if only_holds_photos or root.name == "DCIM" else storage_folders(tops):
            rows["label"] = rows["label"].mask(rows["label"].isin(stored), "")
            reading.say(
                f"{name}: the photos in {_some(stored)} are unlabelled, since such folders only "
                "store photos. If they are classes, add --labels folder"
            )
        _refuse_a_class_of_images(root, rows, reading.label_hints)
    return Source(name, "class folders" if rows["label"].any() else "flat folder", root), rows


def _other_labels(
    root: Path, from_names: list[str], n_photos: int, others: list[Path]
) -> list[str]:
    """Where the labels may be, if not in the folders' names.

    from_names: the classes that --labels filename gives. others: the files that are not photos.
    """
    hints = []
    if 2 <= len(from_names) <= n_photos / 2:
        hints.append(
            f"--labels filename reads {len(from_names):,} classes from the photos' names "
            f"({_some(from_names)})"
        )
    near = sorted((f for f in others if len(f.parts) <= 2), key=lambda file: len(file.parts))
    if tables := [file for file in near if file.suffix in (*TABLE_SUFFIXES, ".parquet")]:
        hints.append(
            f"if the labels are in a table such as {root / tables[0]}, give that as the source"
        )
    if unread := [file for file in near if file.suffix in _OTHER_LABEL_SUFFIXES]:
        hints.append(
            f"if the labels are in {root / unread[0]}, which lastlayer does not read, save them "
            "as a CSV with the columns path and label, and give that as the source"
        )
    return hints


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
    if reading.labels == "none":
        return dict.fromkeys(folders, ("", ()))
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
    tops = classes["folder"]
    leaves = sorted(set(classes["leaf"]).difference(storage_folders(classes["leaf"])))
    pairs = {path[:2] for path in folders if len(path) > 1 and not is_filler(path[1])}
    inner = sorted({pair[1] for pair in pairs})
    repeated = len(inner) > 1 and len(pairs) > len(inner) and not are_parts(inner)
    # As in site1/sick, site1/well, site2/sick and site2/well.
    if repeated and len({re.sub(r"\d+", "", top) for top in tops}) == 1:
        raise InputError(
            f"in {root}, the classes could be the folders {_some(tops)} or the folders in them, "
            f"{_some(inner)}. Add --labels folder for the former, --labels leaf for the latter, "
            "or --labels none"
        )
    if len(leaves) > len(tops) or (repeated and leaves):
        hint = (
            f"{name}: with --labels leaf the classes would be the {len(leaves):,} folders that "
            f"hold the photos ({_some(leaves)}), and not the {len(tops):,} top folders"
        )
        reading.say(hint)
        reading.label_hints.append(hint)


def _refuse_a_class_of_images(root: Path, table: pd.DataFrame, hints: list[str]) -> None:
    """Tiny ImageNet's val/images holds photos of every class, and so does FiftyOne's data."""
    for split, labels in table.groupby("split")["label"]:
        if labels.nunique() == 1 and is_filler(labels.iloc[0]):
            folder = (root / table["path"][labels.index[0]]).parent
            photos = f"{split!s} photos" if split else "photos"
            cause = (
                f"all {photos} lie in {folder}, and {labels.iloc[0]!r} is not a class. Sort them "
                "into class folders, list them with their labels in a CSV, or give only the "
                "folder that has class folders as the source. If they have no labels, add "
                f"--labels {root.name}=none"
            )
            raise InputError("\n".join([cause, *hints]))
