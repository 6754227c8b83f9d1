"""List the photos of all sources in one table."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.cache import Source
from lastlayer.cache.errors import InputError
from lastlayer.cache.file_names import copy_groups
from lastlayer.cache.headers import parse_headers
from lastlayer.cache.paths import ABSOLUTE
from lastlayer.cache.records import in_listing_order, photo_files
from lastlayer.cache.sampling import random_keys, stratified_sample

from .options import Options
from .readers import read_source
from .readers.listing import LISTED_COLUMNS, Listing, Reading
from .readers.split_folders import split_and_rest
from .readers.tabular import joined_columns
from .trained_with import parse_trained_with
from .views import parse_view

MIN_SAMPLED = 200  # of each source, which measures a rate to within seven points


@dataclass(frozen=True)
class Photos:
    """Every photo that the sources list, whether or not it exists.

    rows: source, file and LISTED_COLUMNS.
    extra: the user's own columns, row for row.
    other_readings: where else the labels may be.
    given: the paths that the user named.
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
        least = stratified_sample(strata[places], drawn[places], min(count, MIN_SAMPLED))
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
    reading = replace(reading or Reading(), say=say)
    data_sets = _by_data_set(every[: len(paths)]) + [(p, {p: ""}) for p in every[len(paths) :]]
    names, listings = _names([place for place, _ in data_sets]), list[Listing]()
    for number, (name, (_, parts)) in enumerate(zip(names, data_sets, strict=True)):
        asked = replace(reading, outside=number >= len(data_sets) - len(outside))
        if len(parts) > 1:
            say(f"{name}: reading {', '.join(path.name for path in parts)} as its splits")
        by_source: dict[str, list[Listing]] = {}
        for path, split in parts.items():
            for one in read_source(path, name, asked):
                rows = one.rows.assign(split=one.rows["split"].replace("", split))
                source = replace(one.source, outside=asked.outside)
                by_source.setdefault(source.name, []).append(replace(one, source=source, rows=rows))
        listings += map(_joined, by_source.values())
    sources = [one.source for one in listings]
    names = [source.name for source in sources]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two sources are named {repeated[0]!r}")
    tables = [
        one.rows.reindex(columns=LISTED_COLUMNS).assign(source=one.source.name) for one in listings
    ]
    extras = [one.extra.reindex(one.rows.index) for one in listings]
    ways = [way for one in listings for way in one.other_readings]
    rows = in_listing_order(pd.concat(tables, ignore_index=True), sources)
    extra = pd.concat(extras, ignore_index=True).fillna("").loc[rows.index]
    for path in columns:
        joined, note = joined_columns(rows, sources, path)
        if taken := [name for name in joined if name in extra]:
            raise InputError(f"{path}: the sources already have a column named {taken[0]!r}")
        extra = extra.join(joined)
        say(note)
    if "group" not in extra and (groups := copy_groups(rows)).any():
        extra["group"] = groups
        say(
            f"{(groups != '').sum():,} photos are named as copies of {len(set(groups) - {''}):,}, "
            f"such as {rows['path'][groups != ''].iloc[0]}. Each photo's copies are one group."
        )
    files = np.array(photo_files(rows, sources), object)
    return Photos(
        sources, rows.assign(file=files), extra, list(dict.fromkeys(ways)), [*every, *columns]
    )


def _by_data_set(paths: list[Path]) -> list[tuple[Path, dict[Path, str]]]:
    """For each data set, the path that names it, and its parts with their splits.

    `train.csv` and `test.csv` are one, as are `train/` and `test/`, or a table in each of those.
    """
    found: dict[Path, dict[Path, str]] = {}
    for path in paths:
        place, split = path, ""
        for named in (path.parent, path.with_suffix("")) if path.is_file() else (path,):
            if words := split_and_rest(named.name):
                place, split = named.parent / words[1], words[0]
        found.setdefault(place, {})[path] = split
    data_sets = []
    for place, parts in found.items():
        is_one = {"train"} < set(parts.values()) and all(parts.values())
        data_sets += [(place, parts)] if is_one else [(path, {path: ""}) for path in parts]
    return data_sets


def _joined(listings: list[Listing]) -> Listing:
    """The parts of one source, under the folder that they share."""
    roots = [one.source.file("").absolute() for one in listings]
    root, tables = Path(os.path.commonpath(roots)), []
    for one, own in zip(listings, roots, strict=True):
        start = "".join(f"{folder}/" for folder in own.relative_to(root).parts)
        paths = one.rows["path"]
        tables.append(one.rows.assign(path=paths.where(paths.str.match(ABSOLUTE), start + paths)))
    rows = pd.concat(tables, ignore_index=True)
    if len(twice := rows["path"][rows["path"].duplicated()]):
        raise InputError(f"{twice.iloc[0]} is listed in two splits: keep it in one of them")
    extra = pd.concat([one.extra.reindex(one.rows.index) for one in listings], ignore_index=True)
    ways = [way for one in listings for way in one.other_readings]
    return Listing(replace(listings[0].source, root=root.resolve()), rows, extra, ways)


def _names(paths: list[Path]) -> list[str]:
    names = [path.stem if path.is_file() else path.name for path in paths]
    return [
        f"{path.parent.name}/{name}" if names.count(name) > 1 else name
        for path, name in zip(paths, names, strict=True)
    ]
