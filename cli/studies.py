"""The arguments that `report` and `export` share, so that what was tried is what ships."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lastlayer.study import Study

STUDY_HELP = "a cache or a STUDY.toml (default: the bundled dog study)"


def add_study_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("study", nargs="?", type=Path, metavar="CACHE|STUDY.toml", help=STUDY_HELP)
    add("--accept", type=float, metavar="SHARE", help="share of photos of its classes to accept")
    add(
        "--max-error",
        type=share_or_none,
        default=SUPPRESS,
        metavar="SHARE",
        help="most wrong among automatic answers, or none; the rest go to review",
    )


def share_or_none(text: str) -> float | None:
    return None if text.casefold() == "none" else float(text)


def open_as_asked(arguments: Namespace, memo_folder: Path | None = None) -> "Study":
    """The study under the command line's promises, with its roles printed."""
    from lastlayer.study import open_study
    from lastlayer.study.memo import Memo
    from lastlayer.study.sections.roles import roles_in_words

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
