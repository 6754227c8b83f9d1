"""Earlier work at the output path: reuse what fits, and never lose any of it unasked."""

import os
from pathlib import Path

import pandas as pd

from lastlayer.cache import Cache, Outputs, Provenance, Recipe, read_cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.records import photo_files

from .journal import Journal
from .options import Options

_WAY_OUT = "choose another --out, or replace it with --overwrite"
# A source may lose this many rows, or this share of them, without being asked.
_ROUTINE_LOSS, _ROUTINE_SHARE = 5, 0.1


def earlier_cache(out: Path, overwrite: bool) -> Cache | None:
    try:
        return read_cache(out) if out.exists() and out.stat().st_size else None
    except InputError as error:
        if overwrite:
            return None
        raise InputError(f"{error}; {_WAY_OUT}") from error


def is_reusable(earlier: Cache, recipe: Recipe, compact: bool) -> bool:
    """Whether its features are those that this run would store."""
    return earlier.provenance.recipe == recipe and (compact or not earlier.compact)


def check_made_alike(out: Path, earlier: Cache, made: Provenance, compact: bool) -> None:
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


def check_names_stay(out: Path, earlier: Cache, outputs: Outputs | None, options: Options) -> None:
    """Names that a file gave. Those that a text tower took from the labels follow the labels."""
    before = earlier.outputs
    if before is None or options.classes or options.names:
        return
    renamed = any(before.names) and outputs and outputs.names != before.names
    if "--names" in earlier.provenance.read_with if before.zero_shot else renamed:
        raise InputError(
            f"{out} has names for the head's outputs, which this command would drop; give them "
            f"again with {'--names' if before.zero_shot else '--classes'}, {_WAY_OUT}"
        )


def check_columns_stay(out: Path, earlier: Cache, rows: pd.DataFrame, extra: pd.DataFrame) -> None:
    boxes = rows["box_fraction"].fillna(rows["box_area"])
    now = _filled(rows[["label", "split"]].assign(box_fraction=boxes)) + _filled(extra)
    before = _filled(earlier.rows[["label", "split", "box_fraction", *earlier.extra_columns]])
    if lost := [name for name in before if name not in now]:
        raise InputError(
            f"{out} has the column {', '.join(lost)}, which this command would drop; give it "
            f"again in the source or with --columns, {_WAY_OUT}"
        )


def check_classes_stay(out: Path, earlier: Cache, rows: pd.DataFrame) -> None:
    """If the same files in class folders now give fewer classes, --labels must have changed."""
    in_folders = [source.name for source in earlier.sources if source.layout == "class folders"]
    both = earlier.rows[["source", "path", "label"]].merge(rows, on=["source", "path"])
    for source, same in both[both["source"].isin(in_folders)].groupby("source"):
        if (now := same["label_y"].nunique()) < (before := same["label_x"].nunique()):
            raise InputError(
                f"{out} has {before:,} classes in {source!r}, and this command reads {now:,}; "
                f"give --labels as before, {_WAY_OUT}"
            )


def _filled(table: pd.DataFrame) -> list[str]:
    return [name for name in table.columns if (table[name].notna() & (table[name] != "")).any()]


def check_rows_stay(out: Path, earlier: Cache, usable: pd.DataFrame, unchosen: set[Path]) -> None:
    """A row stays if its photo's content or its file is among the `usable` rows.

    A file that --sample or --shard leaves `unchosen` this time is no loss either.
    """
    rows, files = earlier.rows, unchosen | set(usable["file"])
    before = pd.Series(photo_files(rows, earlier.sources), rows.index, object)
    lost = ~rows["digest"].isin(usable["digest"]) & ~before.map(files.__contains__).astype(bool)
    for source, gone in lost.groupby(rows["source"], sort=False):
        classes = gone.groupby(rows["label"]).all()
        emptied = [str(label) for label in classes.index[classes] if label]
        if emptied or gone.all() or not _is_routine(gone.sum(), len(gone)):
            example = before[gone.index[gone]].iloc[0]
            whole = f", with all of the class {', '.join(emptied[:5])}" if emptied else ""
            raise InputError(
                f"this command would drop {gone.sum():,} of the {len(gone):,} rows of {source!r} "
                f"from {out}{whole}: photos such as {example} are absent, unreadable "
                f"or no longer listed. Mount their disk or add their source, {_WAY_OUT}"
            )


def check_unfinished_work_stays(out: Path, journal: Journal, usable: pd.DataFrame) -> None:
    computed = set(journal.sizes())
    if not _is_routine(lost := len(computed.difference(usable["digest"])), len(computed)):
        raise InputError(
            f"this command would drop {lost:,} of the {len(computed):,} photos computed for an "
            f"unfinished {out}. Mount their disk or repeat the earlier command, {_WAY_OUT}"
        )


def _is_routine(lost: int, held: int) -> bool:
    return lost <= max(_ROUTINE_LOSS, _ROUTINE_SHARE * held)


def unreachable(earlier: Cache | None, unread: pd.Series) -> pd.Series:
    """The earlier digests of those `unread` files that seem unmounted rather than deleted."""
    if earlier is None or unread.empty:
        return unread[:0]
    known = dict(
        zip(photo_files(earlier.rows, earlier.sources), earlier.rows["digest"], strict=True)
    )
    return unread.map(
        lambda file: known[file] if file in known and _seems_unmounted(file) else None
    ).dropna()


def _seems_unmounted(file: Path) -> bool:
    """A link that leads nowhere, or a file whose folder is missing too."""
    # Not Path's methods, which raise where a mount has gone stale.
    return not os.path.exists(file) and (os.path.islink(file) or not os.path.isdir(file.parent))  # noqa: PTH110, PTH112, PTH114


def continue_journal(journal: Journal, out: Path, recipe: Recipe, overwrite: bool) -> None:
    held = journal.recipe()
    differences = held.differences(recipe) if held else []
    if differences and not overwrite:
        raise InputError(
            f"an unfinished {out} was made another way ({'; '.join(differences)}); {_WAY_OUT}"
        )
    if differences or not held:
        journal.restart(recipe)
