"""Turn sections into one offline page, results.json and tables/*.csv."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from lastlayer.analysis.intervals import Estimate

from ..rows.study import Study
from .document import Cell, Panel, Section, Table
from .publishing import data_url, thumbnail
from .words import percent, value_and_range

RESULTS_VERSION = 1
ROWS_IN_PAGE = 200
_THUMBNAIL = 128
_ABBREVIATIONS = re.compile(r"\b(ece|mce|nll|auroc|aurc|rms)\b")


@dataclass(frozen=True)
class Written:
    """What was written: the page, the contents of results.json, and a summary to print."""

    page: Path
    results: dict[str, Any]
    summary: str


@dataclass(frozen=True)
class Page:
    name: str
    title: str
    lead: str
    cards: list[tuple[str, str, str]]
    sections: list[Section]


def write_page(
    draft: Path,
    page: Page,
    study: Study,
    printed: list[str],
    results: dict[str, Any],
    frames: dict[str, pd.DataFrame],
) -> Written:
    """`results` and `frames` are written beside the sections' own, all into an output's draft."""
    sections = page.sections
    tables = [table for section in sections for table in section.tables if table.rows]
    results = {"format": RESULTS_VERSION, **results}
    results["warnings"] = [warning for section in sections for warning in section.warnings]
    results["sections"] = {section.key: section.sentence for section in sections}
    results["tables"] = {table.name: table.rows for table in tables}
    text = json.dumps(results, default=asdict, indent=1, allow_nan=False)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    html = environment.get_template("page.html").render(
        vars(page),
        credit=study.settings.credit,
        warnings=results["warnings"],
        plot=lambda *given: study.memo(_plot, *given),
        thumbnail=lambda row: thumbnail(study.cache, row),
        cell=_cell,
        pieces=_pieces,
        heading=_heading,
        rows_in_page=ROWS_IN_PAGE,
    )
    (draft / "tables").mkdir()
    for name, frame in ({table.name: _frame(table) for table in tables} | frames).items():
        if len(frame):
            defused = frame.apply(_as_text).rename(columns=_defused)
            defused.to_csv(draft / "tables" / f"{name}.csv", index=False, lineterminator="\n")
    (draft / "results.json").write_text(text + "\n", encoding="utf-8")
    (draft / page.name).write_text(html, encoding="utf-8")
    summary = "\n".join([*printed, *(f"Warning: {warning}" for warning in results["warnings"])])
    return Written(draft.with_name(page.name), json.loads(text), summary)


def _defused(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe keeps it text."""
    if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")):
        return cell if re.fullmatch(r"-\d+(\.\d+)?", cell) else f"'{cell}"
    return cell


def _as_text(column: pd.Series) -> pd.Series:
    return column if pd.api.types.is_numeric_dtype(column) else column.map(_defused)


def _frame(table: Table) -> pd.DataFrame:
    records, columns = [], table.columns
    for row in table.rows:
        record: dict[str, object] = {}
        for name in columns:
            if isinstance(cell := row.get(name), Estimate):
                record |= {
                    name if k == "value" else f"{name}_{k}": v for k, v in vars(cell).items()
                }
            else:
                record[name] = cell
        records.append(record)
    return pd.DataFrame(records, dtype=object)


def _cell(cell: Cell, plain: bool) -> tuple[str, str]:
    """A cell's text, and the small print under it."""
    if isinstance(cell, Estimate):
        value, small = value_and_range(cell, plain)
        return value, re.sub(r"(?<!,) ", "\N{NO-BREAK SPACE}", small)  # break only after commas
    if isinstance(cell, bool):
        return "yes" if cell else "no", ""
    if isinstance(cell, float):
        return f"{cell:.3g}" if plain else percent(cell, 2 if abs(cell) < 0.1 else 1), ""
    return f"{cell:,}" if isinstance(cell, int) else cell or "", ""


def _pieces(text: str) -> list[str]:
    """Where a long model name or path may break, so that it does not push columns off the page."""
    return re.split(r"(?<=[_./])(?=[^\W_])", text) if re.search(r"\S{21}", text) else [text]


def _heading(name: str) -> str:
    words = _ABBREVIATIONS.sub(lambda found: found[0].upper(), name.replace("_", " "))
    return words[0].upper() + words[1:]


def _plot(section: str, panels: list[Panel]) -> str:
    from . import plots  # matplotlib is slow to import, and an unchanged plot does not need it

    return data_url("image/svg+xml", plots.draw(panels).encode())
