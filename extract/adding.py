"""Add photos to a cache as a further, unlabelled source, without listing its other sources."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.cache import Cache, Provenance, Source, read_cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.hdf5 import close_cache, is_cache, write_draft
from lastlayer.cache.merge import joined
from lastlayer.cache.paths import listed_path
from lastlayer.cache.records import ADDED, ROW_COLUMNS
from lastlayer.serve_min.outputs import writing_file

from .decoding import identify
from .engines import engine_for
from .options import Options, Say
from .progress import checked


def add_photos(
    out: Path, files: Sequence[Path], name: str, say: Say, checkpoint: Path | None = None
) -> Cache:
    """Make or extend the source `name` with those `files` that the cache does not yet hold.

    `extract` keeps such a source when it runs again. checkpoint: where the cache's own is now.
    """
    with writing_file(out, "extract", recognise=is_cache) as draft:
        cache = read_cache(out)
        try:
            made = replace(cache.provenance, checkpoint=checkpoint or cache.provenance.checkpoint)
            if not made.recipe.from_photos:
                raise InputError(f"{out} was imported from features, so it has no backbone to run")
            parts = [cache]
            if new := _new_files(files, set(cache.rows["digest"]), say):
                parts.append(_computed(new, _source(cache, name, new), made, say))
            write_draft(joined([part for part in parts if len(part.rows)]), draft)
        finally:
            close_cache(cache)
    return read_cache(out)


def _new_files(files: Sequence[Path], known: set[str], say: Say) -> list[Path]:
    by_digest: dict[str, Path] = {}
    for file in files:
        if (found := identify(file)).failure:
            say(f"Left out {file}: {found.failure}")
        elif found.digest not in known:
            by_digest.setdefault(found.digest, file.parent.resolve() / file.name)
    return list(by_digest.values())


def _source(cache: Cache, name: str, files: list[Path]) -> Source:
    """The cache's source of that name, or a new one whose root is the folder the `files` share."""
    for source in cache.sources:
        if source.name == name:
            if source.layout != ADDED:
                raise InputError(f"the cache already has a source named {name!r}")
            return source
    on_one_drive = [file.parent for file in files if file.anchor == files[0].anchor]
    return Source(name, ADDED, Path(os.path.commonpath(on_one_drive)))


def _listed(file: Path, root: Path | None) -> str:
    """As `rows/path` holds it: from the source's root, unless that would name the home folder."""
    if root and file.is_relative_to(root) and not Path.home().is_relative_to(root):
        return file.relative_to(root).as_posix()
    return listed_path(file.as_posix(), root)


def _computed(files: list[Path], source: Source, made: Provenance, say: Say) -> Cache:
    engine = engine_for(made, Options(), say)
    blocks = list(checked(engine.run(files), files, made.recipe.precision))
    rows = pd.DataFrame([vars(photo) for block in blocks for photo in block.photos])
    rows = rows.assign(source=source.name, split="", label="", box_fraction=np.nan)
    rows["path"] = [_listed(file, source.root) for file in files]
    for file, failure in zip(files, rows["failure"], strict=True):
        if failure:
            say(f"Left out {file}: {failure}")
    rows = rows[rows["failure"] == ""].reset_index(drop=True)
    features, middle = made.recipe.split_middle(np.vstack([block.features for block in blocks]))
    return Cache(
        rows[list(ROW_COLUMNS)],
        features,
        [source],
        replace(made, engines=[blocks[0].engine]),
        blank_digests=rows["digest"][rows["blank"]].tolist(),
        middle=middle,
    )
