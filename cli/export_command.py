"""The `export` command."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from .arguments import command
from .studies import add_study_arguments, open_as_asked


def add_commands(commands: Any) -> None:
    parser = command(commands, "export", export, "write one verified ONNX graph")
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR")
    add_study_arguments(parser)
    add("--int8", action="store_true", help="quantise the backbone")
    add(
        "--photos",
        nargs="+",
        type=Path,
        default=[],
        metavar="PATH",
        help="photos or folders to verify on (default: some of the cache's own)",
    )
    add("--checkpoint", type=Path, metavar="FILE", help="where the cache's checkpoint is now")


def export(arguments: Namespace) -> None:
    from lastlayer.export import export_model

    done = export_model(
        open_as_asked(arguments),
        arguments.out,
        photos=arguments.photos,
        int8=arguments.int8,
        checkpoint=arguments.checkpoint,
    )
    print(f"{done.summary}\nWrote {done.graph} ({done.graph.stat().st_size / 1e6:.1f} MB)")
