"""Features computed since the cache was last written, kept where a crash cannot damage them.

The cache itself is only ever replaced whole. Until then work goes into a SQLite file beside it,
whose exclusive lock also keeps a second extractor out.
"""

import contextlib
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

COMMIT_SECONDS = 5.0
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Computed:
    """One photo's features, under the digest of the bytes they came from."""

    digest: str
    width: int
    height: int
    features: NDArray[np.float32]


class Journal:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._committed_at = time.monotonic()

    def recipe(self) -> str | None:
        """The recipe of the work held here, if there is any."""
        found = self._connection.execute(
            "SELECT json FROM recipe WHERE EXISTS (SELECT 1 FROM photos)"
        ).fetchone()
        return found[0] if found else None

    def restart(self, recipe: str) -> None:
        self._connection.execute("DELETE FROM photos")
        self._connection.execute("DELETE FROM recipe")
        self._connection.execute("INSERT INTO recipe VALUES (?)", (recipe,))
        self.commit()

    def sizes(self) -> dict[str, tuple[int, int]]:
        rows = self._connection.execute("SELECT digest, width, height FROM photos")
        return {digest: (width, height) for digest, width, height in rows}

    def features(self, digest: str) -> NDArray[np.float32]:
        query = "SELECT features FROM photos WHERE digest = ?"
        return np.frombuffer(self._connection.execute(query, (digest,)).fetchone()[0], "<f4")

    def add(self, photo: Computed) -> None:
        self._connection.execute(
            "INSERT OR REPLACE INTO photos VALUES (?, ?, ?, ?)",
            (photo.digest, photo.width, photo.height, photo.features.astype("<f4").tobytes()),
        )
        if time.monotonic() - self._committed_at > COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        self._connection.commit()
        self._committed_at = time.monotonic()


@contextlib.contextmanager
def open_journal(cache: Path) -> Iterator[Journal]:
    """Hold the journal of `cache`. It is removed when the block succeeds or leaves it empty."""
    path = cache.with_name(cache.name + ".partial")
    finished = False
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=0)) as connection:
            connection.executescript(
                f"""PRAGMA locking_mode = EXCLUSIVE;
                BEGIN EXCLUSIVE;
                PRAGMA user_version = {FORMAT_VERSION};
                CREATE TABLE IF NOT EXISTS recipe (json TEXT);
                CREATE TABLE IF NOT EXISTS photos (digest PRIMARY KEY, width, height, features);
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
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise OSError(f"another extractor is writing {cache}; wait for it to end") from error
        raise OSError(
            f"cannot write {path}: {error}. Earlier work is kept, and the same command resumes."
        ) from error
    finally:
        if finished:
            path.unlink(missing_ok=True)
