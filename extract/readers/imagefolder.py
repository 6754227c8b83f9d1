"""Hugging Face's image folders: photos with a metadata.csv or metadata.jsonl beside them."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from lastlayer.cache.headers import with_one_spelling

from . import folders, tabular
from .listing import LISTED_COLUMNS, Listing, Reading


def _metadata(root: Path) -> list[Path]:
    names = [f"{'*/' * depth}metadata.{kind}" for depth in range(3) for kind in ("csv", "jsonl")]
    found = sorted(file for name in names for file in root.glob(name))
    return [file for file in found if b"file_name" in file.read_bytes()]


def recognises(root: Path) -> bool:
    return root.is_dir() and bool(_metadata(root))


def read(root: Path, name: str, reading: Reading) -> list[Listing]:
    """The folders give the photos and their splits; what the metadata says of one comes first."""
    (tree,) = folders.read(root, name, replace(reading, labels=reading.labels or "folder"))
    notes, ways, tables = list(tree.notes), [], []
    for file in _metadata(root):
        for part in tabular.read(file, name, replace(reading, photo_folder=None)):
            rows = part.rows.drop(columns="source").join(part.extra)
            start = file.parent.relative_to(root)
            tables.append(rows.assign(path=[(start / path).as_posix() for path in rows["path"]]))
            ways += part.other_readings
        notes += part.notes
    said = pd.concat(tables).drop_duplicates("path").set_index("path")
    seen = tree.rows.set_index("path")
    if (said["label"] != "").any():
        seen["label"] = ""  # where a table labels the photos, their folders are only storage
    rows = said.mask(said == "").combine_first(seen).reset_index()
    rows = rows.fillna({"label": "", "split": ""})
    rows["label"] = with_one_spelling(rows["label"])
    own = [column for column in said.columns if column not in LISTED_COLUMNS]
    source = replace(tree.source, layout="imagefolder")
    return [Listing(source, rows.drop(columns=own), notes, rows[own], ways)]
