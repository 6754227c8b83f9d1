"""The `lastlayer` command: run a subcommand and turn its failures into one message."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

from lastlayer.serve_min import commands as serving_commands

from . import audit_arguments, export_command, label_arguments
from .arguments import add_cache_commands, add_study_commands

_EXTRAS = {
    **dict.fromkeys(("torch", "timm", "onnx", "onnx_ir", "onnxscript", "tqdm"), "extract"),
    "transformers": "extract,hf",
    "distributed": "cluster",
    **dict.fromkeys(("filelock", "pyarrow"), "parquet"),
}


class _PrintVersion(argparse.Action):
    """Looks the version up only when asked: importing the metadata slows every command."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"lastlayer {version('lastlayer')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lastlayer",
        description="Run an image backbone once; probe, calibrate, gate and serve its last layer.",
    )
    parser.add_argument(
        "--version",
        action=_PrintVersion,
        nargs=0,
        default=argparse.SUPPRESS,
        help="print the version",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    add_cache_commands(commands)
    label_arguments.add_commands(commands)
    add_study_commands(commands)
    export_command.add_commands(commands)
    serving_commands.add_commands(commands)
    audit_arguments.add_commands(commands)
    return parser


def _is_bad_input(error: ValueError) -> bool:
    from lastlayer.analysis.errors import DataError
    from lastlayer.cache.errors import InputError
    from lastlayer.serve_min.errors import ServingError

    return isinstance(error, InputError | DataError | ServingError)


def main(argv: Sequence[str] | None = None) -> int:
    """Exit codes: 0 done, 1 bad input or a failed check, 2 bad arguments, 130 interrupted."""
    arguments = build_parser().parse_args(argv)
    if argv is None:  # the process is ours, and collecting among its imports is a tenth of a rerun
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")  # idle threads spin for 2^n cycles
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class name must not fail on an ASCII terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return arguments.run(arguments) or 0
    except ModuleNotFoundError as error:
        if (extra := _EXTRAS.get((error.name or "").partition(".")[0])) is None:
            raise
        message = f'this needs {error.name}. In the lastlayer folder, run: pip install ".[{extra}]"'
        if error.name in ("onnx", "tqdm"):
            message += ' (for an ONNX model or imported features, ".[onnx]" is enough)'
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except MemoryError:
        message = "out of memory. Allow this process more, or give it fewer rows or photos"
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except ValueError as error:
        if not _is_bad_input(error):
            error.add_note("This is a bug in lastlayer, not a fault in your input.")
            raise
        message = str(error)
    except KeyboardInterrupt:
        print("lastlayer: interrupted", file=sys.stderr)
        return 130
    print(f"lastlayer: {message}", file=sys.stderr)
    return 1
