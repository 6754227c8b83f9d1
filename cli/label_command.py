"""The `label` command."""

from argparse import Namespace
from pathlib import Path

from lastlayer.cache.errors import InputError
from lastlayer.extract.class_names import prompts_in
from lastlayer.review.label_tables import LineFinder, export_labels, import_labels
from lastlayer.review.pile import Pile
from lastlayer.study import open_study, read_settings
from lastlayer.study.rows.names import as_toml

from .label_arguments import DEFAULT_LABEL_COUNT
from .page_command import serve_page
from .sheet_command import run_sheet

_DEFAULT_TARGET = 0.05


def label(arguments: Namespace) -> None:
    if arguments.count is not None and (arguments.count < 1 or not arguments.csv):
        raise InputError("--count goes with --csv FILE, and must be at least 1")
    names = list(prompts_in(arguments.names)) if arguments.names else []
    pile = Pile(_study_file(arguments.study), names)
    for file in arguments.add:
        print(f"Took {import_labels(pile, file):,} new labels from {file} into {pile.store.file}.")
    if arguments.csv:
        _run_sheet(pile, arguments.csv, arguments.count or DEFAULT_LABEL_COUNT)
    if arguments.export:
        count = export_labels(pile.study(), arguments.export)
        print(f"Wrote {count:,} labels to {arguments.export}.", *pile.study().notices, sep="\n")
    if not (arguments.csv or arguments.export):
        serve_page(pile, arguments)


def _study_file(given: Path) -> Path:
    """A bare cache gets one beside it."""
    if given.suffix.casefold() == ".toml":
        return given
    if (file := given.with_suffix(".toml")).exists():
        if (named := read_settings(file).cache) is None or named.resolve() != given.resolve():
            raise InputError(f"{file} is not a study of {given}: give a study file that names it")
        print(f"Going on with the study {file}.")
        return file
    study = open_study(given)
    text = f"cache = {as_toml(given.name)}\n"
    text += f"\n[confidence]\nmax_error = {_DEFAULT_TARGET}  # among automatic answers\n"
    if later := sorted(set(study.cache.rows["source"][study.notes.pile]) - {study.notes.home}):
        text += f"\n[roles]\nlearn_from = {as_toml(later)}\n"
    file.write_text(text, encoding="utf-8")
    print(f"Started the study {file}, with an error target of {_DEFAULT_TARGET:.0%}.")
    return file


def _run_sheet(pile: Pile, sheet: Path, count: int) -> None:
    study = pile.study()
    if study.settings.corrections and sheet.resolve() == study.settings.corrections.resolve():
        raise InputError(f"{sheet} is the study's corrections file: give --csv another name")
    find, new_classes = LineFinder(study, sheet).digest, not study.notes.home_has_labels
    run_sheet(pile, sheet, count, pile.classes(), find, new_classes)
