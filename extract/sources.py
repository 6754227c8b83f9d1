"""Recognise each source's layout and lay all their photos in one table."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.cache import Source
from lastlayer.cache.errors import InputError
from lastlayer.cache.records import in_listing_order

from . import folders, oxford, stanford, tabular
from .listing import BOX_AREA, Listing


def list_photos(
    paths: Sequence[Path],
    outside: Sequence[Path] = (),
    columns: Sequence[Path] = (),
    say: Callable[[str], None] = print,
) -> tuple[list[Source], pd.DataFrame]:
    """The sources, and a row for every photo they list, whether or not it exists."""
    # Not resolved: a link named `val` is a test set whatever it points to.
    every = [Path(os.path.abspath(path)) for path in (*paths, *outside)]  # noqa: PTH100
    sources: list[Source] = []
    tables = []
    for number, (path, name) in enumerate(zip(every, _names(every), strict=True)):
        for listing in _read(path, name):
            if any(source.name == listing.source.name for source in sources):
                raise InputError(f"two sources are named {listing.source.name!r}")
            root = (listing.source.root or path).resolve()
            sources.append(replace(listing.source, root=root, outside=number >= len(paths)))
            tables.append(listing.rows.assign(source=listing.source.name))
            for note in listing.notes:
                say(note)
    rows = in_listing_order(pd.concat(tables), sources).reset_index(drop=True)
    boxes = rows.reindex(columns=["box_fraction", BOX_AREA], fill_value=np.nan)
    rows = pd.concat([rows.drop(columns=boxes.columns, errors="ignore").fillna(""), boxes], axis=1)
    for path in columns:
        rows, note = tabular.join_columns(rows, sources, path)
        say(note)
    return sources, rows


def _names(paths: list[Path]) -> list[str]:
    names = [path.stem if path.is_file() else path.name for path in paths]
    return [
        f"{path.parent.name}/{name}" if names.count(name) > 1 else name
        for path, name in zip(paths, names, strict=True)
    ]


def _read(path: Path, name: str) -> list[Listing]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_file():
        if path.suffix.casefold() not in (".csv", ".tsv", ".txt"):
            raise InputError(f"{path} is not a source: give a folder of photos, or a CSV of paths")
        return tabular.read(path, name)
    for reader in (stanford, oxford):
        if reader.recognises(path):
            return [reader.read(path, name)]
    return [folders.read(path, name)]
