"""The arguments of the commands that work on a model's answers."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from .arguments import command, lazy
from .label_arguments import DEFAULT_LABEL_COUNT
from .page_command import add_page_arguments


def add_commands(commands: Any) -> None:
    summary = "label a model's doubtful photos and check its answers, on a local page"
    parser = _add_answers(command(commands, "review", lazy("review_command:review"), summary))
    add_page_arguments(parser)
    add = parser.add_argument
    add("--csv", type=Path, metavar="FILE", help="no page: write the next photos here, to fill in")
    add("--count", type=int, metavar="N", help=f"photos for --csv (default: {DEFAULT_LABEL_COUNT})")
    add("--export", type=Path, metavar="FILE", help="no page: write the final labels here")

    summary = "say whether a model keeps its promises in use, from checked answers"
    parser = _add_answers(command(commands, "audit", lazy("audit_command:audit"), summary))
    parser.add_argument("--json", action="store_true", help="the verdict as one object")


def _add_answers(parser: ArgumentParser) -> ArgumentParser:
    add = parser.add_argument
    add("model", type=Path, metavar="DIR")
    add("answers", nargs="+", type=Path, metavar="ANSWERS.csv", help="from predict or serve --log")
    return parser
