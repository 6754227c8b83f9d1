"""Lay all the sources' photos in one table."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.cache import Source
from lastlayer.cache.errors import InputError
from lastlayer.cache.records import in_listing_order, photo_files

from .readers import read_source
from .readers.listing import LISTED_COLUMNS
from .readers.tabular import joined_columns


@dataclass(frozen=True)
class Photos:
    """Every photo that the sources list, whether or not it exists.

    `rows` has source, file and LISTED_COLUMNS. `extra` has the user's own columns, row for row.
    """

    sources: list[Source]
    rows: pd.DataFrame
    extra: pd.DataFrame

    def inside_files(self) -> dict[str, list[Path]]:
        names = (source.name for source in self.sources if not source.outside)
        return {name: self.rows["file"][self.rows["source"] == name].tolist() for name in names}


def list_photos(
    paths: Sequence[Path],
    outside: Sequence[Path] = (),
    columns: Sequence[Path] = (),
    say: Callable[[str], None] = print,
) -> Photos:
    # Not resolved: a link named `val` is a test set whatever it points to.
    every = [Path(os.path.abspath(path)) for path in (*paths, *outside)]  # noqa: PTH100
    sources: list[Source] = []
    tables, extras = [], []
    for number, (path, name) in enumerate(zip(every, _names(every), strict=True)):
        for listing in read_source(path, name):
            if any(source.name == listing.source.name for source in sources):
                raise InputError(f"two sources are named {listing.source.name!r}")
            root = (listing.source.root or path).resolve()
            sources.append(replace(listing.source, root=root, outside=number >= len(paths)))
            tables.append(
                listing.rows.reindex(columns=LISTED_COLUMNS).assign(source=sources[-1].name)
            )
            extras.append(listing.extra.reindex(listing.rows.index))
            for note in listing.notes:
                say(note)
    rows = in_listing_order(pd.concat(tables, ignore_index=True), sources)
    extra = pd.concat(extras, ignore_index=True).fillna("").loc[rows.index]
    for path in columns:
        joined, note = joined_columns(rows, sources, path)
        if taken := [name for name in joined if name in extra]:
            raise InputError(f"{path}: the sources already have a column named {taken[0]!r}")
        extra = extra.join(joined)
        say(note)
    return Photos(sources, rows.assign(file=np.array(photo_files(rows, sources), object)), extra)


def _names(paths: list[Path]) -> list[str]:
    names = [path.stem if path.is_file() else path.name for path in paths]
    return [
        f"{path.parent.name}/{name}" if names.count(name) > 1 else name
        for path, name in zip(paths, names, strict=True)
    ]
