"""The server's log of answers, and the uploads that it keeps."""

import csv
import io
import os
import sys
import threading
from pathlib import Path

import numpy as np

from .answer_table import COLUMNS, Header, Row, digest_of, read_header, row_of
from .copies import KeptUploads, safe_name
from .errors import OutputError
from .formats import open_photo
from .model import Answer
from .spreadsheets import defused

NOT_KEPT = "sha256:"  # how the path of an upload begins if it has no file
DIGITS_IN_PATH = 16


class AnswerLog:
    """A table that threads add to. It is opened for each row, so at any time it can be moved away,
    or saved with other columns."""

    def __init__(self, table: Path, keep: Path | None = None, takes_photos: bool = True) -> None:
        self._table, self._takes_photos, self._lock = table, takes_photos, threading.Lock()
        if keep and not takes_photos:
            raise OutputError("this model takes features, so --keep has no photos to keep")
        if "digest" not in self._append(None).names:
            print(
                f"{table} has no column digest, which `review` needs: start a new log",
                file=sys.stderr,
            )
        self._kept = KeptUploads(keep) if keep else None

    def add(self, upload: bytes, name: str | None, answer: Answer) -> None:
        """A failure is only reported: a full disk must not cost the client its answer."""
        digest = digest_of(upload if self._takes_photos else np.load(io.BytesIO(upload)))
        with self._lock:
            path = self._keep(upload, digest, name) or (
                NOT_KEPT + digest[:DIGITS_IN_PATH] + (f"/{name}" if name else "")
            )
            try:
                self._append(row_of(path, digest, answer))
            except (OSError, OutputError) as error:
                print(f"cannot write {self._table}: {error}", file=sys.stderr)

    def _keep(self, upload: bytes, digest: str, name: str | None) -> str | None:
        """The file is named by its digest and its real format, whatever the client called it."""
        if self._kept is None:
            return None
        stem = digest[:DIGITS_IN_PATH] + (f"-{safe_name(Path(name).stem)}" if name else "")
        kind = str(open_photo(upload).format).lower()
        try:
            return str(self._kept.add(upload, f"{stem}.{kind}"))
        except OSError as error:
            print(f"cannot keep a photo in {self._kept.folder}: {error}", file=sys.stderr)
            return None

    def _append(self, row: Row | None) -> Header:
        """Add the row under the columns that the file now has: all of it, or nothing."""
        text = io.StringIO()
        with self._table.open("ab+", buffering=0) as file:
            if size := file.seek(0, os.SEEK_END):
                header = self._header()
                file.seek(-1, os.SEEK_END)
                text.write("" if file.read(1) == b"\n" else "\r\n")
            else:
                header = Header(list(COLUMNS), ",", line=1)
                csv.writer(text).writerow(COLUMNS)
            if row:
                cells = [defused(row.get(name)) for name in header.names]
                csv.writer(text, delimiter=header.delimiter).writerow(cells)
            data = text.getvalue().encode(errors="backslashreplace")
            if file.write(data) < len(data):
                file.truncate(size)
                raise OSError("the disk is full")
        return header

    def _header(self) -> Header:
        with self._table.open(encoding="utf-8-sig", errors="replace") as lines:
            if (header := read_header(lines)) is None:
                raise OutputError(f"{self._table} is not a log of answers; choose another name")
        return header
