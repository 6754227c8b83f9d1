"""One cache from several, such as the shards of a job array."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from .errors import InputError
from .hdf5 import read_cache
from .matrices import stacked
from .records import Cache, in_listing_order


def merge_shards(paths: Sequence[Path]) -> Cache:
    """The cache that one process would have made. Missing, repeated or mismatched shards fail."""
    shards = [read_cache(path) for path in paths]
    _check_complete(paths, shards)
    whole = joined(shards)
    return replace(whole, provenance=replace(whole.provenance, shard=None, listing_digest=""))


def joined(parts: Sequence[Cache]) -> Cache:
    """The rows and sources of caches with one recipe, under the first one's head."""
    first = parts[0]
    sources = list({source.name: source for part in parts for source in part.sources}.values())
    rows = in_listing_order(pd.concat([part.rows for part in parts], ignore_index=True), sources)
    rows = rows.fillna({name: "" for part in parts for name in part.extra_columns})
    skipped = in_listing_order(pd.concat([part.skipped for part in parts]), sources)
    places, middles = rows.index.to_numpy(), [part.middle for part in parts]
    engines = sorted({name for part in parts for name in part.provenance.engines})
    return replace(
        first,
        rows=rows.reset_index(drop=True),
        features=stacked([part.features for part in parts], places),
        middle=None if first.middle is None else stacked(middles, places),
        sources=sources,
        stored_logits=None,  # recomputed from the head, as the extractor does
        skipped=skipped.reset_index(drop=True),
        blank_digests=sorted({digest for part in parts for digest in part.blank_digests}),
        provenance=replace(first.provenance, engines=engines),
    )


def _check_complete(paths: Sequence[Path], shards: list[Cache]) -> None:
    first, head = shards[0].provenance, shards[0].outputs
    seen: dict[int, Path] = {}
    total = first.shard[1] if first.shard else 0
    for path, shard in zip(paths, shards, strict=True):
        made = shard.provenance
        if made.shard is None:
            raise InputError(f"{path} is not a shard: it was made without --shard")
        number, count = made.shard
        differences = first.recipe.differences(made.recipe)
        if count != total:
            differences.append(f"one of {total} shards against one of {count}")
        if shard.compact != shards[0].compact:
            differences.append("only one of them is compact")
        if (shard.outputs and shard.outputs.names) != (head and head.names):
            differences.append("their --names or --classes differ")
        if made.listing_digest != first.listing_digest:
            differences.append("their sources list different photos or columns")
        if differences:
            raise InputError(f"{paths[0]} and {path} do not match: {'; '.join(differences)}")
        if number in seen:
            raise InputError(f"shard {number}/{total} is repeated: {seen[number]} and {path}")
        seen[number] = path
    if missing := [f"{number}/{total}" for number in range(1, total + 1) if number not in seen]:
        raise InputError(f"missing shards: {', '.join(missing)}")
