"""A table as the page shows it, and as a CSV file holds it."""

import csv
import math
import re
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from lastlayer.analysis.intervals import Estimate
from lastlayer.serve_min.spreadsheets import defused

from ..sections.document import Cell, Table, Term
from ..sections.words import capitalised, percent, value_and_range

_HEADINGS = {
    "rows": "Photos",
    "n": "Photos",
    "head": "Last layer",
    "gate": "Method",
    "other": "Against",
    "ece": "Confidence gap",
    "test_ece": "Confidence gap",
    "shifted_ece": "Confidence gap elsewhere",
    "shared_accuracy": "Right on test photos, same class mix",
    "p_value": "p-value",
    "holm_p_value": "Adjusted p-value",
    "rows_won": "Photos won",
    "rows_lost": "Photos lost",
    "shifted_accuracy": "Right on photos from elsewhere",
    "test_accuracy": "Right on test photos",
    "test_accepted": "Test photos accepted",
    "small_accepted": "Small subjects accepted",
    "shifted_accepted": "From elsewhere, accepted",
    "outside_accepted": "Outside photos accepted",
    "source_gap": "Drop on photos from elsewhere",
    "max_error": "Error target",
}
_P_VALUES = ("p_value", "holm_p_value")
_ABOUT_COLUMNS = {
    "rows_won": "A photo is won or lost when the two differ on it (McNemar's exact test).",
    "holm_p_value": (
        "A p-value under 0.05 means that a difference is unlikely to be chance; the adjusted one "
        "allows for the number of tests (Holm's method)."
    ),
    "detectable": (
        "Detectable is the smallest difference that these photos would show 80% of the time."
    ),
}


class Shown(NamedTuple):
    """A cell's text, the small print under it, and the number that it is sorted by."""

    pieces: list[str]
    small: str = ""
    number: float | None = None


def heading(table: Table, column: str) -> str:
    plain = column.replace("shifted: ", "from ").replace("_", " ")
    return table.headings.get(column) or _HEADINGS.get(column) or capitalised(plain)


def about(table: Table) -> str:
    common = [text for column, text in _ABOUT_COLUMNS.items() if column in table.columns]
    return " ".join([table.about, *common]).strip()


def naming_columns(table: Table) -> int:
    """How many leading columns say which row this is: up to three, before any estimate."""
    leading = takewhile(
        lambda name: not isinstance(table.rows[0].get(name), Estimate), table.columns
    )
    return max(1, min(len(list(leading)), 3, len(table.columns) - 1))


def shown_rows(table: Table) -> list[list[Shown]]:
    rows, columns = table.rows, table.columns
    if (key := table.sorted_by) is not None:
        rows = sorted(rows, key=lambda row: _lowest_first(row.get(key)))
    return [
        [_shown(row.get(name), name in (*table.plain, *_P_VALUES)) for name in columns]
        for row in rows[: table.most_in_page]
    ]


def _lowest_first(cell: Cell) -> float:
    return cell.value if isinstance(cell, Estimate) else math.inf


def _shown(cell: Cell, plain: bool) -> Shown:
    if isinstance(cell, Estimate):
        value, small = value_and_range(cell, plain)
        unbroken = re.sub(r"(?<!,) ", "\N{NO-BREAK SPACE}", small)  # break only after commas
        return Shown([value], unbroken, round(cell.value, 6))
    if isinstance(cell, bool):
        return Shown(["yes" if cell else "no"])
    if isinstance(cell, float):
        text = f"{cell:.3g}" if plain else percent(cell, 2 if abs(cell) < 0.1 else 1)
        return Shown([text], number=cell)
    if isinstance(cell, int):
        return Shown([f"{cell:,}"], number=cell)
    return Shown(_pieces(cell.shown if isinstance(cell, Term) else cell or ""))


def _pieces(text: str) -> list[str]:
    """Where a long model name or path may break, so that it does not push columns off the page."""
    return re.split(r"(?<=[_./])(?=[^\W_])", text) if re.search(r"\S{21}", text) else [text]


def write_table(table: Table, path: Path) -> None:
    records, columns = [], table.columns
    for row in table.rows:
        record: dict[str, object] = {}
        for name in columns:
            if isinstance(cell := row.get(name), Estimate):
                parts = vars(cell).items()
                record |= {name if key == "value" else f"{name}_{key}": v for key, v in parts}
            else:
                record[name] = cell.key if isinstance(cell, Term) else cell
        records.append(record)
    header = list(dict.fromkeys(name for record in records for name in record))
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(defused, header))
        writer.writerows([defused(record.get(name)) for name in header] for record in records)


def write_frame(frame: pd.DataFrame, path: Path) -> None:
    safe = frame.apply(_as_text).rename(columns=defused)
    safe.to_csv(path, index=False, lineterminator="\n")


def _as_text(column: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column
    formulas = {cell: safe for cell in set(column.tolist()) if (safe := defused(cell)) is not cell}
    return column.map(lambda cell: formulas.get(cell, cell)) if formulas else column
