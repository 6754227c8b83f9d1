"""Reading the CSV files of `predict` and of the server, whatever has happened to them since."""

import csv
import functools
import hashlib
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from lastlayer.cache.errors import InputError
from lastlayer.cache.sampling import drawing_keys
from lastlayer.serve_min.answer_table import COLUMNS, Header, read_header
from lastlayer.serve_min.model import Decision
from lastlayer.study.results.words import counted

from .exports import photo_numbers

_NEEDED = ("path", "decision", "label", "model")
_NUMBERS = ("gate_score", "top_probability")
_WORDS = ("decision", "model", "label", "top_label", "true_label")  # each has few distinct values
_READ = (
    "decision",
    "model",
    "digest",
    "path",
    "label",
    "top_label",
    "true_label",
    "time",
    *_NUMBERS,
)
_COLUMNS_BEFORE_DIGESTS = COLUMNS[: COLUMNS.index("digest")]
_DECISIONS = get_args(Decision)
_DIGEST = re.compile(r"([0-9a-f]{64})?")
_CHUNK_ROWS = 5000


@dataclass(frozen=True)
class AnswerFiles:
    """rows: one for each answer in the files. Beside the files' own columns, they have:

        file, line: where the row is. `file` is a position in `files`.
        has_digest: False in a file of version 0.4 or earlier. Then `digest` is a stand-in.
        draw: the photo's place in the order of checking. It is equal in all rows of one photo.

    notes: what the user should know about the files.
    """

    files: list[Path]
    rows: pd.DataFrame
    notes: list[str]

    def places(self, rows: pd.DataFrame) -> list[str]:
        return [f"{self.files[file]}, line {line}" for file, line in rows[["file", "line"]].values]

    def find_photo(self, digest: str) -> Path | None:
        """The file that now has this photo's content, under any path that the rows give it."""
        for number in self._rows_by_digest.get(digest, ()):
            for file in self.candidates(number):
                if file_digest(file) == digest:
                    return file
        return None

    def candidates(self, number: int) -> list[Path]:
        """Where a row's photo may be: at its path, or at an ending of that path beside the CSV."""
        path, folder = self._paths[number], self.files[self._file_numbers[number]].parent
        parts = re.split(r"[/\\]", path := as_written(path))
        return [Path(path), *(folder.joinpath(*parts[start:]) for start in range(len(parts)))]

    def first_file(self, digest: str) -> int:
        """The position of the first file that lists this photo."""
        return int(self._file_numbers[self._rows_by_digest.get(digest, [0])[0]])

    @functools.cached_property
    def _rows_by_digest(self) -> dict[str, list[int]]:
        numbers: dict[str, list[int]] = {}
        for number, digest in enumerate(self.rows["digest"]):
            numbers.setdefault(digest, []).append(number)
        return numbers

    @functools.cached_property
    def _paths(self) -> np.ndarray:
        return self.rows["path"].to_numpy()

    @functools.cached_property
    def _file_numbers(self) -> np.ndarray:
        return self.rows["file"].to_numpy()


def as_written(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running a cell as a formula."""
    return re.sub(r"^'(?=[=+\-@\t\r])", "", cell)


def file_digest(file: Path) -> str | None:
    """None if it is no file that can be read."""
    try:
        state = file.stat()
        version = state.st_mtime_ns, state.st_ctime_ns, state.st_size
        return _digest(file, version) if file.is_file() else None
    except (OSError, ValueError):  # such as a name that no file can have
        return None


@functools.lru_cache(maxsize=4096)
def _digest(file: Path, version: tuple[int, ...]) -> str:
    """`version` is only a key of the cache."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def read_answers(files: Sequence[Path]) -> AnswerFiles:
    """It holds only a chunk of a file as text at a time, since a log may have millions of rows."""
    chunks, notes = [], list[str]()
    for number, file in enumerate(files):
        records = _records(file, notes)
        while chunk := list(islice(records, _CHUNK_ROWS)):
            chunks.append(_table(chunk).assign(file=np.int32(number)))
    if not chunks:
        raise InputError(" ".join([f"{', '.join(map(str, files))} holds no answer.", *notes]))
    rows = pd.concat(chunks, ignore_index=True)
    del chunks
    if not rows["has_digest"].all():
        _identify_by_path(rows)
    return AnswerFiles(list(files), rows, notes)


def _records(file: Path, notes: list[str]) -> Iterator[list[Any]]:
    """The cells under `_READ` and the line, of each row that has an answer."""
    damaged: list[int] = []
    with file.open(encoding="utf-8-sig", newline="") as lines:
        try:
            header = _checked(read_header(lines), file, notes)
            reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
            for cells in reader:
                line = header.line + reader.line_num
                row = _named(cells, header)
                if _is_answer(row):
                    yield [*(row.get(name, "") for name in _READ), line]
                elif row.get("decision") != "decision" and _lost_an_answer(row):
                    damaged.append(line)
        except UnicodeDecodeError as error:
            raise InputError(f"{file} is not UTF-8 text: save it as UTF-8") from error
        except csv.Error as error:
            raise InputError(
                f"{file} is not a CSV file, or a quote is not closed: {error}"
            ) from error
    if damaged:
        count = counted(len(damaged), "damaged row")
        notes.append(f"Left out {count} of {file}, from line {damaged[0]}.")


def _checked(header: Header | None, file: Path, notes: list[str]) -> Header:
    names = header.names if header else []
    if header is None or not set(names) >= set(_NEEDED):
        missing = next(name for name in ("decision", *_NEEDED) if name not in names)
        raise InputError(
            f"{file} has no column {missing!r}. Give a CSV from `predict --csv` or `serve --log`"
        )
    if repeated := [name for name in _READ if names.count(name) > 1]:
        raise InputError(f"{file} has two columns named {repeated[0]!r}")
    if "true_label" not in names and (own := [one for one in names if one and one not in COLUMNS]):
        notes.append(
            f"If the column {' or '.join(own)} of {file} holds checked classes, name it true_label."
        )
    return header


def _named(cells: list[str], header: Header) -> dict[str, str]:
    """A row's cells by column. Those past the header are under "beyond"."""

    def under(names: Sequence[str]) -> dict[str, str]:
        row = dict(zip(names, map(str.strip, cells), strict=False))
        row["decision"] = row.get("decision", "").casefold()
        row["beyond"] = "".join(cells[len(names) :]).strip()
        return row

    # The server of version 0.4 writes its own columns, whatever was inserted into the header.
    if len(cells) == len(_COLUMNS_BEFORE_DIGESTS) < len(header.names):
        row = under(_COLUMNS_BEFORE_DIGESTS)
        if _is_answer(row):
            return row
    return under(header.names)


def _is_answer(row: dict[str, str]) -> bool:
    return (
        row["decision"] in _DECISIONS
        and row.get("model", "").startswith("m-")
        and (row["decision"] != "answer" or bool(row.get("label")))
        and not row["beyond"]
        and _DIGEST.fullmatch(row.get("digest", "")) is not None
    )


def _lost_an_answer(row: dict[str, str]) -> bool:
    """Not so an empty row, or that of a photo that could not be read."""
    return bool(row["decision"] or row["beyond"] or (any(row.values()) and not row.get("error")))


def _table(records: list[list[Any]]) -> pd.DataFrame:
    """Only the paths and digests keep their own text."""
    cells = dict(zip([*_READ, "line"], zip(*records, strict=True), strict=True))
    columns = {name: pd.Series(cells[name], dtype=object) for name in ("path", "digest")}
    columns |= {name: pd.Series(map(sys.intern, cells[name]), dtype=object) for name in _WORDS}
    for name in _NUMBERS:  # spreadsheets write a decimal comma in much of the world
        numbers = pd.Series([cell.replace(",", ".") for cell in cells[name]], dtype=object)
        columns[name] = pd.to_numeric(numbers, errors="coerce").astype(float)
    times = pd.to_datetime(list(cells["time"]), errors="coerce", format="ISO8601", utc=True)
    return pd.DataFrame(columns).assign(
        time=times.as_unit("ms"),
        line=np.array(cells["line"], np.int32),
        has_digest=columns["digest"] != "",
        draw=drawing_keys(columns["digest"]),
    )


def _identify_by_path(rows: pd.DataFrame) -> None:
    """Give rows without a digest one, and the place in the order that version 0.4 gave them.

    One path with different gate scores is different photos. A spreadsheet drops the scores' digits.
    """
    photo = ["model", "path", "score"]
    named = rows[["model", "path", "digest", "draw"]].assign(
        score=[sys.intern(f"{score:.3g}") for score in rows["gate_score"]]
    )
    known = named[rows["has_digest"]].drop_duplicates([*photo, "digest"])
    known = known.drop_duplicates(photo, keep=False)
    old = named.loc[~rows["has_digest"], photo]

    photos = old.drop_duplicates().sort_values("score")
    repeat = photos.groupby(["model", "path"], sort=False).cumcount()
    digests = [
        hashlib.sha256(f"{model}\n{path}\n{number}".encode()).hexdigest()
        for model, path, number in zip(photos["model"], photos["path"], repeat, strict=True)
    ]
    photos = photos.assign(digest=digests, draw=photo_numbers(digests))
    found = old.merge(pd.concat([known, photos]).drop_duplicates(photo), "left", photo)
    for name in ("digest", "draw"):
        rows.loc[old.index, name] = found[name].to_numpy()
