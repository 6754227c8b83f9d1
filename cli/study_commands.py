"""The `report` and `compare` commands."""

import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from lastlayer.cache import Cache, read_cache
from lastlayer.study import Settings, Study, compare_caches, open_study, write_report
from lastlayer.study.memo import Memo
from lastlayer.study.report.write import MEMO_FOLDER
from lastlayer.study.rows.label_files import with_label_files
from lastlayer.study.sections.roles import roles_in_words


def open_as_asked(arguments: Namespace, memo_folder: Path | None = None) -> Study:
    """The study with the command line's settings, with its roles printed."""
    study = open_study(arguments.study, memo=Memo(memo_folder))
    gate, confidence = study.settings.gate, study.settings.confidence
    if arguments.accept is not None:
        gate = replace(gate, accept=arguments.accept, max_outside=None)
    if "max_error" in arguments:
        confidence = replace(confidence, max_error=arguments.max_error)
    if (bins := getattr(arguments, "bins", None)) is not None:
        confidence = replace(confidence, bins=bins)
    print(roles_in_words(study), flush=True)
    return replace(study, settings=replace(study.settings, gate=gate, confidence=confidence))


def report(arguments: Namespace) -> int:
    written = write_report(open_as_asked(arguments, arguments.out / MEMO_FOLDER), arguments.out)
    print(f"{written.summary}\nWrote {written.page}")
    if arguments.strict and not (verdict := written.results["verdict"])["ship"]:
        print(f"lastlayer: --strict fails: {verdict['reason']} {verdict['step']}", file=sys.stderr)
        return 1
    return 0


def compare(arguments: Namespace) -> None:
    others = [_study_or_cache(path) for path in arguments.others]
    paths = [arguments.first, *arguments.others]
    names = [path.name for path in paths]
    if len(set(names)) < len(names):
        names = [f"{path.absolute().parent.name}/{path.name}" for path in paths]
    written = compare_caches(open_study(arguments.first), others, arguments.out, names)
    print(f"{written.summary}\nWrote {written.page}")


def _study_or_cache(path: Path) -> Study | Cache:
    """A cache with neither settings nor labels of its own takes those of another."""
    own = with_label_files(path, Settings())
    has_labels = any(file and file.is_file() for file in (own.labels, own.corrections))
    return open_study(path) if has_labels or path.suffix.casefold() == ".toml" else read_cache(path)
