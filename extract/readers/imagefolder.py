"""Folders with their own tables: Hugging Face's metadata.csv, or Roboflow's _classes.csv."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from lastlayer.cache.headers import with_one_spelling

from . import folders, tabular
from .listing import LISTED_COLUMNS, Listing, Reading

_TABLE_NAMES = ("metadata.csv", "metadata.jsonl", "_classes.csv")


def _metadata(root: Path) -> list[Path]:
    names = [f"{'*/' * depth}{name}" for depth in range(3) for name in _TABLE_NAMES]
    found = sorted(file for name in names for file in root.glob(name))
    return [file for file in found if file.stem == "_classes" or b"file_name" in file.read_bytes()]


def recognises(root: Path) -> bool:
    return root.is_dir() and bool(_metadata(root))


def read(root: Path, name: str, reading: Reading) -> list[Listing]:
    """The folders give the photos and their splits, unless the tables say otherwise."""
    (tree,) = folders.read(root, name, replace(reading, labels=reading.labels or "folder"))
    ways, tables = [], []
    for file in _metadata(root):
        for part in tabular.read(file, name, replace(reading, photo_folder=None)):
            rows = part.rows.drop(columns="source").join(part.extra)
            start = file.parent.relative_to(root)
            tables.append(rows.assign(path=[(start / path).as_posix() for path in rows["path"]]))
            ways += part.other_readings
    listed = pd.concat(tables).drop_duplicates("path").set_index("path")
    found = tree.rows.set_index("path")
    if (listed["label"] != "").any():
        found["label"] = ""  # where a table labels the photos, their folders are only storage
    rows = listed.mask(listed == "").combine_first(found).reset_index()
    rows = rows.fillna({"label": "", "split": ""})
    rows["label"] = with_one_spelling(rows["label"])
    own = [column for column in listed.columns if column not in LISTED_COLUMNS]
    source = replace(tree.source, layout="imagefolder")
    return [Listing(source, rows.drop(columns=own), rows[own], ways)]
