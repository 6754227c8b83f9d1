"""Extraction with the study's check before it: say what was found, check it, then run."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lastlayer.analysis.errors import DataError
from lastlayer.cache import Cache, Outputs, read_cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.hdf5 import close_cache
from lastlayer.cache.headers import group_remarks
from lastlayer.extract import PathLike
from lastlayer.extract.options import Options, Say, paths
from lastlayer.extract.resume import present_rows
from lastlayer.extract.sources import list_photos, sample_of
from lastlayer.study import Settings, read_settings
from lastlayer.study.fitted import check_head
from lastlayer.study.rows.label_files import tie_corrections_to_photos, with_label_files
from lastlayer.study.sections.roles import roles_in_words

from .descriptions import sources_in_words
from .preview import check_new_classes, featureless, preview

Rule = Callable[[Cache], str | None]  # raises, or gives words to print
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
    settings = Settings()
    if study:  # corrections of photos that have moved must not stop an extraction
        settings = with_label_files(Path(study), read_settings(Path(study)))
        settings = replace(settings, corrections=None)
    photos = list_photos(paths(sources), asked, say)
    earlier = None
    with suppress(InputError):  # extraction itself says what is wrong with a bad cache
        if target and not asked.overwrite:
            close_cache(earlier := read_cache(target))
    present = present_rows(photos.rows, earlier)
    if len(absent := photos.rows["file"].drop(present.index)):
        say(f"{len(absent):,} listed photos are absent, such as {absent.iloc[0]}")
    rows = sample_of(present, asked.sample)
    listed = featureless(photos, rows, asked)
    say(sources_in_words(listed))

    def passes(rule: Rule) -> bool:
        """Stops, except under --no-check or where `report` refuses the earlier cache as well."""
        try:
            if words := rule(listed):
                say(words)
        except (InputError, DataError) as error:
            cause = "\n".join([str(error), *photos.label_hints])
            if asked.check and not (earlier and _is_refused(earlier, rule)):
                raise InputError(f"{cause}\n{_WAY_ON}") from error
            say(f"Warning: `report` will refuse or misread this as it is: {cause}")
            return False
        return True

    def roles(cache: Cache) -> str:
        labels = set(cache.rows["label"]) - {""}
        if not labels:  # nothing is lost: a rerun that finds labels reuses the features
            return "\n".join(["No photo has a label yet.", *photos.label_hints])
        if len(labels) == 1 and photos.label_hints and not asked.names:
            raise InputError("all photos have one class, and their labels may be elsewhere")
        previewed = preview(cache, settings)
        check_new_classes(previewed, asked)
        return roles_in_words(previewed)

    makes_a_study = passes(roles) and (rows["label"] != "").any()
    for remark in () if settings.splits.group else group_remarks(photos.extra):
        say(remark)
    if dry_run or target is None:
        return None
    from lastlayer.extract.run import extract_photos  # a dry run needs no extra

    def check_outputs(outputs: Outputs | None) -> None:
        """A source without training photos needs a model whose own head knows its classes."""
        if makes_a_study:
            passes(lambda cache: check_head(preview(replace(cache, outputs=outputs), settings)))

    tie_corrections_to_photos(target)
    return extract_photos(photos, target, asked, say, check_outputs)


def _is_refused(cache: Cache, rule: Rule) -> bool:
    try:
        rule(cache)
    except (InputError, DataError):
        return True
    return False
