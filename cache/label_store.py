"""What people have said about photos, in one SQLite file that is only ever added to."""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from .errors import InputError

FORMAT_VERSION = 1
SUFFIX = ".labels.db"
_APPLICATION_ID = int.from_bytes(b"llay")
_SECONDS_TO_WAIT_FOR_A_WRITER = 60
_SCHEMA = (
    """CREATE TABLE records (
        kind TEXT NOT NULL, digest TEXT NOT NULL, label TEXT NOT NULL, chosen TEXT NOT NULL,
        saw_answer INTEGER NOT NULL, path TEXT NOT NULL, former_label TEXT NOT NULL,
        file TEXT NOT NULL, undoes INTEGER NOT NULL, time TEXT NOT NULL, id INTEGER PRIMARY KEY)""",
    *(
        f"""CREATE TRIGGER no_{change} BEFORE {change} ON records
        BEGIN SELECT RAISE(ABORT, 'a label store is only added to'); END"""
        for change in ("update", "delete")
    ),
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class Kind(StrEnum):
    LABEL = "label"
    SKIP = "skip"  # the person could not tell
    NO_CLASS = "no_class"  # the photo shows none of the classes
    DROP = "drop"  # nothing may learn from the photo, or show it
    RENAME = "rename"  # of a class, in all earlier labels; to a name in use, it is a merge
    UNDO = "undo"
    LINE = "line"  # of a user's corrections file: which photo its path meant when it was first read


class Chosen(StrEnum):
    """Why the person looked at this photo."""

    UNPROMPTED = ""
    RANDOM = "random"
    PICKED = "picked"  # the model was in doubt about it
    AGAIN = "again"  # a second look at a photo that has a label


class Record(NamedTuple):
    """One row of the store. `LabelStore.add` fills in `time` and `id`.

    digest: the photo's content, as a cache gives it. path: where it was, for people to read.
    saw_answer: the person saw the model's answer, or the label that the photo had.
    former_label: the class that a RENAME calls `label` from then on.
    file: the corrections file of a LINE, relative to the store.
    undoes: the `id` of the record that an UNDO takes back.
    """

    kind: Kind
    digest: str = ""
    label: str = ""
    chosen: Chosen = Chosen.UNPROMPTED
    saw_answer: bool = False
    path: str = ""
    former_label: str = ""
    file: str = ""
    undoes: int = 0
    time: str = ""
    id: int = 0


class LabelStore:
    """No connection stays open, so threads and processes can share the file.

    It keeps SQLite's rollback journal, since a write-ahead log does not work on a network share.
    """

    def __init__(self, file: Path) -> None:
        self.file = file

    @classmethod
    def beside(cls, file: Path) -> "LabelStore":
        """The store of a cache, or of a file of answers."""
        return cls(file.with_suffix(SUFFIX))

    def add(self, records: Iterable[Record]) -> list[int]:
        """Store all of them or none, and give their ids. They are on disk when this returns."""
        now, stored = datetime.now(UTC).isoformat(timespec="seconds"), Record._fields[:-1]
        rows = [record._replace(time=record.time or now)[:-1] for record in records]
        if not rows:
            return []
        insert = (
            f"INSERT INTO records ({', '.join(stored)}) VALUES ({', '.join('?' * len(stored))})"
        )
        with self._transaction("BEGIN IMMEDIATE") as database:
            if not self._is_started(database):
                for statement in _SCHEMA:
                    database.execute(statement)
            database.executemany(insert, rows)
            (last,) = database.execute("SELECT max(id) FROM records").fetchone()
        return list(range(last - len(rows) + 1, last + 1))

    def read(self) -> list[Record]:
        """The records that are not undone, oldest first."""
        if not self.file.exists():
            return []
        with self._transaction("BEGIN") as database:
            select = f"SELECT {', '.join(Record._fields)} FROM records ORDER BY id DESC"
            rows = database.execute(select).fetchall() if self._is_started(database) else []
        records, undone = [], set()
        kinds, reasons = ({one.value: one for one in Kind}, {one.value: one for one in Chosen})
        for kind, digest, label, chosen, saw_answer, *rest in rows:
            if kind not in kinds or chosen not in reasons:
                raise self._damaged(f"record {rest[-1]} is of no known kind")
            record = Record(kinds[kind], digest, label, reasons[chosen], bool(saw_answer), *rest)
            if record.id in undone:
                continue
            if record.kind == Kind.UNDO:
                undone.add(record.undoes)
            else:
                records.append(record)
        return records[::-1]

    def _is_started(self, database: sqlite3.Connection) -> bool:
        """False for an empty file. Raises unless it is that or a sound store."""
        application, version, changes_of_schema, check = (
            database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("application_id", "user_version", "schema_version", "quick_check(1)")
        )
        if not changes_of_schema:
            return False
        if application != _APPLICATION_ID:
            raise InputError(f"{self.file} is another program's database, and not a label store")
        if version > FORMAT_VERSION:
            raise InputError(f"{self.file} has the newer label format {version}: upgrade lastlayer")
        if check != "ok":
            raise self._damaged(" ".join(check.split()))
        return True

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        try:
            database = sqlite3.connect(
                self.file, _SECONDS_TO_WAIT_FOR_A_WRITER, isolation_level=None
            )
            with contextlib.closing(database):  # closing rolls back what is not committed
                database.execute("PRAGMA synchronous = EXTRA")
                database.execute(begin)
                yield database
                database.execute("COMMIT")
        except sqlite3.OperationalError as error:  # a full disk, no permission, a lock
            raise OSError(f"cannot use the label store {self.file}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise self._damaged(str(error)) from error

    def _damaged(self, cause: str) -> InputError:
        return InputError(
            f"{self.file} is damaged, or is not a label store ({cause}). It was left as it is: "
            "restore a copy, or rescue its records with sqlite3's .recover"
        )
