"""Set caches side by side on the rows that they share."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from lastlayer.analysis.arrays import Ints
from lastlayer.analysis.intervals import Estimate
from lastlayer.cache import Cache

from .document import Section, in_words
from .memo import Memo
from .model_sections import model_sections
from .page import Written, write_page
from .report import roles_in_words
from .study import Study
from .views_section import is_view_of, views_section


def compare_caches(
    first: Study, others: Sequence[Cache], out: str | Path, names: Sequence[str] = ()
) -> Written:
    """Write compare.html, results.json and tables/*.csv. `first` gives every cache its roles."""
    caches = [first.cache, *others]
    names = names or [f"cache {number}" for number in range(1, len(caches) + 1)]
    places = [_places(first.cache, cache, name) for cache, name in zip(caches, names, strict=True)]
    views = [n for n in range(1, len(caches)) if is_view_of(first.cache, caches[n])]
    models = [n for n in range(len(caches)) if n not in views]
    sections = []
    if len(models) > 1:
        labels = _model_names([caches[n] for n in models], [names[n] for n in models])
        sections += model_sections(first, [(caches[n], places[n]) for n in models], labels)
    if views:
        sections.append(views_section(first, [(caches[n], places[n]) for n in views]))
    results = write_page(
        Path(out),
        "compare.html",
        sections,
        {"caches": list(names)},
        {},
        first.cache,
        Memo(),
        title="Comparison",
        lead=f"{', '.join(names)}, on the rows that they share.",
        cards=[],
        credit=first.settings.credit,
    )
    summary = [line for section in sections for line in (section.sentence, *_lines(section))]
    return Written(Path(out, "compare.html"), results, "\n".join([roles_in_words(first), *summary]))


def _lines(section: Section) -> list[str]:
    if section.key != "models":
        return []
    ranked = (
        "shifted_accuracy" if section.tables[0].rows[0]["shifted_accuracy"] else "test_accuracy"
    )
    return [
        f"  {row['rank']:>2}  {row['model']}, {row['head']}: {in_words(cell)}"
        for row in section.tables[0].rows
        if isinstance(cell := row[ranked], Estimate)
    ] + [f"  {note}" for note in section.notes]


def _places(base: Cache, other: Cache, name: str) -> Ints:
    """For each row of `base`, the same photo's row in `other`, or -1."""
    ours, theirs = (
        pd.MultiIndex.from_frame(cache.rows[["source", "path"]]) for cache in (base, other)
    )
    places = theirs.get_indexer(ours)
    if not (shared := places >= 0).any():
        raise ValueError(
            f"{name} shares no row with the first cache: rows are joined by source and path, "
            f"and they begin with {theirs[0]} and {ours[0]}"
        )
    both_photos = base.provenance.recipe.from_photos and other.provenance.recipe.from_photos
    for column, what in [("label", "label"), *[("digest", "content")] * both_photos]:
        differing = (
            base.rows[column].to_numpy()[shared] != other.rows[column].to_numpy()[places[shared]]
        )
        if differing.any():
            raise ValueError(
                f"{name} and the first cache disagree on the {what} of {differing.sum():,} rows, "
                f"such as {'/'.join(ours[shared][differing][0])}"
            )
    return places


def _model_names(caches: list[Cache], files: list[str]) -> list[str]:
    models = [cache.provenance.recipe.model for cache in caches]
    names = [
        model if models.count(model) == 1 else f"{model} ({file})"
        for model, file in zip(models, files, strict=True)
    ]
    return [name if names.count(name) == 1 else f"{name} {n}" for n, name in enumerate(names, 1)]
