"""Features computed since the cache was last written, kept where a crash cannot damage them.

The cache itself is only ever replaced whole. Until then work goes into a SQLite file beside it.
"""

import contextlib
import json
import os
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lastlayer.cache import Cache, Provenance, Recipe
from lastlayer.cache.matrices import Index, Lazy

from .decoding import Block

COMMIT_SECONDS = 5.0
FORMAT_VERSION = 1


class Journal:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._committed_at = time.monotonic()

    def recipe(self) -> Recipe | None:
        """The recipe of the work held here, if there is any."""
        found = self._connection.execute(
            "SELECT json FROM recipe WHERE EXISTS (SELECT 1 FROM photos)"
        ).fetchone()
        return Recipe(**json.loads(found[0])) if found else None

    def restart(self, recipe: Recipe) -> None:
        for table in ("photos", "blank", "engines", "recipe"):
            self._connection.execute(f"DELETE FROM {table}")
        self._connection.execute("INSERT INTO recipe VALUES (?)", (json.dumps(asdict(recipe)),))
        self.commit()

    def contents(self) -> Cache | None:
        """The work held here, if there is any. Its rows have only digest, width and height."""
        if (recipe := self.recipe()) is None:
            return None
        select = self._connection.execute
        found = select("SELECT digest, width, height FROM photos").fetchall()
        rows = pd.DataFrame(found, columns=["digest", "width", "height"])

        def read(places: slice | Index) -> NDArray[np.float32]:
            query = "SELECT features FROM photos WHERE digest = ?"
            stored = (select(query, (one,)).fetchone()[0] for one in rows["digest"].iloc[places])
            return np.stack([np.frombuffer(features, "<f4") for features in stored])

        both = Lazy((len(rows), read(slice(1)).shape[1]), read)
        features, middle = recipe.split_middle(both)
        return Cache(
            rows,
            features,
            sources=[],
            provenance=Provenance(
                recipe, engines=[one for (one,) in select("SELECT * FROM engines")]
            ),
            blank_digests=[digest for (digest,) in select("SELECT * FROM blank")],
            middle=middle,
        )

    def add(self, block: Block) -> None:
        photos = [photo for photo in block.photos if not photo.failure]
        rows = [
            (photo.digest, photo.width, photo.height, features.tobytes())
            for photo, features in zip(photos, block.features.astype("<f4"), strict=True)
        ]
        blank = [(photo.digest,) for photo in photos if photo.blank]
        self._connection.executemany("INSERT OR REPLACE INTO photos VALUES (?, ?, ?, ?)", rows)
        self._connection.executemany("INSERT INTO blank VALUES (?)", blank)
        if photos:
            self._connection.execute("INSERT OR IGNORE INTO engines VALUES (?)", (block.engine,))
        if time.monotonic() - self._committed_at > COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        self._connection.commit()
        self._committed_at = time.monotonic()


@contextlib.contextmanager
def open_journal(cache: Path) -> Iterator[Journal]:
    """For the sole writer of `cache`. It is removed when the block succeeds or leaves it empty."""
    path = cache.with_name(cache.name + ".partial")
    address = f"file:{quote(os.fsencode(path))}?nolock=1"  # SQLite's own locks fail on some NFS
    finished = False
    try:
        with contextlib.closing(sqlite3.connect(address, uri=True)) as connection:
            connection.executescript(
                f"""PRAGMA locking_mode = EXCLUSIVE;
                BEGIN;
                PRAGMA user_version = {FORMAT_VERSION};
                CREATE TABLE IF NOT EXISTS recipe (json TEXT);
                CREATE TABLE IF NOT EXISTS photos (digest PRIMARY KEY, width, height, features);
                CREATE TABLE IF NOT EXISTS blank (digest);
                CREATE TABLE IF NOT EXISTS engines (name PRIMARY KEY);
                COMMIT;"""
            )
            journal = Journal(connection)
            try:
                yield journal
                finished = True
            finally:
                journal.commit()
                finished = finished or journal.recipe() is None
    except sqlite3.Error as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            raise OSError(
                f"{path} holds no unfinished work that can be read; move it away"
            ) from error
        raise OSError(
            f"cannot write {path}: {error}. Earlier work is kept, and the same command resumes."
        ) from error
    finally:
        if finished:
            path.unlink(missing_ok=True)
