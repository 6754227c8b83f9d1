"""`python -m serve_min serve .` in an exported folder."""

import argparse
import sys

from .commands import add_commands
from .errors import ServingError

parser = argparse.ArgumentParser(prog="python -m serve_min")
add_commands(parser.add_subparsers(required=True, metavar="COMMAND"))
arguments = parser.parse_args()
try:
    sys.exit(arguments.run(arguments))
except (OSError, ServingError) as error:
    sys.exit(f"serve_min: {error}")
