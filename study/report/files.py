"""Format results as one offline page, results.json, tables/*.csv and a summary to print."""

import html
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from lastlayer.analysis.statistics.calibration_error import CalibrationError
from lastlayer.analysis.statistics.intervals import Estimate

from ..results import Comparison, Document, Results
from ..results.columns import heading
from ..results.document import Term
from ..results.words import in_words, percent, value_and_range
from .csv_files import as_frame, write_csv
from .plots import lay_out
from .tables import about, naming_columns, shown_rows

RESULTS_VERSION = 1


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
            f'<iframe title="{self.page.name}" sandbox="allow-scripts" '
            f'style="width: 100%; height: 800px; border: 0" srcdoc="{html.escape(text)}"></iframe>'
        )


def write_results(draft: Path, results: Results, photos: dict[str, Any]) -> Written:
    """Fill an output folder's `draft`. `photos` are as `photo_data` gives them."""
    verdict, rates = results.verdict, results.headline.items()
    headline = {name: one and Estimate(one.value, one.low, one.high, one.n) for name, one in rates}
    steps = [f"{step.action} {step.reason}" for _, step in results.next_steps]
    keys = {
        "verdict": {key: getattr(verdict, key) for key in ("ship", "answer", "reason", "step")},
        "warnings": [blocker.reason for blocker in verdict.blockers],
        "notes": results.every_note,
        "headline": headline | results.temperatures,
        "ece_floors": {name: one.floor for name, one in rates if isinstance(one, CalibrationError)},
        "served": results.served,
        "next_steps": [*dict.fromkeys(blocker.step for blocker in verdict.blockers), *steps],
        "recipe": results.recipe,
        "seed": results.seed,
    }
    width = max(map(len, results.leading), default=0) + 2
    lines = results.verdict_in_words()
    lines += [f"  {title:<{width}}{in_words(rate)}" for title, rate in results.leading.items()]
    lines += [line for section in results.sections for line in section.printed]
    if results.next_steps:
        lines.append("Next steps:")
    for number, (_, step) in enumerate(results.next_steps, 1):
        lines.append(f"  {number}. {step.action} {step.reason}")
        lines += [f"       {command}" for command in step.commands]
    contents = _write_tables(draft, results, keys, results.photo_tables)
    return Written(_write_page(draft, "report.html", results, photos), contents, "\n".join(lines))


def write_comparison(draft: Path, found: Comparison, photos: dict[str, Any]) -> Written:
    warnings = [text for _, text in found.notes]
    lines = [*(f"Warning: {text}" for text in warnings), found.roles]
    lines += [line for one in found.sections for line in (one.sentence, *one.printed)]
    contents = _write_tables(draft, found, {"caches": found.caches, "warnings": warnings}, {})
    return Written(_write_page(draft, "compare.html", found, photos), contents, "\n".join(lines))


def _write_tables(
    draft: Path, document: Document, keys: dict[str, Any], frames: dict[str, pd.DataFrame]
) -> Any:
    """Returns the contents of results.json. `keys` and `frames` join the sections' own tables."""
    tables = [table for section in document.sections for table in section.tables if table.rows]
    contents = {"format": RESULTS_VERSION, **keys}
    contents["sections"] = {section.key: section.sentence for section in document.sections}
    contents["tables"] = {table.name: table.rows for table in tables}
    text = json.dumps(contents, default=_as_json, indent=1, allow_nan=False)
    (draft / "tables").mkdir()
    for name, frame in ({table.name: as_frame(table) for table in tables} | frames).items():
        if len(frame):
            write_csv(frame, draft / "tables" / f"{name}.csv")
    (draft / "results.json").write_text(text + "\n", encoding="utf-8")
    return json.loads(text)


def _as_json(cell: Any) -> object:
    return cell.key if isinstance(cell, Term) else vars(cell)


def _write_page(draft: Path, name: str, document: Document, photos: dict[str, Any]) -> Path:
    """From the template `name`. Returns where the page will be once the draft is in place."""
    numbers = {id(gallery): number for number, gallery in enumerate(document.galleries)}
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
    text = environment.get_template(name).render(page=document, photo_data=photos)
    (draft / name).write_text(text, encoding="utf-8")
    return draft.with_name(name)
