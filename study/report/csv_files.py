"""Tables as CSV files, in which text stays text for a spreadsheet."""

import re
from pathlib import Path

import pandas as pd

from lastlayer.analysis.intervals import Estimate
from lastlayer.serve_min.spreadsheets import defused

from ..sections.document import Table, Term

_ROWS_AT_A_TIME = 50_000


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
    if pd.api.types.is_float_dtype(column):
        return ["" if text == "nan" else text for text in map(str, column.to_numpy())]
    values = column.to_numpy(object, na_value="").tolist()
    spelt = {value: _cell(value) for value in set(values) if isinstance(value, str)}
    return [spelt.get(value) or str(value) for value in values]


def _cell(value: str) -> str:
    text = str(defused(value))
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",\r\n]', text) else text
