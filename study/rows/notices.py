"""What to tell the user about labels that exist, and that a study's figures lack."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .label_files import UnusedFile
from .names import as_toml
from .split import Split, SplitNotes

_ESTABLISHED_CLASS = 5  # photos; before that, a class with one is no surprise


def about_unused_file(unused: UnusedFile, notes: SplitNotes, store: Path | None) -> Iterator[str]:
    """store: the one that is in use."""
    file, setting, standings = unused
    if not (count := len(standings.keys() - notes.standings.keys())):
        return
    if (answers := file.with_suffix("").with_suffix(".csv")).is_file():
        advice = f"`lastlayer label` takes them with --add {answers.name}."
    elif setting == "labels" and store and store.is_file():
        advice = "`lastlayer label` moves labels between studies, with --export and --add."
    else:
        advice = f"To use it, add {setting} = {as_toml(file.name)} to a study file beside it."
    yield f"{file} has labels for {count:,} of these photos, and is not in use. {advice}"


def about_left_out(notes: SplitNotes) -> Iterator[str]:
    if notes.absent_photos:
        yield (
            f"The cache lacks {notes.absent_photos:,} of the labelled photos. Their labels are "
            "kept, and count again once those photos are extracted."
        )
    if skipped := sum(1 for one in notes.standings.values() if one.skips and not one.label):
        yield (
            f"The figures leave out {skipped:,} of the photos that were asked about, as they were "
            "skipped. If those are hard ones, the model is worse than it looks."
        )
    if notes.undecided_rows:
        yield (
            f"The figures leave out {len(notes.undecided_rows):,} of the photos, as they were "
            "given two different labels. `lastlayer label` asks about them once more."
        )


def about_typos(split: Split, notes: SplitNotes) -> Iterator[str]:
    typed, labels = {one.label for one in notes.standings.values()}, split.corrected_labels
    sizes = np.bincount(labels[labels >= 0], minlength=len(split.classes))
    lone = [split.class_labels[number] for number in np.flatnonzero(sizes == 1)]
    names = ", ".join(repr(name) for name in lone if name in typed)
    if names and np.median(sizes) >= _ESTABLISHED_CLASS:
        yield f"These classes have one photo each, and may be slips of typing: {names}."
    for rare, meant in notes.misspelt.items():
        yield f"If {rare!r} is {meant!r} misspelt, merge them on the labelling page."
