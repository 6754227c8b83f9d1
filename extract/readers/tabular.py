"""Photos listed in a CSV, and extra columns joined from one."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from lastlayer.cache import Source
from lastlayer.cache.errors import InputError
from lastlayer.cache.headers import BOX_COLUMNS
from lastlayer.cache.paths import listed_path, stored_path
from lastlayer.cache.records import ROW_COLUMNS
from lastlayer.cache.tables import (
    TABLE_SUFFIXES,
    check_filled,
    number_column,
    read_table,
)

from ..options import Say
from .listing import Listing, Reading
from .locating import composed, paths_on_disk
from .masks import find_masks


def recognises(path: Path) -> bool:
    return path.is_file() and path.suffix.casefold() in TABLE_SUFFIXES


def read(path: Path, name: str, reading: Reading, start: Path | None = None) -> Listing:
    """start: where the paths start without --photo-folder, if not beside the table."""
    root = reading.photo_folder or start or path.parent
    if not root.is_dir():
        raise InputError(f"the --photo-folder {root} is not a folder")
    table = read_table(path, "path", reading.headers, reading.say)
    check_filled(table, "path", path)
    check_filled(table, "source", path)
    if "label" not in table:
        missing = f"{path.name} has no label column, only {', '.join(table.columns)}"
        reading.say(missing)
        reading.label_hints.append(
            f"{missing}. Name it with --header label=COLUMN. Columns of 0 and 1 are classes if "
            "rows have one 1 each: lastlayer does not take several labels for one photo"
        )
    defaults = {"source": name, "label": "", "split": ""}
    table = table.assign(**{key: value for key, value in defaults.items() if key not in table})
    table["path"] = paths_on_disk(table, root, path, reading)
    table = _one_row_a_photo(table, ("label", "split"), path, reading.say)
    classes = table["source"] + "/" + table["label"]
    table = table[~find_masks(name, root, table["path"], reading.say, classes)]
    if "box_fraction" in table:
        table = table.assign(box_fraction=number_column(table, "box_fraction", path, most=1))
        table = table.drop(columns=list(BOX_COLUMNS), errors="ignore")
    elif any(side in table for side in BOX_COLUMNS):
        table = table.assign(**_box_corners(table, path))
    return Source(name, "csv", root), table


def _one_row_a_photo(
    table: pd.DataFrame, must_agree: Sequence[str], path: Path, say: Say
) -> pd.DataFrame:
    """Joins a photo's rows, such as one for each annotator. Cells that differ become empty."""
    keys = [name for name in ("source", "path") if name in table]
    repeated = table[table.duplicated(keys, keep=False)]
    if repeated.empty:
        return table
    photo = repeated.groupby(keys).ngroup()
    cells = repeated.mask(repeated == "").groupby(photo)
    differs = cells.transform("nunique") > 1
    for name in must_agree:
        if differs[name].any():
            disputed = photo[differs[name]]
            values = repeated[name][photo == disputed.iloc[0]].drop_duplicates()
            values = values[values != ""]
            raise InputError(
                f"{path}, lines {values.index[0]} and {values.index[1]}: "
                f"{table['path'][values.index[0]]} has the {name} {values.iloc[0]!r} and also "
                f"{values.iloc[1]!r}. Keep one {name} for each photo ({disputed.nunique():,} have "
                "several)"
            )
    say(f"{path.name}: joined {len(repeated):,} rows that list {photo.nunique():,} photos")
    table = table.copy()
    table.loc[repeated.index] = cells.transform("first").mask(differs).fillna("")
    return table.drop_duplicates(keys)


def _box_corners(table: pd.DataFrame, path: Path) -> dict[str, pd.Series]:
    if missing := [side for side in BOX_COLUMNS if side not in table]:
        raise InputError(f"{path}: a box also needs the columns {', '.join(missing)}")
    corners = {side: number_column(table, side, path) for side in BOX_COLUMNS}
    x0, y0, x1, y1 = corners.values()
    if (backwards := (x1 < x0) | (y1 < y0)).any():
        raise InputError(f"{path}, line {backwards.idxmax()}: the box ends before it begins")
    if x1.max() <= 1 and y1.max() <= 1:
        raise InputError(f"{path}: boxes are in pixels, but none exceeds 1; give box_fraction")
    return corners


def joined_columns(rows: pd.DataFrame, sources: list[Source], path: Path, say: Say) -> pd.DataFrame:
    """The CSV's own columns for `rows`.

    A path in the CSV may start at the source, at the source's name or at the CSV's folder.
    """
    table = read_table(path, "path", wanted=["path"])
    table = _one_row_a_photo(table, list(table.columns), path, say)
    names = [name for name in table.columns if name not in ROW_COLUMNS]
    if not names:
        raise InputError(f"{path} has no column that a cache does not already have")
    keys = table["source"] + "/" + table["path"] if "source" in table else table["path"]
    place = {composed(key): n for column in (table["path"], keys) for n, key in enumerate(column)}
    roots = {source.name: source.root or Path() for source in sources}
    folder = path.parent.resolve()
    beside = {name: stored_path(root, folder) for name, root in roots.items()}
    found = []
    for source, photo in zip(rows["source"], rows["path"], strict=True):
        starts = (source, beside[source], roots[source], "")
        spellings = (
            composed(listed_path(Path(start, photo).as_posix(), folder)) for start in starts
        )
        found.append(next((place[key] for key in spellings if key in place), -1))
    matched = sum(number >= 0 for number in found)
    if not matched:
        raise InputError(
            f"no path in {path} names a photo: it has {table['path'].iloc[0]!r}, "
            f"and the sources have {rows['path'].iloc[0]!r}"
        )
    note = f"joined {', '.join(names)} to {matched:,} of {len(rows):,} listed photos"
    if unused := [name for name in ROW_COLUMNS if name in table and name not in ("path", "source")]:
        note += f"; {', '.join(unused)} still come from the sources"
    say(note)
    return table[names].reset_index(drop=True).reindex(found, fill_value="").set_index(rows.index)
