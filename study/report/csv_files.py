"""Tables as CSV files, in which text stays text for a spreadsheet."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.analysis.statistics.intervals import Estimate
from lastlayer.serve_min.spreadsheets import defused

from ..results.document import Table, Term

_ROWS_AT_A_TIME = 100_000
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


def as_frame(table: Table) -> pd.DataFrame:
    """An estimate takes the columns x, x_low, x_high and x_n."""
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
    return pd.DataFrame(records, dtype=object)


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Column by column, since `to_csv` takes twice as long for a million photos."""
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(",".join(map(_cell, frame.columns)) + "\n")
        for start in range(0, len(frame), _ROWS_AT_A_TIME):
            part = frame.iloc[start : start + _ROWS_AT_A_TIME]
            columns = [_cells(column) for _, column in part.items()]
            file.write("\n".join(map(",".join, zip(*columns, strict=True))) + "\n")


def _cells(column: pd.Series) -> list[str]:
    """Each distinct value is spelt once. A missing one has the number -1, and stays empty."""
    numbers, values = pd.factorize(column)
    spell = str if pd.api.types.is_numeric_dtype(column) else _cell
    spelt = np.array([*map(spell, values.to_numpy()), ""], object)
    return list(spelt[numbers])


def _cell(value: object) -> str:
    text = str(defused(value))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
