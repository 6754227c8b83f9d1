"""The arguments of `label`."""

from pathlib import Path
from typing import Any

from .arguments import command, lazy
from .page_command import add_page_arguments

DEFAULT_LABEL_COUNT = 48


def add_commands(commands: Any) -> None:
    summary = "label photos on a local page until the model can ship, and mend labels"
    parser = command(commands, "label", lazy("label_command:label"), summary)
    add = parser.add_argument
    add("study", type=Path, metavar="FOLDER|CACHE|STUDY.toml")
    add("--names", type=Path, metavar="FILE", help="the classes to offer, one a line")
    summary = "first learn from these answers of the model, or from another file of labels"
    add("--add", type=Path, action="append", default=[], metavar="CSV", help=summary)
    add_page_arguments(parser)
    add("--csv", type=Path, metavar="FILE", help="no page: write the next photos here, to fill in")
    add("--count", type=int, metavar="N", help=f"photos for --csv (default: {DEFAULT_LABEL_COUNT})")
    add("--export", type=Path, metavar="FILE", help="no page: write the labels in force here")
