"""Lay all the sources' photos in one table."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.cache import Source
from lastlayer.cache.errors import InputError
from lastlayer.cache.headers import parse_headers
from lastlayer.cache.records import in_listing_order, photo_files
from lastlayer.cache.sampling import random_keys, stratified_sample

from .options import Options
from .readers import read_source
from .readers.listing import LISTED_COLUMNS, Reading
from .readers.tabular import joined_columns
from .trained_with import parse_trained_with
from .views import parse_view

LEAST_SAMPLED = 200  # of each source, which measures a rate to within seven points


@dataclass(frozen=True)
class Photos:
    """Every photo that the sources list, whether or not it exists.

    `rows` has source, file and LISTED_COLUMNS. `extra` has the user's own columns, row for row.
    `other_readings` say where else the labels may be, and `given` is what the user named.
    """

    sources: list[Source]
    rows: pd.DataFrame
    extra: pd.DataFrame
    other_readings: list[str]
    given: Sequence[Path]

    def inside_files(self) -> dict[str, list[Path]]:
        names = (source.name for source in self.sources if not source.outside)
        return {name: self.rows["file"][self.rows["source"] == name].tolist() for name in names}


def photos_for(paths: Sequence[Path], options: Options, say: Callable[[str], None]) -> Photos:
    """A mistyped option fails here, before a large tree is walked."""
    parse_view(options.view)
    parse_trained_with(options.trained_with)
    if not paths:
        raise InputError("name at least one source")
    reading = Reading(options.labels, parse_headers(options.header), options.photo_folder)
    return list_photos(paths, options.outside, options.columns, say, reading)


def sample_of(rows: pd.DataFrame, count: int | None) -> pd.DataFrame:
    """A stratified sample, topped up so that a small source can still be measured."""
    if count is None:
        return rows
    strata = (rows["source"] + "/" + rows["split"] + "/" + rows["label"]).to_numpy()
    drawn = random_keys(rows["source"] + "/" + rows["path"], seed=0)
    chosen = [stratified_sample(strata, drawn, count)]
    for own in rows.groupby("source").indices.values():
        places = np.asarray(own)
        least = stratified_sample(strata[places], drawn[places], min(count, LEAST_SAMPLED))
        chosen.append(places[least])
    return rows.iloc[np.unique(np.concatenate(chosen))]


def list_photos(
    paths: Sequence[Path],
    outside: Sequence[Path] = (),
    columns: Sequence[Path] = (),
    say: Callable[[str], None] = print,
    reading: Reading | None = None,
) -> Photos:
    # Not resolved: a link named `val` is a test set whatever it points to.
    every = [Path(os.path.abspath(path)) for path in (*paths, *outside)]  # noqa: PTH100
    sources: list[Source] = []
    tables, extras, ways = [], [], []
    for number, (path, name) in enumerate(zip(every, _names(every), strict=True)):
        asked = replace(reading or Reading(), outside=number >= len(paths))
        listings = read_source(path, name, asked)
        for note in dict.fromkeys(note for listing in listings for note in listing.notes):
            say(note)
        for listing in listings:
            if any(source.name == listing.source.name for source in sources):
                raise InputError(f"two sources are named {listing.source.name!r}")
            root = (listing.source.root or path).resolve()
            sources.append(replace(listing.source, root=root, outside=asked.outside))
            tables.append(
                listing.rows.reindex(columns=LISTED_COLUMNS).assign(source=sources[-1].name)
            )
            extras.append(listing.extra.reindex(listing.rows.index))
            ways += listing.other_readings
    rows = in_listing_order(pd.concat(tables, ignore_index=True), sources)
    extra = pd.concat(extras, ignore_index=True).fillna("").loc[rows.index]
    for path in columns:
        joined, note = joined_columns(rows, sources, path)
        if taken := [name for name in joined if name in extra]:
            raise InputError(f"{path}: the sources already have a column named {taken[0]!r}")
        extra = extra.join(joined)
        say(note)
    files = np.array(photo_files(rows, sources), object)
    return Photos(
        sources, rows.assign(file=files), extra, list(dict.fromkeys(ways)), [*every, *columns]
    )


def _names(paths: list[Path]) -> list[str]:
    names = [path.stem if path.is_file() else path.name for path in paths]
    return [
        f"{path.parent.name}/{name}" if names.count(name) > 1 else name
        for path, name in zip(paths, names, strict=True)
    ]
