"""A cache in words, before extraction and after."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

from lastlayer.cache import Cache, Source

_CLASSES_SHOWN, _SKIPPED_SHOWN = 100, 10


def sources_in_words(cache: Cache) -> str:
    """Each source, and under it each class with its count."""
    lines, labelled = ["Sources:"], cache.rows[cache.rows["label"] != ""]
    for source in cache.sources:
        counts = labelled["label"][labelled["source"] == source.name].value_counts().sort_index()
        named = [f"{label} ({count:,})" for label, count in counts.iloc[:_CLASSES_SHOWN].items()]
        more = f" and {len(counts) - len(named):,} more" if len(counts) > len(named) else ""
        classes = textwrap.wrap(", ".join(named) + more, 96, break_on_hyphens=False)
        lines += [f"  {_counts(cache, source)}", *(f"    {line}" for line in classes)]
    return "\n".join(lines)


def _counts(cache: Cache, source: Source) -> str:
    rows = cache.rows[cache.rows["source"] == source.name]
    labels = rows["label"][rows["label"] != ""]
    splits = rows["split"][rows["split"] != ""].value_counts().sort_index()
    kind = f"{source.layout}, outside" if source.outside else source.layout
    return (
        f"{source.name} ({kind}): {len(rows):,} rows, {labels.nunique():,} classes"
        + (f", {len(rows) - len(labels):,} unlabelled" if len(labels) < len(rows) else "")
        + "".join(f", {count:,} {split}" for split, count in splits.items())
    )


def describe(cache: Cache, path: Path, every_skipped: bool = False) -> None:
    made, outputs = cache.provenance, cache.outputs
    head = "none" if outputs is None else f"{len(outputs.names):,} outputs"
    head += ", from the class names" if outputs and outputs.zero_shot else ""
    facts = {
        "model": made.recipe.model,
        "checkpoint": made.checkpoint,
        "weights digest": made.recipe.weights_digest,
        "revision": made.recipe.revision,
        "middle layers": cache.n_middle and f"{cache.n_middle:,} more columns",
        "preprocessing": _listed(made.recipe.preprocessing or {}),
        "trained with": _listed(made.recipe.trained_with),
        "view": _listed(made.recipe.view),
        "precision": made.recipe.precision + (", stored as float16" if cache.compact else ""),
        "device": made.device,
        "engine": ", ".join(made.engines),
        "head": head + (", logits only" if outputs and outputs.weight is None else ""),
        "read with": " ".join(made.read_with),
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
        print(f"  source {_counts(cache, source)}")
    if notice := cache.middle_notice:
        print(notice)
    _describe_faults(cache, path, None if every_skipped else _SKIPPED_SHOWN)


def _describe_faults(cache: Cache, path: Path, most: int | None) -> None:
    skipped, rows = cache.skipped, cache.rows
    is_absent = skipped["reason"] == "absent"
    absent, unusable = skipped[is_absent], skipped[~is_absent]
    blank = rows.loc[rows["digest"].isin(cache.blank_digests), ["source", "path"]]
    if len(skipped):
        print(f"Skipped {len(skipped):,}: {len(absent):,} absent, {len(unusable):,} unusable")
    for source, photo, reason in (*unusable.to_numpy()[:most], *absent.to_numpy()[:most]):
        print(f"  {source}/{photo}: {reason}")
    if len(blank):
        print(f"Kept {len(blank):,} blank photos, which decode to one flat colour")
    for source, photo in blank.to_numpy()[:most]:
        print(f"  {source}/{photo}: blank")
    if most and max(len(absent), len(unusable), len(blank)) > most:
        print(f"  For all of them: lastlayer info {path} --skipped")


def _listed(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())
