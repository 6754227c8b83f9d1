"""What every subcommand's parser shares."""

from argparse import ArgumentParser
from collections.abc import Callable
from typing import Any


def command(
    commands: Any, name: str, run: Callable[..., int | None], summary: str
) -> ArgumentParser:
    parser: ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(run=run)
    return parser
