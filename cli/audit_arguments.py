"""The arguments of the commands that work on a model's answers."""

from pathlib import Path
from typing import Any

from .arguments import command, lazy


def add_commands(commands: Any) -> None:
    summary = "say whether a model keeps its error target in use, from checked answers"
    add = command(commands, "audit", lazy("audit_command:audit"), summary).add_argument
    add("model", type=Path, metavar="DIR")
    summary = "from predict --csv or serve --log, with a true_label where someone has checked"
    add("answers", nargs="+", type=Path, metavar="ANSWERS.csv", help=summary)
    add("--json", action="store_true", help="the verdict as one object")
