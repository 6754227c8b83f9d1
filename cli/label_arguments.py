"""The arguments of `label`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from .arguments import command, lazy
from .page_command import add_page_arguments

_SHEET_ROWS = 48


def add_commands(commands: Any) -> None:
    summary = "label photos on a local page until the model can ship, and mend labels"
    parser = command(commands, "label", lazy("label_command:label"), summary)
    add = parser.add_argument
    add("study", type=Path, metavar="FOLDER|CACHE|STUDY.toml")
    add("--names", type=Path, metavar="FILE", help="the classes to offer, one a line")
    summary = "first learn from these answers of the model, or from another file of labels"
    add("--add", type=Path, action="append", default=[], metavar="CSV", help=summary)
    add_work_arguments(parser, "the labels in force")


def add_work_arguments(parser: ArgumentParser, exported: str) -> None:
    """The ways for a person to work, which `label` and `review` share."""
    add_page_arguments(parser)
    add = parser.add_argument
    add("--csv", type=Path, metavar="FILE", help="no page: write the next photos here, to fill in")
    add("--count", type=int, metavar="N", help=f"photos for --csv (default: {_SHEET_ROWS})")
    add("--export", type=Path, metavar="FILE", help=f"no page: write {exported} here")


def sheet_rows(arguments: Namespace) -> int:
    from lastlayer.cache.errors import InputError  # every command builds the parser, so not above

    if arguments.count is not None and (arguments.count < 1 or not arguments.csv):
        raise InputError("--count goes with --csv FILE, and must be at least 1")
    return int(arguments.count or _SHEET_ROWS)
