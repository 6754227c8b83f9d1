"""Turn sections into one offline page, results.json and tables/*.csv."""

import html
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from lastlayer.analysis.statistics.intervals import Estimate

from ..rows.study import Study
from ..sections.columns import heading
from ..sections.document import NextStep, Section, Term
from ..sections.words import percent, value_and_range
from .csv_files import as_frame, write_csv
from .photo_data import photo_data
from .plots import lay_out
from .tables import about, naming_columns, shown_rows

RESULTS_VERSION = 1
MEMO_FOLDER = ".memo"


@dataclass(frozen=True)
class Written:
    """The page, the contents of results.json, and a summary to print. A notebook shows the page."""

    page: Path
    results: dict[str, Any] = field(repr=False)
    summary: str = field(repr=False)

    def _repr_html_(self) -> str:
        # Without a base of its own, a link within the page would load the notebook.
        text = self.page.read_text("utf-8").replace("<head>", '<head><base href="about:srcdoc">', 1)
        return (
            f'<iframe title="{self.page.name}" sandbox="allow-scripts allow-downloads" '
            f'style="width: 100%; height: 800px; border: 0" srcdoc="{html.escape(text)}"></iframe>'
        )


@dataclass(frozen=True, kw_only=True)
class Page:
    """It opens with a `question` and its `answer`, then any warnings, `reasons` and `command`.

    The first of `studies` is the page's own.
    """

    name: str
    title: str
    studies: Sequence[Study]
    question: str
    answer: str = ""
    all_clear: bool = False
    reasons: Sequence[str] = ()
    command: str = ""
    cards: dict[str, Estimate] = field(default_factory=dict)
    sections: list[Section]
    printed: list[str]
    label_command: str = ""

    @property
    def warnings(self) -> list[tuple[str, str]]:
        """Each with its section's key, as are `findings` and `next_steps`."""
        return [(one.key, text) for one in self.sections for text in one.warnings]

    @property
    def findings(self) -> list[tuple[str, str]]:
        return [(one.key, one.finding) for one in self.sections if one.finding]

    @property
    def next_steps(self) -> list[tuple[str, NextStep]]:
        return [(one.key, step) for one in self.sections for step in one.next_steps]


def write_page(
    draft: Path, page: Page, results: dict[str, Any], frames: dict[str, pd.DataFrame]
) -> Written:
    """Fill an output folder's `draft`. `results` and `frames` join the sections' own tables."""
    tables = [table for section in page.sections for table in section.tables if table.rows]
    results = {"format": RESULTS_VERSION, **results}
    results["warnings"] = [text for _, text in page.warnings]
    results["sections"] = {section.key: section.sentence for section in page.sections}
    results["tables"] = {table.name: table.rows for table in tables}
    text = json.dumps(results, default=_as_json, indent=1, allow_nan=False)
    (draft / "tables").mkdir()
    for name, frame in ({table.name: as_frame(table) for table in tables} | frames).items():
        if len(frame):
            write_csv(frame, draft / "tables" / f"{name}.csv")
    (draft / "results.json").write_text(text + "\n", encoding="utf-8")
    store = draft.with_name(MEMO_FOLDER) / "thumbnails.zip"
    (draft / page.name).write_text(_render(page, store), encoding="utf-8")
    return Written(draft.with_name(page.name), json.loads(text), _summary(page))


def _as_json(cell: Any) -> object:
    return cell.key if isinstance(cell, Term) else vars(cell)


def _summary(page: Page) -> str:
    lines = [*(f"Warning: {text}" for _, text in page.warnings), *page.printed]
    if page.next_steps:
        lines.append("Next steps:")
    for number, (_, step) in enumerate(page.next_steps, 1):
        lines.append(f"  {number}. {step.action} {step.reason}")
        lines += [f"       {command}" for command in step.commands]
    return "\n".join(lines)


def _render(page: Page, store: Path) -> str:
    galleries = [gallery for section in page.sections for gallery in section.every_gallery]
    numbers = {id(gallery): number for number, gallery in enumerate(galleries)}
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,  # a template is rendered once, and folding its constants takes longer
    )
    for function in (about, heading, lay_out, naming_columns, percent, shown_rows, value_and_range):
        environment.globals[function.__name__] = function
    environment.globals["gallery_number"] = lambda gallery: numbers[id(gallery)]
    return environment.get_template("page.html").render(
        page=page,
        credit=page.studies[0].settings.credit,
        photo_data=photo_data(page.studies, galleries, store),
    )
