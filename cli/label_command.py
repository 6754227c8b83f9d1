"""The `label` command."""

import io
from argparse import Namespace
from pathlib import Path

from lastlayer.analysis.statistics.significance import Verdict
from lastlayer.cache.errors import InputError
from lastlayer.cache.tables import read_text
from lastlayer.extract.class_names import prompts_in
from lastlayer.review.adding import Versions, add_answers
from lastlayer.review.label_tables import LineFinder, export_labels, import_labels
from lastlayer.review.pile import Pile
from lastlayer.serve_min.answer_table import read_header
from lastlayer.study import open_study, read_settings
from lastlayer.study.results.words import counted, in_words
from lastlayer.study.rows.names import as_toml

from .folder_labelling import extracting
from .label_arguments import sheet_rows
from .page_command import serve_page
from .sheet_command import run_sheet

_DEFAULT_TARGET = 0.05


def label(arguments: Namespace) -> None:
    count = sheet_rows(arguments)
    names = list(prompts_in(arguments.names)) if arguments.names else []
    if not arguments.study.is_dir():
        _work_on(Pile(_study_file(arguments.study), names), count, arguments)
        return
    in_background = not (arguments.csv or arguments.export or arguments.add)
    with extracting(arguments.study, in_background) as extraction:
        _work_on(
            Pile(_study_file(extraction.cache), names, lambda: extraction.left), count, arguments
        )


def _work_on(pile: Pile, count: int, arguments: Namespace) -> None:
    for file in arguments.add:
        _add(pile, file)
    if arguments.csv:
        _run_sheet(pile, arguments.csv, count)
    if arguments.export:
        labels = counted(export_labels(pile.study(), arguments.export), "label")
        print(f"Wrote {labels} to {arguments.export}.", *pile.study().notices, sep="\n")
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


def _add(pile: Pile, file: Path) -> None:
    if read_header(io.StringIO(read_text(file))) is None:
        labels = counted(import_labels(pile, file), "new label")
        print(f"Took {labels} from {file} into {pile.store.file}.")
    elif versions := add_answers(pile, file, print):
        _print_versions(versions)


def _print_versions(versions: Versions) -> None:
    print("On its checked photos, with the next version held out, and refusals as not right:")
    for name, one in {"Last version": versions.last, "Next version": versions.next}.items():
        print(f"  {name}")
        rates = {"right": one.accuracy, "automatic": one.automatic, "wrong among those": one.wrong}
        for title, rate in rates.items():
            if rate:
                print(f"    {title:<20}{in_words(rate)}")
    test = versions.test
    outcomes = {Verdict.ABOVE: "the next is better", Verdict.BELOW: "the next is worse"}
    print(
        f"Only the next is right on {test.rows_won:,}, and only the last on {test.rows_lost:,}: "
        f"{outcomes.get(test.verdict, 'a tie')} (p = {test.p_value:.2g})."
    )


def _run_sheet(pile: Pile, sheet: Path, count: int) -> None:
    study = pile.study()
    if study.settings.corrections and sheet.resolve() == study.settings.corrections.resolve():
        raise InputError(f"{sheet} is the study's corrections file: give --csv another name")
    find, new_classes = LineFinder(study, sheet).digest, not study.notes.home_has_labels
    run_sheet(pile, sheet, count, pile.class_index(), find, new_classes)
