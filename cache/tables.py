"""The tables and class lists that users write. Every cell is read as text."""

import csv
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from .errors import InputError
from .file_names import PHOTO_NAME
from .headers import OTHER_NAMES, Headers, Say, candidates, column_name, with_standard_columns
from .paths import listed_path
from .records import split_name

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")
_DELIMITERS = ",;\t| "
_MAX_TITLE_LINES = 20
_GAP = r"(?:\s*[,;|]\s*|\s+)"
_LINES_WITHOUT_HEADER = (
    re.compile(rf'"?(?P<path>{PHOTO_NAME})"?{_GAP}(?P<rest>.*)'),
    re.compile(rf'(?P<rest>-?\d+){_GAP}"?(?P<path>{PHOTO_NAME})"?'),
    re.compile(rf'"?(?P<path>{PHOTO_NAME})"?(?P<rest>)'),
)
# A comma that a space follows is part of a name, as in `Jan 3, 2024.jpg`.
_LABEL_BEFORE_PATH = r'^(?P<rest>[^/\\]+)[,;|\t]"?(?P<path>\S.*)'
_BULLET = re.compile(r"^\s*([-*+\u2013]\s+|\u2022)")
_LIST_HEADING = re.compile(r"(?i)[#\s]*(class(es)?|(class[ _])?names?|labels|categories):?")
_BESIDE_A_NUMBER = r"[\s:,;=]+"
_TOTAL = re.compile(
    r"((grand |sub)?totals?|sum)\b[\W\d]*(photos|images|files|rows)?", re.IGNORECASE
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
    """Class names in the order of a model's outputs: one a line, or all on one line.

    A line may have a bullet, or its class's number, as in `0 apple` or `apple,0`.
    """
    text = re.sub(r"^(?:\w+ *[:=] *)?[\[{]([^\[\]{}]*)[\]}]$", r"\1", read_text(path).strip())
    lines = text.strip().splitlines()
    if len(lines) == 1:
        items = re.split(r"[,;\t\u3001\uff0c]", lines[0])  # also Japanese and Chinese commas
        is_one_description = ":" in items[0] and ":" not in items[-1]
        lines = lines if is_one_description else items
    lines = [name for line in lines if (name := _unquoted(_BULLET.sub("", line)))]
    if lines and _LIST_HEADING.fullmatch(lines[0]):
        del lines[0]
    if not lines:
        raise InputError(f"{path} is empty: it should have one class name a line")
    if names := _in_numbered_order(lines, rf"(?P<number>\d+)[.)]?{_BESIDE_A_NUMBER}(?P<name>.+)"):
        return names
    names = _in_numbered_order(lines, rf"(?P<name>.+?){_BESIDE_A_NUMBER}(?P<number>\d+)")
    if names and set(lines) == {f"{name} {n}" for n, name in enumerate(names, 1)}:
        raise InputError(
            f"in {path}, the number of {lines[0]!r} could be part of the name or the class's "
            f"place. Write the line as '1. {lines[0]}' or as '1. {names[0]}', and the others alike"
        )
    return names or lines


def _unquoted(text: str) -> str:
    """Without the quotes and commas of a list that was copied from code or a spreadsheet."""
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", text.strip().strip(",;").strip())


def _in_numbered_order(lines: list[str], pattern: str) -> list[str]:
    """The names, if the lines' numbers count from 0 or 1. In `grade 1`, `grade 2` they do not."""
    found = filter(None, (re.fullmatch(pattern, line) for line in lines))
    names = {int(line["number"]): _unquoted(line["name"]) for line in found}
    counts_up = any(sorted(names) == list(range(first, first + len(lines))) for first in (0, 1))
    if not counts_up or len(set(names.values())) < len(lines):
        return []
    return [names[number] for number in sorted(names)]


def read_cells(path: Path, required: str, headers: Headers, say: Say) -> pd.DataFrame:
    """A CSV, list or JSON Lines file, indexed by line number. Its header has `required`."""
    text = read_text(path)
    if path.suffix.casefold() == ".jsonl":
        return _read_json_lines(text, path)
    if re.match(rf"{PHOTO_NAME}\b", text.lstrip()):
        return _read_without_header(text, path, headers)
    return _read_csv(text, path, required, headers, say)


def read_table(
    path: Path,
    required: str,
    headers: Headers | None = None,
    say: Say = print,
    wanted: Sequence[str] = tuple(OTHER_NAMES),
) -> pd.DataFrame:
    """A table with the column `required`, and with its paths as a cache stores them.

    The `wanted` columns are found under the names in `headers`, or under their usual other names.
    """
    headers = headers or {}
    own = _without_total(read_cells(path, required, headers, say), path, say)
    table = with_standard_columns(own, wanted, headers, path.name, say)
    if required not in table:
        raise _no_column(path, required, headers, ",".join(own.columns))
    if "path" in table:
        paths = table["path"].str.replace("\\", "/").str.removeprefix("./")
        root = path.parent.resolve()
        table["path"] = [listed_path(photo, root) for photo in paths]
    return table


def _without_total(table: pd.DataFrame, path: Path, say: Say) -> pd.DataFrame:
    """A last row that names no photo and begins with "Total", as a spreadsheet adds it."""
    last = table.iloc[-1][table.iloc[-1] != ""]
    if len(table) < 2 or last.empty or last.str.fullmatch(PHOTO_NAME).any():
        return table
    is_a_value = (table[last.index[0]] == last.iloc[0]).sum() > 1
    if is_a_value or not _TOTAL.fullmatch(last.iloc[0]):
        return table
    say(f"{path.name}: passed over line {last.name}, {last.iloc[0]!r}")
    return table.iloc[:-1]


def _read_without_header(text: str, path: Path, headers: Headers) -> pd.DataFrame:
    """Lines such as `a/1.jpg 0`, as Caffe lists photos. Several columns are named by number."""
    records = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip(" \t,;"):
            continue
        found = next(filter(None, (p.fullmatch(line.strip()) for p in _LINES_WITHOUT_HEADER)), None)
        if not found:
            raise InputError(
                f"{path}, line {number}: {line[:80]!r} is not a photo and its label. Save the list "
                "as a CSV with a header line, such as path,label"
            )
        records[number] = found.groupdict()
    lines = pd.DataFrame(list(records.values()), index=list(records))
    label_first = lines["path"].str.extract(_LABEL_BEFORE_PATH)
    if (lines["rest"] == "").all() and label_first.notna().all(axis=None):
        lines = label_first
    cells = _split_into_columns(lines["rest"])
    if cells.shape[1] == 1 and "label" not in headers:
        cells.columns = pd.Index(["label"])
    if cells.shape[1] > 1 and "label" not in headers:
        example = cells.iloc[int((cells != "").sum(axis=1).argmax())]
        shown = ", ".join(f"{name} is {cell!r}" for name, cell in example.iloc[:6].items())
        raise InputError(
            f"{path} has no header line, and in line {example.name} column {shown}. Which is the "
            f"label? Choose, as in --header label={cells.columns[-1]}, or save the list as a CSV "
            "with a header line, such as path,label"
        )
    return lines[["path"]].join(cells)


def _split_into_columns(texts: pd.Series) -> pd.DataFrame:
    """The cells that follow each path, in columns named "2", "3" and so on.

    A single space may be part of a label, as in `sea lion` or `grade 1`. It divides columns only
    if the lines have equally many words, several of which vary, and one is a number or a split.
    """
    cells = texts.str.split(r" *[,;|\t] *| {2,}", expand=True, regex=True)
    if cells.shape[1] == 1:
        words = texts.str.split(" ", expand=True)
        has_values = any(
            all(re.fullmatch(r"[-+.\de]*\d", word) or split_name(word) for word in column.dropna())
            for _, column in words.items()
        )
        is_regular = words.notna().all(axis=None) and not texts.str.contains('"').any()
        if is_regular and has_values and (words.nunique() > 1).sum() > 1:
            cells = words
    cells = cells.fillna("").apply(lambda column: column.str.strip('"'))
    cells = cells.rename(columns=lambda place: str(place + 2))
    return pd.DataFrame(cells.loc[:, (cells != "").any()])


def _read_json_lines(text: str, path: Path) -> pd.DataFrame:
    records = {}
    for line, record in enumerate(text.split("\n"), 1):
        try:
            if record.strip():
                fields = json.loads(record).items()
                records[line] = {column_name(name): _cell(value) for name, value in fields}
        except (json.JSONDecodeError, AttributeError) as error:
            raise InputError(f"{path}, line {line}: this is not one JSON object") from error
    if not any(records.values()):
        raise InputError(f"{path} has no rows")
    return pd.DataFrame(list(records.values()), index=list(records)).fillna("")


def _cell(value: object) -> str:
    if value is None or value != value:  # NaN, as pandas writes a missing number
        return ""
    if isinstance(value, list):
        return ";".join(map(_cell, value))
    if isinstance(value, str):
        return value.replace("\0", "").strip()  # HDF5 cannot store a zero byte in text
    return json.dumps(value, ensure_ascii=False)


def _read_csv(text: str, path: Path, required: str, headers: Headers, say: Say) -> pd.DataFrame:
    short = []
    skip, delimiter = _find_header(text, required, headers, path)
    lines = io.StringIO(text).readlines()[skip:]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    records: dict[int, list[str]] = {}
    try:
        first = next(reader)
        header = [column_name(cell) for cell in first]
        repeated_header = [cell.strip().casefold() for cell in first]  # as in joined files
        named = [place for place, name in enumerate(header) if name]
        for cells in ([cell.strip() for cell in record] for record in reader):
            line = skip + reader.line_num
            if not any(cells) or [cell.casefold() for cell in cells] == repeated_header:
                continue
            missing = named[-1] + 1 - len(cells)  # some programs omit empty last cells
            if missing > len(cells) or any(cells[len(header) :]):
                raise InputError(
                    f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}"
                )
            if missing > 0:
                short.append(line)
                cells += [""] * missing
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


def _find_header(text: str, required: str, headers: Headers, path: Path) -> tuple[int, str]:
    """The header's line and delimiter. A spreadsheet may put titles above it.

    A title may hold a word like Photo, so the line that names the most standard columns wins.
    """
    lines = text.split("\n", _MAX_TITLE_LINES)[:_MAX_TITLE_LINES]
    ranks = {}
    for number, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = [cell.strip(' "') for cell in line.split(delimiter)]
            named = {name for name in OTHER_NAMES if candidates(cells, name, headers)}
            # One-hot labels have no header that says so. Any title has words between spaces.
            if named & {required, "path"} and (delimiter != " " or len(named) == len(cells)):
                is_exact = required in map(column_name, cells)
                ranks[number, delimiter] = is_exact, len(named), sum(map(bool, cells)) > 1
    if not ranks:
        raise _no_column(path, required, headers, next((one for one in lines if one.strip()), ""))
    return max(ranks, key=ranks.__getitem__)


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
