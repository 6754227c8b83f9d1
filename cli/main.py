"""The `lastlayer` command: run a subcommand and turn its failures into one message."""

import io
import os
import sys
from collections.abc import Sequence

from .arguments import build_parser

_EXTRAS = {"distributed": "cluster"} | dict.fromkeys(
    ("torch", "timm", "onnx", "safetensors", "tqdm"), "extract"
)


def main(argv: Sequence[str] | None = None) -> int:
    """Exit codes: 0 done, 1 bad input or a failed check, 2 bad arguments, 130 interrupted."""
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class name must not fail on an ASCII terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return arguments.run(arguments) or 0
    except ModuleNotFoundError as error:
        if (extra := _EXTRAS.get((error.name or "").partition(".")[0])) is None:
            raise
        message = f'this needs {error.name}. In the lastlayer folder, run: pip install ".[{extra}]"'
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except ValueError as error:
        message = str(error)
    except KeyboardInterrupt:
        print("lastlayer: interrupted", file=sys.stderr)
        return 130
    print(f"lastlayer: {message}", file=sys.stderr)
    return 1
