"""Parquet files that hold their photos or name them, as Hugging Face stores a data set.

The photos are unpacked once, with a table of them, and are ordinary files from then on.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

import pandas as pd

from lastlayer.cache.errors import InputError
from lastlayer.cache.file_names import PHOTO_NAME
from lastlayer.cache.headers import column_name, find_column
from lastlayer.cache.paths import listed_path
from lastlayer.cache.records import split_name
from lastlayer.serve_min.finding import files_under, named_like_a_photo

from .. import user_cache
from . import tabular
from .listing import Listing, Reading

Row = dict[str, Any]


def recognises(path: Path) -> bool:
    """A data set's folder may also hold a picture for its README."""
    files = list(islice(files_under(path), 100)) if path.is_dir() else [path]
    photos = sum(bool(file.suffix) and named_like_a_photo(file) for file in files)
    return sum(file.suffix == ".parquet" for file in files) >= max(photos, 1)


def read(path: Path, name: str, reading: Reading) -> Listing:
    root = path if path.is_dir() else path.parent
    files = [f for f in files_under(path) if f.suffix == ".parquet"] if path.is_dir() else [path]
    folders = (file.relative_to(root).parent.parts for file in files if _split_of(file, root))
    if len(data_sets := {"/".join(filterfalse(split_name, parts)) for parts in folders}) > 1:
        raise InputError(
            f"{path} holds several data sets ({', '.join(sorted(data_sets))}): give one of them"
        )
    held, named = _unpacked_tables(path, files, name, reading)
    reading = replace(reading, headers={**reading.headers, "path": "path"})
    if not held.stat().st_size:
        source, rows = tabular.read(named, name, reading, start=root)
        return replace(source, layout="parquet"), rows
    source, rows = tabular.read(held, name, replace(reading, photo_folder=None))
    if named.stat().st_size:
        elsewhere, more = tabular.read(named, name, reading, start=root)
        paths = [
            listed_path(elsewhere.file(one).absolute().as_posix(), None) for one in more["path"]
        ]
        rows = pd.concat([rows, more.assign(path=paths)])
    return replace(source, layout="parquet"), rows


def _unpacked_tables(
    path: Path, files: list[Path], name: str, reading: Reading
) -> tuple[Path, Path]:
    """A table of the photos that the `files` hold, and one of those that they only name."""
    from filelock import FileLock

    root = path if path.is_dir() else path.parent
    folder = user_cache.home() / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]
    held, named = folder / f"{path.stem}.jsonl", folder / f"{path.stem}.paths.jsonl"
    versions = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    stamp, state = (
        folder / ".unpacked",
        json.dumps([named.name, reading.headers.get("path"), versions]),
    )
    with FileLock(folder.with_suffix(".lock")):
        if not stamp.exists() or stamp.read_text() != state:
            reading.say(f"{name}: unpacking the photos into {folder}")
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            with held.open("w") as held_lines, named.open("w") as named_lines:
                for file in files:
                    for row, is_held in _unpack(file, root, folder, reading):
                        print(
                            json.dumps(row, default=str),
                            file=held_lines if is_held else named_lines,
                        )
            stamp.write_text(state)
    return held, named


def _split_of(file: Path, root: Path) -> str:
    """As in `data/train-0001.parquet` or `data/train/0001.parquet`."""
    words = re.findall("[A-Za-z]+", str(file.relative_to(root)))
    return next(filter(None, map(split_name, reversed(words))), "")


def _unpack(file: Path, root: Path, folder: Path, reading: Reading) -> Iterator[tuple[Row, bool]]:
    """Write each photo under `folder`. Yields its row, and whether that is where its path leads."""
    shard, split, taken = file.relative_to(root).with_suffix(""), _split_of(file, root), set()
    (folder / shard).mkdir(parents=True, exist_ok=True)
    for number, (photos, cells) in enumerate(_rows(file, reading)):
        if split:
            cells.setdefault("split", split)
        if len(photos) > 1:
            cells.setdefault("group", f"{shard.as_posix()}/{number}")
        for place, photo in enumerate(photos):
            if photo.get("path") and not photo.get("bytes"):
                yield cells | {"path": photo["path"]}, False
                continue
            name = re.sub(r".*[/\\]|[^\w.() -]", "", photo.get("path") or "")[-100:].lstrip(".")
            if not re.fullmatch(PHOTO_NAME, name) or name.casefold() in taken:
                name = f"{number}-{place}" if place else str(number)
            taken.add(name.casefold())
            if photo.get("bytes"):
                (folder / shard / name).write_bytes(photo["bytes"])
            yield cells | {"path": (shard / name).as_posix()}, True


def _rows(file: Path, reading: Reading) -> Iterator[tuple[list[Row], Row]]:
    """Each row's photos, as `bytes` and `path`, and its other cells."""
    import pyarrow.parquet

    try:
        source = pyarrow.parquet.ParquetFile(file)
        schema = source.schema_arrow
        pictures = [field.name for field in schema if "binary" in str(field.type)]
        column = find_column(pictures or schema.names, "path", reading.headers, file.name)
        if not (column or pictures):
            raise InputError(
                f"{file} holds no photos. If a column has their paths, add --header path=COLUMN"
            )
        about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = about.get("info", {}).get("features", {})
        for row in (row for batch in source.iter_batches(64) for row in batch.to_pylist()):
            given = row.pop(column or pictures[0])
            # Under the name `source`, the column would divide the training set.
            cells = {
                "own_source" if column_name(key) == "source" else key: _named(
                    value, features.get(key)
                )
                for key, value in row.items()
                if key not in pictures
            }
            yield _photos(given), cells
    except pyarrow.ArrowException as error:
        raise InputError(f"{file} cannot be read as Parquet: {error}") from error


def _photos(cell: object) -> list[Row]:
    if isinstance(cell, list):
        return [photo for one in cell for photo in _photos(one)]
    if isinstance(cell, dict):  # only Hugging Face names the field `bytes`
        held = next((one for one in cell.values() if isinstance(one, bytes)), None)
        return [{"bytes": held, "path": cell.get("path")}]
    if isinstance(cell, bytes):
        return [{"bytes": cell}]
    return [{"path": "" if cell is None else str(cell)}]


def _named(value: object, feature: Any) -> object:
    """Hugging Face stores a class as its place in a list of names, and no class as -1."""
    if isinstance(value, list) and feature:
        inner = feature[0] if isinstance(feature, list) else feature.get("feature")
        return [_named(one, inner) for one in value]
    if isinstance(value, int) and isinstance(feature, dict) and "names" in feature:
        return feature["names"][value] if 0 <= value < len(feature["names"]) else ""
    return value
