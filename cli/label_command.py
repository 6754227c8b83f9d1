"""The `label` command."""

import contextlib
import sys
import threading
import webbrowser
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .arguments import command

if TYPE_CHECKING:
    from lastlayer.study.labelling.pile import Pile

_DEFAULT_COUNT = 48


def add_commands(commands: Any) -> None:
    summary = "label photos on a local page: those that teach most, and some at random"
    add = command(commands, "label", label, summary).add_argument
    add("study", type=Path, metavar="CACHE|STUDY.toml")
    add("--names", type=Path, metavar="FILE", help="the classes to offer, one a line")
    add("--add", type=Path, metavar="CSV", help="first take this file's labels, such as an audit's")
    add("--port", type=int, default=0, help="of the page (default: any that is free)")
    add("--csv", type=Path, metavar="FILE", help="no page: write the next photos here, to fill in")
    add("--count", type=int, metavar="N", help=f"photos for --csv (default: {_DEFAULT_COUNT})")


def label(arguments: Namespace) -> None:
    from lastlayer.cache.errors import InputError
    from lastlayer.extract.class_names import prompts_in
    from lastlayer.study.labelling.pile import Pile

    if arguments.count is not None and (arguments.count < 1 or not arguments.csv):
        raise InputError("--count goes with --csv FILE, and must be at least 1")
    names = list(prompts_in(arguments.names)) if arguments.names else []
    pile = Pile(_study_file(arguments.study), names)
    if arguments.add:
        added = pile.add_corrections(arguments.add)
        print(f"The {added:,} labels in {arguments.add} are now in {pile.labels.file}.")
    if arguments.csv:
        _write_batch(pile, arguments.csv, arguments.count or _DEFAULT_COUNT)
    else:
        _serve(pile, arguments.port)


def _study_file(given: Path) -> Path:
    """A bare cache gets one beside it."""
    from lastlayer.cache import read_cache
    from lastlayer.cache.errors import InputError
    from lastlayer.study import open_study, read_settings
    from lastlayer.study.labelling.pile import unlabelled
    from lastlayer.study.labelling.progress import DEFAULT_TARGET
    from lastlayer.study.rows.names import as_toml
    from lastlayer.study.rows.study import default_corrections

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
        text += f"\n[roles]\nlearn_from = [{', '.join(map(as_toml, later))}]\n"
    file.write_text(text, encoding="utf-8")
    print(
        f"Started the study {file}, with an error target of {DEFAULT_TARGET:.0%}, and its "
        f"corrections file {corrections}. Give {file} to `report` and `export`."
    )
    return file


def _write_batch(pile: "Pile", sheet: Path, count: int) -> None:
    """The labels in an earlier batch of that name are taken before it is replaced."""
    from lastlayer.cache.errors import InputError
    from lastlayer.serve_min.outputs import MANIFEST_NAME, Manifest, writing_file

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
    print(*batch.progress.notes, sep="\n", end="\n" * bool(batch.progress.notes))
    if batch.photos.empty:
        print("Every photo has a label.")
    else:
        print(
            f"Wrote {len(batch.photos):,} photos to {sheet}. Fill in the column `label`, then run "
            f"this again or append the rows to {corrections}."
        )


def _serve(pile: "Pile", port: int) -> None:
    from lastlayer.study.labelling.server import LabelServer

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
