"""One cache from the shards of a job array."""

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
    first = shards[0]
    rows = in_listing_order(pd.concat([s.rows for s in shards], ignore_index=True), first.sources)
    skipped = in_listing_order(pd.concat([shard.skipped for shard in shards]), first.sources)
    places, middles = rows.index.to_numpy(), [shard.middle for shard in shards]
    engines = sorted({name for shard in shards for name in shard.provenance.engines})
    return replace(
        first,
        rows=rows.reset_index(drop=True),
        features=stacked([shard.features for shard in shards], places),
        middle=None if first.middle is None else stacked(middles, places),
        stored_logits=None,  # recomputed from the head, as the extractor does
        skipped=skipped.reset_index(drop=True),
        blank_digests=sorted({digest for shard in shards for digest in shard.blank_digests}),
        provenance=replace(first.provenance, shard=None, listing_digest="", engines=engines),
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
