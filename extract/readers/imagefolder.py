"""Folders with their own tables: Hugging Face's metadata.csv, or Roboflow's _classes.csv."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from lastlayer.cache.headers import with_one_spelling

from . import folders, tabular
from .listing import Listing, Reading

_TABLE_NAMES = ("metadata.csv", "metadata.jsonl", "_classes.csv")


def _metadata(root: Path) -> list[Path]:
    patterns = [folders + name for folders in ("", "*/", "*/*/") for name in _TABLE_NAMES]
    found = sorted(file for pattern in patterns for file in root.glob(pattern))
    return [file for file in found if file.stem == "_classes" or b"file_name" in file.read_bytes()]


def recognises(root: Path) -> bool:
    return root.is_dir() and bool(_metadata(root))


def read(root: Path, name: str, reading: Reading) -> Listing:
    """The folders give the photos and their splits, unless the tables say otherwise."""
    source, found = folders.read(root, name, replace(reading, labels=reading.labels or "folder"))
    tables = []
    for file in _metadata(root):
        _, rows = tabular.read(file, name, replace(reading, photo_folder=None))
        start = file.parent.relative_to(root)
        tables.append(rows.assign(path=[(start / path).as_posix() for path in rows["path"]]))
    listed = pd.concat(tables).drop(columns="source").drop_duplicates("path").set_index("path")
    if (listed["label"] != "").any():
        found["label"] = ""  # where a table labels the photos, their folders are only storage
    rows = listed.mask(listed == "").combine_first(found.set_index("path"))[listed.columns]
    rows = rows.reset_index().fillna({"label": "", "split": ""})
    return replace(source, layout="imagefolder"), rows.assign(
        label=with_one_spelling(rows["label"])
    )
