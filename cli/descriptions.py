"""A source in words, before extraction and after."""

import textwrap

import pandas as pd

from lastlayer.cache import Source

_CLASSES_SHOWN = 100


def source_in_words(source: Source, rows: pd.DataFrame) -> str:
    labels = rows["label"][rows["label"] != ""]
    splits = rows["split"][rows["split"] != ""].value_counts().sort_index()
    kind = f"{source.layout}, outside" if source.outside else source.layout
    return (
        f"{source.name} ({kind}): {len(rows):,} rows, {labels.nunique():,} classes"
        + (f", {len(rows) - len(labels):,} unlabelled" if len(labels) < len(rows) else "")
        + "".join(f", {count:,} {split}" for split, count in splits.items())
    )


def classes_in_words(rows: pd.DataFrame) -> str:
    """Indented lines of each class with its count, to follow `source_in_words`."""
    counts = rows["label"][rows["label"] != ""].value_counts().sort_index()
    named = [f"{label} ({count:,})" for label, count in counts.iloc[:_CLASSES_SHOWN].items()]
    more = f" and {len(counts) - len(named):,} more" if len(counts) > len(named) else ""
    lines = textwrap.wrap(", ".join(named) + more, 96, break_on_hyphens=False)
    return "".join(f"\n    {line}" for line in lines)
