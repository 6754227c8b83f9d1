"""Extraction with the study's check before it: say what was found, check it, then run."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from lastlayer.analysis.errors import DataError
from lastlayer.cache import Cache, Outputs, read_cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.hdf5 import close_cache
from lastlayer.cache.headers import group_remarks
from lastlayer.cache.records import photo_files
from lastlayer.extract import PathLike
from lastlayer.extract.options import Options, paths
from lastlayer.extract.sources import Photos, photos_for, sample_of
from lastlayer.study import Settings, read_settings
from lastlayer.study.sections.roles import roles_in_words

from .descriptions import sources_in_words
from .preview import check_head, featureless, preview

Rule = Callable[[Cache], str | None]  # raises, or gives words to print
Say = Callable[[str], None]
_WAY_ON = (
    "No photo was extracted. --study STUDY.toml checks under that file's settings, and --no-check "
    "extracts all the same."
)


def extract(
    sources: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    dry_run: bool = False,
    study: PathLike | None = None,
    say: Say = print,
    **options: Any,
) -> Cache | None:
    """Do what `lastlayer extract` does, and return the cache, or None from a dry run.

    `options` are the command's, spelled as in `Options`. `say` receives all that it would print.
    """
    if out is None and not dry_run:
        raise InputError("name the cache to write, as in --out photos.h5")
    asked, target = Options.from_keywords(options), Path(out) if out else None
    settings = read_settings(Path(study)) if study else Settings()
    photos = photos_for(paths(sources), asked, say)
    earlier = None if asked.overwrite else _earlier(target)
    rows = _present(photos, earlier, asked, say)
    listed = featureless(photos, rows, asked)
    say(sources_in_words(listed))

    def passes(rule: Rule) -> bool:
        """Stops, except under --no-check or where `report` refuses the earlier cache as well."""
        try:
            if words := rule(listed):
                say(words)
        except (InputError, DataError) as error:
            cause = "\n".join([str(error), *photos.other_readings])
            if asked.check and not (earlier and _is_refused(earlier, rule)):
                raise InputError(f"{cause}\n{_WAY_ON}") from error
            say(f"Warning: `report` will refuse this as it is: {cause}")
            return False
        return True

    def roles(cache: Cache) -> str:
        labels = set(cache.rows["label"]) - {""}
        if not labels:  # nothing is lost: a rerun that finds labels reuses the features
            return "\n".join(["No photo has a label yet.", *photos.other_readings])
        if len(labels) == 1 and photos.other_readings and not asked.names:
            raise InputError("all photos have one class, and their labels may be elsewhere")
        return roles_in_words(preview(cache, settings))

    makes_a_study = passes(roles) and (rows["label"] != "").any()
    for remark in () if settings.splits.group else group_remarks(photos.extra):
        say(remark)
    if dry_run or target is None:
        return None
    from lastlayer.extract.run import extract_photos  # a dry run needs no extra

    def check_outputs(outputs: Outputs | None) -> None:
        if makes_a_study:
            passes(lambda cache: check_head(cache, settings, outputs))

    return extract_photos(photos, target, asked, say, check_outputs)


def _is_refused(cache: Cache, rule: Rule) -> bool:
    try:
        rule(cache)
    except (InputError, DataError):
        return True
    return False


def _earlier(out: Path | None) -> Cache | None:
    """The rows of the cache at `out`. Extraction itself says what is wrong with a bad one."""
    try:
        earlier = read_cache(out) if out else None
    except InputError:
        return None
    if earlier:
        close_cache(earlier)
    return earlier


def _present(photos: Photos, earlier: Cache | None, options: Options, say: Say) -> pd.DataFrame:
    """The rows that will be extracted. Those of an earlier run count, as their disk may be away."""
    known = set(photo_files(earlier.rows, earlier.sources)) if earlier else set()
    files = photos.rows["file"]
    there = files.map(lambda file: file in known or os.path.exists(file))  # noqa: PTH110
    if not there.any():
        raise InputError(
            f"none of the {len(files):,} listed photos exists, such as {files.iloc[0]}. If they "
            "lie elsewhere, name their folder with --photo-folder"
        )
    if not there.all():
        say(f"{(~there).sum():,} listed photos are absent, such as {files[~there].iloc[0]}")
    return sample_of(photos.rows[there], options.sample)
