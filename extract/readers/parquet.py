"""Parquet files that hold their photos, as Hugging Face stores a data set.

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

from lastlayer.cache.errors import InputError
from lastlayer.cache.file_names import PHOTO_NAME
from lastlayer.cache.headers import find_column
from lastlayer.cache.records import split_name
from lastlayer.serve_min.finding import files_under, named_like_a_photo

from . import tabular
from .listing import Listing, Reading


def recognises(path: Path) -> bool:
    """A data set's folder may also hold a picture for its README."""
    files = list(islice(files_under(path), 100)) if path.is_dir() else [path]
    photos = sum(bool(file.suffix) and named_like_a_photo(file) for file in files)
    return sum(file.suffix == ".parquet" for file in files) >= max(photos, 1)


def read(path: Path, name: str, reading: Reading) -> Listing:
    from filelock import FileLock

    root = path if path.is_dir() else path.parent
    files = [f for f in files_under(path) if f.suffix == ".parquet"] if path.is_dir() else [path]
    folders = (file.relative_to(root).parent.parts for file in files if _split_of(file, root))
    if len(data_sets := {"/".join(filterfalse(split_name, parts)) for parts in folders}) > 1:
        raise InputError(
            f"{path} holds several data sets ({', '.join(sorted(data_sets))}): give one of them"
        )
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = caches / "lastlayer" / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    table, stamp = folder / f"{path.stem}.jsonl", folder / ".unpacked"
    versions = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    state = json.dumps([table.name, reading.headers.get("path"), versions])
    with FileLock(folder.with_suffix(".lock")):
        if not stamp.exists() or stamp.read_text() != state:
            reading.say(f"{name}: unpacking the photos into {folder}")
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            with table.open("w", encoding="utf-8") as lines:
                for row in (row for file in files for row in _unpack(file, root, folder, reading)):
                    print(json.dumps(row, default=str), file=lines)
            stamp.write_text(state)
    headers = {**reading.headers, "path": "path"}
    source, rows = tabular.read(table, name, replace(reading, headers=headers, photo_folder=None))
    return replace(source, layout="parquet"), rows


def _split_of(file: Path, root: Path) -> str:
    """As in `data/train-0001.parquet` or `data/train/0001.parquet`."""
    words = re.findall("[A-Za-z]+", str(file.relative_to(root)))
    return next(filter(None, map(split_name, reversed(words))), "")


def _unpack(file: Path, root: Path, folder: Path, reading: Reading) -> Iterator[dict[str, Any]]:
    """Write each photo under `folder`, and yield its row of the table."""
    import pyarrow.parquet

    shard, split, taken = file.relative_to(root).with_suffix(""), _split_of(file, root), set()
    (folder / shard).mkdir(parents=True, exist_ok=True)
    try:
        source = pyarrow.parquet.ParquetFile(file)
        schema = source.schema_arrow
        pictures = [field.name for field in schema if "binary" in str(field.type)]
        if not pictures:
            raise InputError(f"{file} holds no photos. If it lists their paths, save it as a CSV")
        column = find_column(pictures, "path", reading.headers, file.name) or pictures[0]
        about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = about.get("info", {}).get("features", {})
        rows = (row for batch in source.iter_batches(64) for row in batch.to_pylist())
        for number, row in enumerate(rows):
            photo = row[column] if isinstance(row[column], dict) else {"bytes": row[column]}
            name = re.sub(r".*[/\\]|[^\w.() -]", "", photo.get("path") or "")[-100:].lstrip(".")
            if not re.fullmatch(PHOTO_NAME, name) or name.casefold() in taken:
                name = str(number)
            taken.add(name.casefold())
            if photo.get("bytes"):
                (folder / shard / name).write_bytes(photo["bytes"])
            cells = {k: _named(v, features.get(k)) for k, v in row.items() if k not in pictures}
            yield ({"split": split} if split else {}) | cells | {"path": (shard / name).as_posix()}
    except pyarrow.ArrowException as error:
        raise InputError(f"{file} cannot be read as Parquet: {error}") from error


def _named(value: object, feature: object) -> object:
    """Hugging Face stores a class as its place in a list of names, and no class as -1."""
    if isinstance(value, int) and isinstance(feature, dict) and "names" in feature:
        return dict(enumerate(feature["names"])).get(value, "")
    return value
