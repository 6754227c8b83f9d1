"""Commands that make or describe a cache. Each imports what it needs when it runs."""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from lastlayer.extract.options import Options

if TYPE_CHECKING:
    from lastlayer.cache import Cache

_SKIPPED_SHOWN = 10


def extract(arguments: Namespace) -> None:
    from lastlayer.extract.run import extract

    options = Options(**{field.name: getattr(arguments, field.name) for field in fields(Options)})
    done = extract(arguments.sources, arguments.out, options)
    print(
        f"Computed {done.computed:,} photos; {len(done.cache.rows) - done.computed:,} were known."
    )
    _describe(done.cache, arguments.out)


def import_(arguments: Namespace) -> None:
    from lastlayer.cache import import_files

    given = (arguments.features, arguments.labels, arguments.logits, arguments.classes)
    _write(import_files(*given, arguments.model), arguments)


def merge(arguments: Namespace) -> None:
    from lastlayer.cache import merge_shards

    _write(merge_shards(arguments.shards), arguments)


def _write(cache: "Cache", arguments: Namespace) -> None:
    from lastlayer.cache import write_cache

    write_cache(cache, arguments.out, overwrite=arguments.overwrite)
    _describe(cache, arguments.out)


def info(arguments: Namespace) -> None:
    from lastlayer.cache import read_cache

    _describe(read_cache(arguments.cache), arguments.cache, arguments.skipped)


def _describe(cache: "Cache", path: Path, every_skipped: bool = False) -> None:
    made, outputs = cache.provenance, cache.outputs
    head = "none" if outputs is None else f"{len(outputs.names):,} outputs"
    facts = {
        "model": made.recipe.model,
        "checkpoint": made.checkpoint,
        "weights digest": made.recipe.weights_digest,
        "preprocessing": _listed(made.recipe.preprocessing or {}),
        "view": _listed(made.recipe.view),
        "precision": made.recipe.precision + (", stored as float16" if cache.compact else ""),
        "device": made.device,
        "head": head + (", logits only" if outputs and outputs.weight is None else ""),
        "sample": made.sample,
        "shard": "/".join(map(str, made.shard or ())),
        "extra columns": ", ".join(cache.extra_columns),
        "versions": _listed(made.versions),
    }
    print(f"{path}: {len(cache.rows):,} rows of {cache.features.shape[1]:,} features")
    for name, fact in facts.items():
        if fact:
            print(f"  {name:<16}{fact}")
    for source in cache.sources:
        rows = cache.rows[cache.rows["source"] == source.name]
        labels = rows["label"][rows["label"] != ""]
        splits = rows["split"][rows["split"] != ""].value_counts().sort_index()
        print(
            f"  source {source.name} ({source.layout}{', outside' * source.outside}): "
            f"{len(rows):,} rows, {labels.nunique():,} classes"
            + (f", {len(rows) - len(labels):,} unlabelled" if len(labels) < len(rows) else "")
            + "".join(f", {count:,} {split}" for split, count in splits.items())
        )
    if len(skipped := cache.skipped):
        absent = skipped["reason"] == "absent"
        print(f"Skipped {len(skipped):,}: {absent.sum():,} absent, {(~absent).sum():,} unreadable")
        for part in (skipped[~absent], skipped[absent]):
            for source_name, photo, reason in part.to_numpy()[
                : None if every_skipped else _SKIPPED_SHOWN
            ]:
                print(f"  {source_name}/{photo}: {reason}")
        if max(absent.sum(), (~absent).sum()) > _SKIPPED_SHOWN and not every_skipped:
            print(f"  For all of them: lastlayer info {path} --skipped")


def _listed(values: "dict[str, object] | dict[str, str]") -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())
