"""List the photos of all sources in one table."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.cache import Source
from lastlayer.cache.errors import InputError
from lastlayer.cache.file_names import copy_groups
from lastlayer.cache.headers import BOX_COLUMNS, parse_headers
from lastlayer.cache.paths import ABSOLUTE
from lastlayer.cache.records import ROW_COLUMNS, in_listing_order, photo_files
from lastlayer.cache.sampling import random_keys, stratified_sample

from .options import LABEL_RULES, Options, Say
from .readers import read_source
from .readers.listing import Listing, Reading
from .readers.locating import composed
from .readers.split_folders import split_and_rest
from .readers.tabular import joined_columns
from .trained_with import parse_trained_with
from .views import parse_view

MIN_SAMPLED = 200  # of each source, which measures a rate to within seven points


@dataclass(frozen=True)
class Photos:
    """Every photo that the sources list, whether or not it exists.

    rows: source, path, file, split, label, box_fraction and box_area (in pixels).
    extra: the user's own columns, row for row.
    label_hints: where else the labels may be.
    """

    sources: list[Source]
    rows: pd.DataFrame
    extra: pd.DataFrame
    label_hints: list[str]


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


def list_photos(paths: Sequence[Path], options: Options, say: Say) -> Photos:
    # A mistyped option fails here, before a large tree is walked.
    parse_view(options.view)
    parse_trained_with(options.trained_with)
    reading = Reading(parse_headers(options.header), options.photo_folder, say)
    sources, table = _read_sources(paths, options, reading)
    table = in_listing_order(table, sources)
    x0, y0, x1, y1 = table.reindex(columns=BOX_COLUMNS).to_numpy(float).T
    rows = table.reindex(columns=["source", "path", "split", "label", "box_fraction"])
    rows["box_area"], rows["file"] = (x1 - x0) * (y1 - y0), np.array(photo_files(rows, sources))
    extra = table.drop(columns=[*ROW_COLUMNS, *BOX_COLUMNS], errors="ignore").fillna("")
    for path in options.columns:
        joined = joined_columns(rows, sources, path, say)
        if taken := [name for name in joined if name in extra]:
            raise InputError(f"{path}: the sources already have a column named {taken[0]!r}")
        extra = extra.join(joined)
    extra = extra.map(composed)  # or one group could be two, by how its accents were typed
    if "group" not in extra and (groups := copy_groups(rows)).any():
        extra["group"] = groups
        say(
            f"{(groups != '').sum():,} photos are named as copies of {len(set(groups) - {''}):,}, "
            f"such as {rows['path'][groups != ''].iloc[0]}. Each photo's copies are one group."
        )
    return Photos(sources, rows, extra, list(dict.fromkeys(reading.label_hints)))


def _read_sources(
    inside: Sequence[Path], options: Options, reading: Reading
) -> tuple[list[Source], pd.DataFrame]:
    if not inside:
        raise InputError("name at least one source")
    inside, outside = list(map(_absolute, inside)), list(map(_absolute, options.outside))
    data_sets = _by_data_set(inside) + [(path, {path: ""}) for path in outside]
    names = _names([place for place, _ in data_sets])
    name_of = {
        path: name for name, (_, parts) in zip(names, data_sets, strict=True) for path in parts
    }
    rules = _label_rules(options.labels, name_of)
    sources, tables = dict[str, Source](), []
    for name, (place, parts) in zip(names, data_sets, strict=True):
        source, table = _read_parts(name, parts, rules, replace(reading, outside=place in outside))
        tables.append(table)
        for named in table["source"].unique():  # a table's own column may name several
            if named in sources:
                raise InputError(f"two sources are named {named!r}")
            sources[named] = replace(source, name=named, outside=place in outside)
    return list(sources.values()), pd.concat(tables, ignore_index=True)


def _absolute(path: Path | str) -> Path:
    """Not resolved: a link named `val` is a test set whatever it points to."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _label_rules(settings: Sequence[str], name_of: dict[Path, str]) -> dict[Path, str]:
    """The --labels rule of each path that has one. A source's own comes before the general one."""
    general, own = dict[Path, str](), dict[Path, str]()
    for setting in settings:
        source, _, rule = setting.rpartition("=")
        if rule not in LABEL_RULES:
            raise InputError(f"--labels takes {', '.join(LABEL_RULES)}, not {rule!r}")
        if not source:
            general = dict.fromkeys(name_of, rule)
            continue
        meant = [p for p in name_of if source in (name_of[p], p.name) or _absolute(source) == p]
        if not meant:
            known = ", ".join(dict.fromkeys(name_of.values()))
            raise InputError(f"--labels {setting} names none of the sources, which are {known}")
        own |= dict.fromkeys(meant, rule)
    return general | own


def _by_data_set(paths: Sequence[Path]) -> list[tuple[Path, dict[Path, str]]]:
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
        splits = set(parts.values())
        if "train" in splits and len(splits) > 1 and "" not in splits:
            data_sets.append((place, parts))
        else:
            data_sets += [(path, {path: ""}) for path in parts]
    return data_sets


def _read_parts(
    name: str, parts: dict[Path, str], rules: dict[Path, str], reading: Reading
) -> Listing:
    """The `parts` of one data set, given with their splits, under the folder that they share."""
    if len(parts) > 1:
        reading.say(f"{name}: reading {', '.join(path.name for path in parts)} as its splits")
    listings = [read_source(path, name, replace(reading, labels=rules.get(path))) for path in parts]
    roots = [source.file("").absolute() for source, _ in listings]
    root, tables = Path(os.path.commonpath(roots)), []
    for (_, rows), own_root, split in zip(listings, roots, parts.values(), strict=True):
        start = "".join(f"{folder}/" for folder in own_root.relative_to(root).parts)
        paths = rows["path"].where(rows["path"].str.match(ABSOLUTE), start + rows["path"])
        splits = rows["split"].replace("", split)
        tables.append(rows.assign(path=paths, split=splits, source=rows.get("source", name)))
    rows = pd.concat(tables, ignore_index=True)
    if len(twice := rows["path"][rows.duplicated(["source", "path"])]):
        raise InputError(f"{twice.iloc[0]} is listed in two splits: keep it in one of them")
    return replace(listings[0][0], root=root.resolve()), rows


def _names(paths: list[Path]) -> list[str]:
    names = [path.stem if path.is_file() else path.name for path in paths]
    return [
        f"{path.parent.name}/{name}" if names.count(name) > 1 else name
        for path, name in zip(paths, names, strict=True)
    ]
