"""The `report` and `compare` commands."""

import sys
from argparse import Namespace

from lastlayer.cache import read_cache
from lastlayer.study import compare_caches, open_study, write_report
from lastlayer.study.report.page import MEMO_FOLDER

from .studies import open_as_asked


def report(arguments: Namespace) -> int:
    written = write_report(open_as_asked(arguments, arguments.out / MEMO_FOLDER), arguments.out)
    print(f"{written.summary}\nWrote {written.page}")
    if arguments.strict and (warnings := written.results["warnings"]):
        print("lastlayer: --strict fails on:", *warnings, sep="\n  ", file=sys.stderr)
        return 1
    return 0


def compare(arguments: Namespace) -> None:
    others = [
        open_study(path) if path.suffix.casefold() == ".toml" else read_cache(path)
        for path in arguments.others
    ]
    paths = [arguments.first, *arguments.others]
    names = [path.name for path in paths]
    if len(set(names)) < len(names):
        names = [f"{path.absolute().parent.name}/{path.name}" for path in paths]
    written = compare_caches(open_study(arguments.first), others, arguments.out, names)
    print(f"{written.summary}\nWrote {written.page}")
