"""The `label` command."""

import contextlib
import sys
import threading
import webbrowser
from argparse import Namespace
from pathlib import Path

from lastlayer.cache import read_cache
from lastlayer.cache.errors import InputError
from lastlayer.extract.class_names import prompts_in
from lastlayer.review.pile import Pile, unlabelled
from lastlayer.review.progress import DEFAULT_TARGET
from lastlayer.review.server import LabelServer
from lastlayer.serve_min.outputs import MANIFEST_NAME, Manifest, writing_file
from lastlayer.study import open_study, read_settings
from lastlayer.study.rows.names import as_toml
from lastlayer.study.rows.study import default_corrections

from .label_arguments import DEFAULT_LABEL_COUNT


def label(arguments: Namespace) -> None:
    if arguments.count is not None and (arguments.count < 1 or not arguments.csv):
        raise InputError("--count goes with --csv FILE, and must be at least 1")
    names = list(prompts_in(arguments.names)) if arguments.names else []
    pile = Pile(_study_file(arguments.study), names)
    if arguments.add:
        added = pile.add_corrections(arguments.add)
        print(f"The {added:,} labels in {arguments.add} are now in {pile.labels.file}.")
    if arguments.csv:
        _write_batch(pile, arguments.csv, arguments.count or DEFAULT_LABEL_COUNT)
    else:
        _serve(pile, arguments.port)


def _study_file(given: Path) -> Path:
    """A bare cache gets one beside it."""
    if given.suffix.casefold() == ".toml":
        return given
    if (file := given.with_suffix(".toml")).exists():
        if (named := read_settings(file).cache) is None or named.resolve() != given.resolve():
            raise InputError(f"{file} is not a study of {given}: give a study file that names it")
        print(f"Going on with the study {file}.")
        return file
    study, corrections = open_study(read_cache(given)), default_corrections(given)
    text = f"cache = {as_toml(given.name)}\ncorrections = {as_toml(corrections.name)}\n"
    text += f"\n[confidence]\nmax_error = {DEFAULT_TARGET}  # among automatic answers\n"
    if later := sorted(set(study.cache.rows["source"][unlabelled(study)]) - {study.notes.home}):
        text += f"\n[roles]\nlearn_from = {as_toml(later)}\n"
    file.write_text(text, encoding="utf-8")
    print(
        f"Started the study {file}, with an error target of {DEFAULT_TARGET:.0%}, and its "
        f"corrections file {corrections}. Give {file} to `report` and `export`."
    )
    return file


def _write_batch(pile: Pile, sheet: Path, count: int) -> None:
    """The labels in an earlier batch of that name are taken before it is replaced."""
    corrections = pile.labels.file
    if sheet.resolve() == corrections.resolve():
        raise InputError(f"{sheet} is the study's corrections file: give --csv another name")
    manifest = sheet.resolve().with_name(f".{sheet.name}{MANIFEST_NAME}")
    is_ours = sheet.is_file() and Manifest(manifest, "label").digests(sheet.name)
    if is_ours and (taken := pile.add_batch(sheet)):
        print(f"The {taken:,} labels in {sheet} are now in {corrections}.")
        sheet.unlink()
    with writing_file(sheet, "label") as draft:
        batch = pile.next_batch(count)
        batch.photos.to_csv(draft, index=False)
    for figure in batch.progress.figures:
        print(f"{figure.title}: {figure.value} ({figure.detail})")
    for note in batch.progress.notes:
        print(note)
    if batch.photos.empty:
        print("Every photo has a label.")
    else:
        print(
            f"Wrote {len(batch.photos):,} photos to {sheet}. Fill in the column `label`, then run "
            f"this again or append the rows to {corrections}."
        )


def _serve(pile: Pile, port: int) -> None:
    try:
        server = LabelServer(pile, port)
    except (OSError, OverflowError) as error:
        raise OSError(f"cannot listen on port {port}: {error}") from error
    with server:
        print(f"Label at {server.address} and stop with Ctrl-C.", flush=True)
        if sys.stdout.isatty():
            threading.Thread(target=webbrowser.open, args=(server.address,), daemon=True).start()
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()
    print(f"The labels are in {pile.labels.file}.")
