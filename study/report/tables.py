"""A table as the page shows it."""

import math
import re
from itertools import takewhile
from typing import NamedTuple

from lastlayer.analysis.statistics.intervals import Estimate

from ..results.columns import EXPLANATIONS, PLAIN_NUMBERS
from ..results.document import Cell, Table
from ..results.words import percent, value_and_range


class Shown(NamedTuple):
    """A cell's text, the small print under it, and the number that it is sorted by."""

    pieces: list[str]
    small: str = ""
    number: float | None = None


def about(table: Table) -> str:
    common = [text for column, text in EXPLANATIONS.items() if column in table.columns]
    return " ".join([table.about, *common]).strip()


def naming_columns(table: Table) -> int:
    """How many leading columns say which row this is: up to three, before any estimate."""
    first, columns = table.rows[0], table.columns
    leading = list(takewhile(lambda name: not isinstance(first.get(name), Estimate), columns))
    return max(1, min(len(leading), 3, len(columns) - 1))


def shown_rows(table: Table) -> list[list[Shown]]:
    rows, columns = table.rows, table.columns
    if (key := table.sorted_by) is not None:
        rows = sorted(rows, key=lambda row: _lowest_first(row.get(key)))
    return [
        [_shown(row.get(name), name in PLAIN_NUMBERS) for name in columns]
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
    return Shown(_pieces("" if cell is None else str(cell)))


def _pieces(text: str) -> list[str]:
    """Where a long model name or path may break, so that it does not push columns off the page."""
    return re.split(r"(?<=[_./])(?=[^\W_])", text) if re.search(r"\S{21}", text) else [text]
