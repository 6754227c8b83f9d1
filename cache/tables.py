"""The CSV files and class lists that users write. Every cell is read as text."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from .errors import InputError
from .paths import listed_path
from .records import split_name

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


def read_table(path: Path, required: str) -> pd.DataFrame:
    """A CSV whose header names the column `required`, indexed by line number."""
    text = read_text(path)
    skip, delimiter = _find_header(text, required, path)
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
    table = pd.DataFrame(list(records.values()), index=list(records), columns=names)
    if "path" in table:
        paths, root = (
            table["path"].str.replace("\\", "/").str.removeprefix("./"),
            path.parent.resolve(),
        )
        table["path"] = [listed_path(photo, root) for photo in paths]
    if "split" in table:
        table["split"] = [split_name(word) or word for word in table["split"]]
    return table


def _column_name(cell: str) -> str:
    plain = re.sub(r"[\s_-]+", "_", cell.strip().casefold())
    return plain if plain in _KNOWN else cell.strip()


def _find_header(text: str, required: str, path: Path) -> tuple[int, str]:
    """Spreadsheets put titles above the header and separate cells by the locale's sign."""
    lines = text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN]
    for number, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            if required in [_column_name(cell.strip(' "')) for cell in line.split(delimiter)]:
                return number, delimiter
    first = next((line for line in lines if line.strip()), "")
    raise InputError(f"{path} has no column named {required!r}; it begins {first[:80]!r}")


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
