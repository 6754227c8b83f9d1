"""The features of a list of photos, for `Embedder`, and the folder that remembers them."""

import contextlib
import hashlib
import itertools
import json
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lastlayer.cache import Provenance, Recipe
from lastlayer.cache.errors import InputError
from lastlayer.serve_min.pixels import Picture, Preprocessing
from lastlayer.serve_min.threads import in_parallel, usable_cpus

from .decoding import Cropper, identify
from .engines import engine_for
from .options import Options, Say
from .progress import checked

Row = NDArray[np.float32]
_ROWS_A_COMMIT = 64
_SECONDS_TO_WAIT = 60  # for another process of a search that shares the folder


def embed(
    photos: Sequence[Path | Picture],
    made: Provenance,
    device: str | None,
    folder: Path | None,
    say: Say,
) -> NDArray[np.float32]:
    """A row for each photo. An unreadable one is an error, or rows and labels would part."""
    names = [one if isinstance(one, Path) else f"item {n}" for n, one in enumerate(photos)]

    def compute(places: Sequence[int]) -> Iterator[tuple[int, str, Row]]:
        blocks = engine_for(made, Options(device=device), say).run([photos[n] for n in places])
        waiting = iter(places)
        for block in checked(blocks, [names[n] for n in places], "float32", delay=2, leave=False):
            rows = iter(block.features)
            for photo, place in zip(block.photos, waiting, strict=False):
                if photo.failure:
                    raise InputError(f"{names[place]}: {photo.failure}")
                yield place, photo.digest, next(rows)

    if folder is None:
        return np.stack([row for _, _, row in compute(range(len(photos)))])
    with _opened(folder, made.recipe) as store:
        found: dict[int, Row] = {}
        for place, digest in enumerate(_digests(photos, made.recipe)):
            for (stored,) in store.execute("SELECT row FROM photos WHERE digest = ?", (digest,)):
                found[place] = np.frombuffer(stored, "<f4")
        if new := [place for place in range(len(photos)) if place not in found]:
            computed = compute(new)
            while batch := list(itertools.islice(computed, _ROWS_A_COMMIT)):
                found |= {place: row for place, _, row in batch}
                rows = [(digest, row.astype("<f4").tobytes()) for _, digest, row in batch]
                with store:
                    store.executemany("INSERT OR IGNORE INTO photos VALUES (?, ?)", rows)
    return np.stack([found[place] for place in range(len(photos))])


def _digests(photos: Sequence[Path | Picture], recipe: Recipe) -> Iterator[str]:
    """Those that an engine would give: of a file's bytes, or of an image's cropped pixels."""
    cropper = Cropper(Preprocessing.from_json(recipe.preprocessing or {}), recipe.view)

    def digest(photo: Path | Picture) -> str:
        return (identify(photo) if isinstance(photo, Path | bytes) else cropper[photo][0]).digest

    return in_parallel(digest, photos, usable_cpus(), ahead=2 * usable_cpus())


@contextlib.contextmanager
def _opened(folder: Path, recipe: Recipe) -> Iterator[sqlite3.Connection]:
    """Each recipe has a file of its own, so that features of two are never mixed."""
    if folder.is_file():
        raise InputError(f"cache names a folder for the Embedder's own use, and {folder} is a file")
    folder.mkdir(parents=True, exist_ok=True)
    key = hashlib.sha256(json.dumps(asdict(recipe), sort_keys=True).encode()).hexdigest()
    path = folder / f"{key[:16]}.sqlite"
    try:
        connection = sqlite3.connect(path, timeout=_SECONDS_TO_WAIT)
        with contextlib.closing(connection):
            connection.execute("CREATE TABLE IF NOT EXISTS photos (digest PRIMARY KEY, row)")
            yield connection
    except sqlite3.Error as error:
        raise OSError(f"cannot use {path}, which is safe to delete: {error}") from error
