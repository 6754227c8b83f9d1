"""Earlier work at the output path: reuse what fits, and never lose any of it unasked."""

import json
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from lastlayer.cache import Cache, Provenance, Recipe, Source, read_cache
from lastlayer.cache.errors import InputError

from .journal import Journal

_WAY_OUT = "choose another --out, or replace it with --overwrite"


def reusable_cache(out: Path, made: Provenance, compact: bool, overwrite: bool) -> Cache | None:
    """The cache at `out`, if its features are those that this run would compute."""
    if not out.exists():
        return None
    try:
        earlier = read_cache(out)
    except ValueError as error:
        if overwrite:
            return None
        raise InputError(f"{error}; {_WAY_OUT}") from error
    before = earlier.provenance
    differences = before.recipe.differences(made.recipe)
    reusable = not differences and (compact or not earlier.compact)
    if before.shard != made.shard:
        differences.append(f"shard: {before.shard or 'none'} against {made.shard or 'none'}")
    if made.sample is not None and made.sample < (before.sample or len(earlier.rows)):
        differences.append(f"{len(earlier.rows):,} rows against a sample of {made.sample:,}")
    if differences and not overwrite:
        raise InputError(f"{out} was made another way ({'; '.join(differences)}); {_WAY_OUT}")
    return earlier if reusable else None


def check_no_source_is_lost(
    out: Path, earlier: Cache, sources: list[Source], rows: pd.DataFrame
) -> None:
    """A source lives on if its folder is still read, or if any of its photos turns up elsewhere."""
    roots = {source.root for source in sources if (rows["source"] == source.name).any()}
    for source in earlier.sources:
        digests = earlier.rows["digest"][earlier.rows["source"] == source.name]
        same_place = source.root in roots and any(s.name == source.name for s in sources)
        if len(digests) and not same_place and not digests.isin(rows["digest"]).any():
            raise InputError(
                f"{out} holds {len(digests):,} rows of {source.name!r}, which this command would "
                f"drop; add that source, {_WAY_OUT}"
            )


def resume_journal(journal: Journal, out: Path, recipe: Recipe, overwrite: bool) -> None:
    held = journal.recipe()
    differences = Recipe(**json.loads(held)).differences(recipe) if held else []
    if differences and not overwrite:
        raise InputError(
            f"an unfinished {out} was made another way ({'; '.join(differences)}); {_WAY_OUT}"
        )
    if differences or not held:
        journal.restart(json.dumps(asdict(recipe)))
