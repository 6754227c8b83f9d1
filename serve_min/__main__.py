"""`python -m serve_min serve .` in an exported folder."""

import argparse
import io
import sys

from .commands import add_commands
from .errors import ServingError

parser = argparse.ArgumentParser(prog="python -m serve_min")
add_commands(parser.add_subparsers(required=True, metavar="COMMAND"))
arguments = parser.parse_args()
if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack the letters of a name
    sys.stdout.reconfigure(errors="backslashreplace")
try:
    sys.exit(arguments.run(arguments))
except (OSError, ServingError) as error:
    sys.exit(f"serve_min: {error}")
