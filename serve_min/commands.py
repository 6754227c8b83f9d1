"""The `predict`, `drift` and `serve` commands, shared by `lastlayer` and an exported folder.

They import their work only when they run, so that `--help` is quick.
"""

import pkgutil
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any


def _lazy(function: str) -> Callable[[Namespace], int | None]:
    """function: `module:name`, in this package."""
    return lambda arguments: pkgutil.resolve_name(f"{__package__}.{function}")(arguments)


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("predict", help="answer from an exported model")
    _add_inputs(parser)
    parser.add_argument("--json", action="store_true", help="one answer a line")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="write one row a photo")
    parser.add_argument(
        "--sort", type=Path, metavar="DIR", help="copy each photo to DIR/DECISION/CLASS"
    )
    parser.set_defaults(run=_lazy("batches:predict"))
    parser = commands.add_parser(
        "drift", help="say whether photos are like those that a model was measured on"
    )
    _add_inputs(parser)
    parser.add_argument("--json", action="store_true", help="the verdict as one object")
    parser.set_defaults(run=_lazy("batches:drift"))
    parser = commands.add_parser("serve", help="serve an exported model over HTTP")
    parser.add_argument("model", type=Path, metavar="DIR")
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument(
        "--port", type=int, default=8000, help="default: %(default)s; 0 picks a free one"
    )
    parser.add_argument(
        "--allow-origin",
        action="append",
        default=[],
        metavar="URL",
        help="let that site's pages call the server; may be repeated (default: none)",
    )
    parser.add_argument(
        "--log", type=Path, metavar="FILE", help="append each answer to a CSV like predict's"
    )
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="with --log, keep up to 5 GB of uploads to review"
    )
    parser.set_defaults(run=_lazy("server:serve"))


def _add_inputs(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="DIR")
    parser.add_argument(
        "photos", nargs="+", type=Path, metavar="PHOTO", help="photos, folders or .npy"
    )
