"""The arguments of `label`."""

from pathlib import Path
from typing import Any

from .arguments import command, lazy

DEFAULT_LABEL_COUNT = 48


def add_commands(commands: Any) -> None:
    summary = "label photos on a local page: those that teach most, and some at random"
    add = command(commands, "label", lazy("label_command:label"), summary).add_argument
    add("study", type=Path, metavar="CACHE|STUDY.toml")
    add("--names", type=Path, metavar="FILE", help="the classes to offer, one a line")
    add("--add", type=Path, metavar="CSV", help="first take this file's labels, such as an audit's")
    add("--port", type=int, default=0, help="of the page (default: any that is free)")
    add("--csv", type=Path, metavar="FILE", help="no page: write the next photos here, to fill in")
    add("--count", type=int, metavar="N", help=f"photos for --csv (default: {DEFAULT_LABEL_COUNT})")
