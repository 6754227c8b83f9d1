"""The arguments of the commands that work on a model's answers."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from .arguments import command, lazy
from .label_arguments import add_work_arguments


def add_commands(commands: Any) -> None:
    summary = "label a model's doubtful photos and check its answers, on a local page"
    parser = _add_answers(command(commands, "review", lazy("review_command:review"), summary))
    add_work_arguments(parser, "the final labels")

    summary = "say whether a model keeps its promises in use, from checked answers"
    parser = _add_answers(command(commands, "audit", lazy("audit_command:audit"), summary))
    parser.add_argument("--json", action="store_true", help="the verdict as one object")


def _add_answers(parser: ArgumentParser) -> ArgumentParser:
    add = parser.add_argument
    add("model", type=Path, metavar="DIR")
    add("answers", nargs="+", type=Path, metavar="ANSWERS.csv", help="from predict or serve --log")
    return parser
