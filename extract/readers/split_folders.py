"""Which folders of a tree are splits, and which only wrap or store what is in them."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from lastlayer.cache.errors import InputError
from lastlayer.cache.file_names import FILLER_WORDS
from lastlayer.cache.records import split_name

Folders = tuple[str, ...]
_PART = re.compile(
    r"\d*[\W_]*(k?fold|cv|split|set|subset|part|partition|batch|shard|chunk)[\W_]*(\d+|[a-z])?",
    re.IGNORECASE,
)
_STORAGE = re.compile(
    r"\d{3}[A-Z_][A-Z\d_]{4}"  # a camera's, by the DCF standard: 100APPLE, 101_0423
    r"|(19|20)\d\d([-_. ]?[01]\d[-_. ]?[0-3]\d|[-_. ][01]\d)([\W_T].*)?"  # begins with a date
    r"|(?i:dcim|camera (roll|uploads)|takeout|(google|icloud) photos|photos from \d{4})"
)
_DEEPEST_SPLITS = 3


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.casefold())


def is_filler(name: str) -> bool:
    """`images` and `JPEG_files` say nothing of what the photos show."""
    return bool(words := _words(name)) and FILLER_WORDS.issuperset(words)


def are_parts(names: Collection[str]) -> bool:
    """`fold_0` and `fold_1`, or `images_001` and `images_002`, only divide a data set."""
    same_words = len({_words(name)[0] for name in names if _words(name)}) == 1
    return len(names) > 1 and (
        all(map(_PART.fullmatch, names)) or (same_words and all(map(is_filler, names)))
    )


def storage_folders(names: Collection[str]) -> list[str]:
    """Those of these sibling folders that are named for a device or a date, and are no classes."""
    stored = [name for name in names if _STORAGE.fullmatch(name)]
    rest = [name for name in names if name not in stored]
    if all(re.fullmatch(r"(19|20)\d\d", name) for name in rest):
        return list(names)
    if any(name[0].isdigit() for name in rest):  # `100RUPEE` beside `50RUPEE` is a class
        return [name for name in stored if not name[0].isdigit()]
    return stored


def split_and_rest(name: str) -> tuple[str, str] | None:
    """`xray_train` is the split `train` of `xray`."""
    words = [word for word in _words(name) if word not in FILLER_WORDS]
    splits = [split for word in words if (split := split_name(word))]
    rest = "_".join(word for word in words if not split_name(word))
    return (splits[0], rest) if len(splits) == 1 else None


def splits_among(names: Collection[str]) -> dict[str, str]:
    """The split that each of these sibling folders is named for.

    `seg_train` is one, and so is `xray_train` beside `xray_test`; `freight_train` alone is not.
    """
    by_rest: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if found := split_and_rest(name):
            by_rest[found[1]][name] = found[0]
    return {
        name: split
        for rest, splits in by_rest.items()
        if not rest or len(set(splits.values())) > 1
        for name, split in splits.items()
    }


def find_splits(root: Path, folders: Collection[Folders]) -> dict[Folders, str]:
    """The split folders of a tree, given the `folders` that hold its photos."""
    children: dict[Folders, set[str]] = defaultdict(set)
    for folder in folders:
        for depth, name in enumerate(folder):
            children[folder[:depth]].add(name)
    for depth in range(_DEEPEST_SPLITS):
        level = [above for above in children if len(above) == depth]
        found = {
            above: splits for above in level if (splits := _split_level(root, above, children))
        }
        if depth and not any(map(_is_complete, found.values())):
            continue
        if len(found) > 1 and any(folder in children for s in found.values() for folder in s):
            raise InputError(
                f"{root} holds several data sets with splits of their own "
                f"({', '.join(sorted(map('/'.join, found))[:5])}): give one of them as the source"
            )
        if found:
            return {folder: split for splits in found.values() for folder, split in splits.items()}
    return {}


def _is_complete(splits: dict[Folders, str]) -> bool:
    return "train" in splits.values() and len(set(splits.values())) > 1


def _split_level(
    root: Path, above: Folders, children: dict[Folders, set[str]]
) -> dict[Folders, str]:
    names = children[above]
    splits = {(*above, name): split for name, split in splits_among(names).items()}
    others = sorted(name for name in names if (*above, name) not in splits)
    if not others:
        return splits
    # A folder of photos named `train` beside `bus` and `car` is a class.
    if not any(folder in children for folder in splits) and not any(map(is_filler, others)):
        return {}
    if splits and not _is_complete(splits):
        if above:
            return {}
        raise InputError(
            f"{root} has the split folders {', '.join(sorted(name for (name,) in splits))} beside "
            f"{', '.join(others)}, which could be classes or splits. Name the splits train, val "
            "and test, or give each folder as a source of its own, the training photos first"
        )
    return splits
