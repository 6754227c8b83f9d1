"""Turn sections into one offline page, results.json and tables/*.csv."""

import html
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd

from lastlayer.analysis.intervals import Estimate

from ..rows.study import Study
from .album import album
from .document import Advice, Problem, Section, Term
from .plots import lay_out
from .tables import heading, shown_rows, write_frame, write_table
from .words import value_and_range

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


class Card(NamedTuple):
    title: str
    rate: Estimate


@dataclass(frozen=True, kw_only=True)
class Page:
    """Photos can be relabelled on a page that says `how_to_correct`."""

    name: str
    title: str
    lead: list[str]
    sections: list[Section]
    printed: list[str]
    cards: list[Card] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    all_clear: str = ""
    advice: list[Advice] = field(default_factory=list)
    how_to_correct: str = ""

    @property
    def every_problem(self) -> list[Problem]:
        own = [Problem(text, one.key) for one in self.sections for text in one.warnings]
        return [*self.problems, *own]


def write_page(
    draft: Path, page: Page, study: Study, results: dict[str, Any], frames: dict[str, pd.DataFrame]
) -> Written:
    """`results` and `frames` are written beside the sections' own, all into an output's draft."""
    tables = [table for section in page.sections for table in section.tables if table.rows]
    results = {"format": RESULTS_VERSION, **results}
    results["warnings"] = [problem.text for problem in page.every_problem]
    results["sections"] = {section.key: section.sentence for section in page.sections}
    results["tables"] = {table.name: table.rows for table in tables}
    text = json.dumps(results, default=_as_json, indent=1, allow_nan=False)
    (draft / "tables").mkdir()
    for table in tables:
        write_table(table, draft / "tables" / f"{table.name}.csv")
    for name, frame in frames.items():
        if len(frame):
            write_frame(frame, draft / "tables" / f"{name}.csv")
    (draft / "results.json").write_text(text + "\n", encoding="utf-8")
    store = draft.with_name(MEMO_FOLDER) / "thumbnails.zip"
    (draft / page.name).write_text(_render(page, study, store), encoding="utf-8")
    return Written(draft.with_name(page.name), json.loads(text), _summary(page))


def _as_json(cell: Any) -> object:
    return cell.key if isinstance(cell, Term) else vars(cell)


def _summary(page: Page) -> str:
    lines = [*page.printed, *(f"Warning: {problem.text}" for problem in page.every_problem)]
    if page.advice:
        lines.append("Next steps, in order of likely gain:")
    for number, advice in enumerate(page.advice, 1):
        lines.append(f"  {number}. {advice.action} {advice.reason}")
        lines += [f"       {command}" for command in advice.commands]
    return "\n".join(lines)


def _render(page: Page, study: Study, store: Path) -> str:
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
    environment.globals |= {
        "gallery_number": lambda gallery: numbers[id(gallery)],
        "heading": heading,
        "lay_out": lay_out,
        "shown_rows": shown_rows,
        "value_and_range": value_and_range,
    }
    return environment.get_template("page.html").render(
        page=page, credit=study.settings.credit, album=album(study, galleries, store)
    )
