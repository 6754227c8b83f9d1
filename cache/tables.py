"""The tables and class lists that users write. Every cell is read as text."""

import csv
import io
import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from .errors import InputError
from .headers import OTHER_NAMES, Headers, candidates, with_one_spelling, with_our_columns
from .paths import listed_path
from .records import split_name

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20
_KNOWN = (
    *("path", "label", "split", "source", "group", "box_fraction", "width", "height", "digest"),
    *("xmin", "ymin", "xmax", "ymax"),
)


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    if "\0" in text:  # valid UTF-8, but it means UTF-16 or binary data, and no path can hold it
        raise InputError(f"{path} is not UTF-8 text, as it holds zero bytes: save it as UTF-8")
    return text


def read_class_list(path: Path) -> list[str]:
    """One class name a line, in the order of a model's outputs."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_table(
    path: Path,
    required: str,
    headers: Headers | None = None,
    say: Callable[[str], None] = print,
    wanted: Sequence[str] = tuple(OTHER_NAMES),
) -> pd.DataFrame:
    """A CSV or JSON Lines file with the column `required`, indexed by line number.

    The `wanted` columns are found under the names in `headers`, or under their usual other names.
    """
    headers = headers or {}
    if path.suffix.casefold() == ".jsonl":
        own = _read_json_lines(path)
    else:
        own = _read_csv(path, required, headers, say)
    table = with_our_columns(own, wanted, headers, path.name, say)
    if required not in table:
        raise _no_column(path, required, headers, ",".join(own.columns))
    if "label" in table:
        table["label"] = with_one_spelling(table["label"])
    if "path" in table:
        paths = table["path"].str.replace("\\", "/").str.removeprefix("./")
        root = path.parent.resolve()
        table["path"] = [listed_path(photo, root) for photo in paths]
    if "split" in table:
        table["split"] = [split_name(word) or word for word in table["split"]]
    return table


def _read_json_lines(path: Path) -> pd.DataFrame:
    records = {}
    for line, text in enumerate(read_text(path).split("\n"), 1):
        try:
            if text.strip():
                fields = json.loads(text).items()
                records[line] = {_column_name(name): _cell(value) for name, value in fields}
        except (json.JSONDecodeError, AttributeError) as error:
            raise InputError(f"{path}, line {line}: this is not one JSON object") from error
    if not any(records.values()):
        raise InputError(f"{path} has no rows")
    return pd.DataFrame(list(records.values()), index=list(records)).fillna("")


def _cell(value: object) -> str:
    if value is None or value != value:  # NaN, as pandas writes a missing number
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _read_csv(
    path: Path, required: str, headers: Headers, say: Callable[[str], None]
) -> pd.DataFrame:
    text, short = read_text(path), []
    skip, delimiter = _find_header(text, required, headers, path)
    lines = io.StringIO(text).readlines()[skip:]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    records: dict[int, list[str]] = {}
    try:
        header = [_column_name(cell) for cell in next(reader)]
        named = [place for place, name in enumerate(header) if name]
        for cells in ([cell.strip() for cell in record] for record in reader):
            line = skip + reader.line_num
            if not any(cells) or (
                cells[0].casefold() == header[0].casefold()
                and ([_column_name(cell) for cell in cells] == header)
            ):
                continue
            if len(cells) == named[-1]:  # some programs leave out a last cell that is empty
                short.append(line)
                cells.append("")
            if len(cells) <= named[-1] or any(cells[len(header) :]):
                raise InputError(
                    f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}"
                )
            records[line] = [cells[place] for place in named]
    except csv.Error as error:
        raise InputError(f"{path}, line {skip + reader.line_num}: {error}") from error
    names = [header[place] for place in named]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}")
    if not records:
        raise InputError(f"{path} has a header but no rows")
    if short:
        say(f"{path.name}: {len(short):,} rows, such as line {short[0]}, end before {names[-1]}")
    return pd.DataFrame(list(records.values()), index=list(records), columns=names)


def _column_name(cell: str) -> str:
    plain = re.sub(r"[\s_-]+", "_", cell.strip().casefold())
    return plain if plain in _KNOWN else cell.strip()


def _find_header(text: str, required: str, headers: Headers, path: Path) -> tuple[int, str]:
    """Spreadsheets put titles above the header and separate cells by the locale's sign.

    A title may hold a word like Photo, so of the lines that name a column the fullest wins.
    """
    lines = text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN]
    fullness = {}
    for number, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = [cell.strip(' "') for cell in line.split(delimiter)]
            found = {ours: candidates(cells, ours, headers) for ours in OTHER_NAMES}
            # A table of one-hot labels has no header that says so.
            if found[required] or found["path"]:
                is_ours = required in map(_column_name, cells)
                known, several = sum(map(bool, found.values())), sum(map(bool, cells)) > 1
                fullness[number, delimiter] = is_ours, known, several
    if not fullness:
        raise _no_column(path, required, headers, next((one for one in lines if one.strip()), ""))
    return max(fullness, key=lambda place: fullness[place])


def _no_column(path: Path, required: str, headers: Headers, first_line: str) -> InputError:
    return InputError(
        f"{path} has no column named {headers.get(required, required)!r}; it begins "
        f"{first_line[:80]!r}. Add a header line, or name it with --header {required}=COLUMN"
    )


def number_column(table: pd.DataFrame, name: str, where: object, most: float = np.inf) -> pd.Series:
    """A column of numbers from 0 to `most`; an empty cell, or NA as R writes it, is NaN."""
    cells = table[name].mask(table[name].str.casefold().isin(["na", "n/a", "nan"]), "")
    # In a fraction a comma can only be a decimal sign; in a pixel count it could mark thousands.
    values = pd.to_numeric(cells.str.replace(",", ".") if most <= 1 else cells, errors="coerce")
    wrong = (cells != "") & ~values.between(0, most)
    if wrong.any():
        line = wrong.index[wrong][0]
        wanted = f"from 0 to {most:g}" if np.isfinite(most) else "such as 12 or 12.5"
        raise InputError(f"{where}, line {line}: {name} is {cells[line]!r}, not a number {wanted}")
    return values.astype(float)


def check_filled(table: pd.DataFrame, name: str, where: object) -> None:
    if name in table and (empty := table[name] == "").any():
        raise InputError(f"{where}, line {empty.idxmax()}: the {name} is empty")


def check_paths_differ(table: pd.DataFrame, where: object) -> None:
    repeated = table.duplicated([name for name in ("source", "path") if name in table])
    if repeated.any():
        line = repeated.index[repeated][0]
        raise InputError(f"{where}, line {line}: {table['path'][line]} is listed a second time")
