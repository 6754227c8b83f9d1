"""Earlier work at the output path: reuse what fits, and never lose any of it unasked."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.cache import Cache, Outputs, Provenance, read_cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.merge import joined
from lastlayer.cache.records import ADDED, photo_files

from .journal import Journal
from .options import Options, Say
from .sources import Photos

_WAY_OUT = "choose another --out, or replace it with --overwrite"
# A source may lose this many rows, or this share of them, without being asked.
_ROUTINE_LOSS, _ROUTINE_SHARE = 5, 0.1


class EarlierWork:
    """The `cache` at `out`, and the `journal` of a run that did not finish.

    protected: the cache's listed sources, unless the user has asked to overwrite it.
    added: its other sources, which `add_photos` made.
    recipe: how the protected or unfinished features were made, which this run must follow.
    reusable: the cache, once `continue_with` has found that its features are this run's.
    """

    def __init__(self, out: Path, journal: Journal, options: Options) -> None:
        self._out, self.journal, self._options = out, journal, options
        self.cache: Cache | None = None
        self.reusable: Cache | None = None
        try:
            if out.exists() and out.stat().st_size:
                self.cache = read_cache(out)
        except InputError as error:
            if not options.overwrite:
                raise InputError(f"{error}; {_WAY_OUT}") from error
        self.protected: Cache | None = None
        sources = self.cache.sources if self.cache else []
        self.added = [source for source in sources if source.layout == ADDED]
        if self.cache and not options.overwrite:
            listed = [source for source in sources if source.layout != ADDED]
            self.protected = self.cache.of_sources(listed)
        unfinished = None if options.overwrite else journal.recipe()
        self.recipe = self.protected.provenance.recipe if self.protected else unfinished

    def continue_with(self, made: Provenance, outputs: Outputs | None) -> None:
        """Stops if this run's features or output names differ from the protected ones."""
        if self.protected:
            _check_made_alike(self._out, self.protected, made, self._options.compact)
            if not (self._options.classes or self._options.names):
                _check_names_stay(self._out, self.protected, outputs)
        unfinished = self.journal.recipe()
        if unfinished != made.recipe:
            if unfinished and not self._options.overwrite:
                differences = "; ".join(unfinished.differences(made.recipe))
                raise InputError(
                    f"an unfinished {self._out} was made another way ({differences}); {_WAY_OUT}"
                )
            self.journal.restart(made.recipe)
        if self.cache and self.cache.provenance.recipe == made.recipe:
            self.reusable = self.cache if self._options.compact or not self.cache.compact else None

    def stores(self) -> list[Cache]:
        """Where the features that are known so far can be read."""
        return [store for store in (self.reusable, self.journal.contents()) if store]

    def with_added_sources(self, cache: Cache, say: Say) -> Cache:
        """Less the photos that the user has since filed into one of the sources of `cache`."""
        if not (self.cache and self.added):
            return cache
        unlisted = ~self.cache.rows["digest"].isin(cache.rows["digest"])
        still_used = set(self.cache.rows["source"][unlisted])
        if not (added := [source for source in self.added if source.name in still_used]):
            return cache
        names = [source.name for source in added]
        if self._options.overwrite:
            say(f"--overwrite drops the photos that were added as {', '.join(map(repr, names))}")
            return cache
        if taken := [source.name for source in cache.sources if source.name in names]:
            raise InputError(
                f"{self._out} already has a source {taken[0]!r} of added photos; rename this "
                f"folder or table, {_WAY_OUT}"
            )
        return joined([cache, self.cache.select(np.flatnonzero(unlisted)).of_sources(added)])

    def check_rows_stay(self, photos: Photos, rows: pd.DataFrame) -> None:
        """Stops if these `rows` would drop photos, columns or classes of the protected cache."""
        if self.protected:
            # A file that --sample or --shard leaves out this time is no loss.
            unchosen = set(filter(os.path.exists, photos.rows["file"].drop(rows.index)))
            _check_photos_stay(self._out, self.protected, rows[rows["reason"] == ""], unchosen)
            _check_columns_stay(self._out, self.protected, photos)
            _check_classes_stay(self._out, self.protected, photos.rows)

    def check_unfinished_rows_stay(self, rows: pd.DataFrame) -> None:
        if not self._options.overwrite and (unfinished := self.journal.contents()):
            lost = ~unfinished.rows["digest"].isin(rows["digest"])
            if not _is_routine(lost):
                raise InputError(
                    f"this command would drop {lost.sum():,} of the {len(lost):,} photos computed "
                    f"for an unfinished {self._out}. Mount their disk or repeat the earlier "
                    f"command, {_WAY_OUT}"
                )


def _check_made_alike(out: Path, earlier: Cache, made: Provenance, compact: bool) -> None:
    before = earlier.provenance
    differences = before.recipe.differences(made.recipe)
    if before.shard != made.shard:
        differences.append(f"shard: {before.shard or 'none'} against {made.shard or 'none'}")
    if made.sample is not None and made.sample < (before.sample or len(earlier.rows)):
        differences.append(f"{len(earlier.rows):,} rows against a sample of {made.sample:,}")
    if compact and not earlier.compact:
        differences.append("float32 features against the float16 of --compact")
    if differences:
        raise InputError(f"{out} was made another way ({'; '.join(differences)}); {_WAY_OUT}")


def _check_names_stay(out: Path, earlier: Cache, outputs: Outputs | None) -> None:
    """Names from --classes or --names must stay. Names made from the labels may change."""
    if before := earlier.outputs:
        renamed = any(before.names) and outputs and outputs.names != before.names
        if "--names" in earlier.provenance.read_with if before.zero_shot else renamed:
            raise InputError(
                f"{out} has names for the head's outputs, which this command would drop; give "
                f"them again with {'--names' if before.zero_shot else '--classes'}, {_WAY_OUT}"
            )


def _check_photos_stay(
    out: Path, earlier: Cache, usable: pd.DataFrame, unchosen: set[Path]
) -> None:
    """A row stays if its content or its file is among the `usable` rows, or its file `unchosen`."""
    rows, files = earlier.rows, unchosen | set(usable["file"])
    before = pd.Series(photo_files(rows, earlier.sources), rows.index, object)
    lost = ~rows["digest"].isin(usable["digest"]) & ~before.isin(files)
    for source, gone in lost.groupby(rows["source"], sort=False):
        classes = gone.groupby(rows["label"]).all()
        emptied = [str(label) for label in classes.index[classes] if label]
        if emptied or gone.all() or not _is_routine(gone):
            example = before[gone.index[gone]].iloc[0]
            whole = f", with all of the class {', '.join(emptied[:5])}" if emptied else ""
            raise InputError(
                f"this command would drop {gone.sum():,} of the {len(gone):,} rows of {source!r} "
                f"from {out}{whole}: photos such as {example} are absent, unreadable "
                f"or no longer listed. Mount their disk or add their source, {_WAY_OUT}"
            )


def _is_routine(lost: pd.Series) -> bool:
    return bool(lost.sum() <= max(_ROUTINE_LOSS, _ROUTINE_SHARE * len(lost)))


def _check_columns_stay(out: Path, earlier: Cache, photos: Photos) -> None:
    def filled(table: pd.DataFrame) -> list[str]:
        return list(table.columns[(table.notna() & (table != "")).any()])

    boxes = photos.rows["box_fraction"].fillna(photos.rows["box_area"])
    now = filled(photos.rows[["label", "split"]].assign(box_fraction=boxes).join(photos.extra))
    before = filled(earlier.rows[["label", "split", "box_fraction", *earlier.extra_columns]])
    if lost := [name for name in before if name not in now]:
        raise InputError(
            f"{out} has the column {', '.join(lost)}, which this command would drop; give it "
            f"again in the source or with --columns, {_WAY_OUT}"
        )


def _check_classes_stay(out: Path, earlier: Cache, rows: pd.DataFrame) -> None:
    """If the same files in class folders now give fewer classes, --labels must have changed."""
    in_folders = [source.name for source in earlier.sources if source.layout == "class folders"]
    both = earlier.rows[["source", "path", "label"]].merge(rows, on=["source", "path"])
    for source, same in both[both["source"].isin(in_folders)].groupby("source"):
        if (now := same["label_y"].nunique()) < (before := same["label_x"].nunique()):
            raise InputError(
                f"{out} has {before:,} classes in {source!r}, and this command reads {now:,}; "
                f"give --labels as before, {_WAY_OUT}"
            )


def present_rows(rows: pd.DataFrame, earlier: Cache | None) -> pd.DataFrame:
    """The rows whose photo exists, or is in the `earlier` cache and only unmounted."""
    exists = rows["file"].map(os.path.exists)
    present = rows[exists | rows.index.isin(unmounted(rows["file"][~exists], earlier).index)]
    if present.empty:
        raise InputError(
            f"none of the {len(rows):,} listed photos exists, such as {rows['file'].iloc[0]}. If "
            "they lie elsewhere, name their folder with --photo-folder"
        )
    return present


def unmounted(files: pd.Series, earlier: Cache | None) -> pd.Series:
    """The `earlier` digests of those `files` that seem unmounted rather than deleted."""
    if earlier is None or files.empty:
        return files[:0]
    known = zip(photo_files(earlier.rows, earlier.sources), earlier.rows["digest"], strict=True)
    return files[files.map(_seems_unmounted)].map(dict(known)).dropna()


def _seems_unmounted(file: Path) -> bool:
    """A link that leads nowhere, or a file whose folder is missing too."""
    # Not Path's methods, which raise where a mount has gone stale.
    return not os.path.exists(file) and (os.path.islink(file) or not os.path.isdir(file.parent))  # noqa: PTH110, PTH112, PTH114
