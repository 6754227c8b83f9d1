"""Line caches up with the first one, row by row, and tell backbones from views."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lastlayer.analysis.core.arrays import Ints, Mask
from lastlayer.cache import Cache, Recipe
from lastlayer.cache.errors import InputError


@dataclass(frozen=True)
class Joined:
    """A cache, and for each row that is compared the same photo's row in it, or -1."""

    name: str
    cache: Cache
    places: Ints

    @property
    def recipe(self) -> Recipe:
        return self.cache.provenance.recipe

    def is_view_of(self, base: "Joined") -> bool:
        ours, theirs = self.recipe, base.recipe
        return ours.view != theirs.view and ours.under_view_of(theirs) == theirs

    def on(self, rows: Ints) -> "Joined":
        return replace(self, places=self.places[rows])


def is_revision(first: Cache, other: Cache) -> bool:
    """Whether one backbone made both. An import's recipe does not say, but shared features do."""
    recipe = first.provenance.recipe
    return recipe == other.provenance.recipe and (
        recipe.from_photos or bool(first.rows["digest"].isin(other.rows["digest"]).any())
    )


def same_photos(first: Cache, other: Cache) -> Ints:
    """For each row of `first` the row of `other` with its content, wherever it has moved, or -1."""
    places = np.full(len(first.rows), -1)
    for columns in (["source", "path", "digest"], ["digest"]):
        ours = np.flatnonzero(places < 0)
        theirs = np.setdiff1d(range(len(other.rows)), places)
        found = _keys(other, theirs, columns).get_indexer(_keys(first, ours, columns))
        places[ours[found >= 0]] = theirs[found[found >= 0]]
    return places


def _keys(cache: Cache, rows: Ints, columns: list[str]) -> pd.MultiIndex:
    """Copies are numbered, so that each pairs with one."""
    table = cache.rows[columns].iloc[rows]
    return pd.MultiIndex.from_frame(table.assign(copy=table.groupby(columns).cumcount()))


def join(first: Cache, other: Cache, name: str) -> Joined:
    """By source and path. Caches of photos also follow a photo that has moved."""
    ours, theirs = (
        pd.MultiIndex.from_frame(cache.rows[["source", "path"]]) for cache in (first, other)
    )
    places: Ints = theirs.get_indexer(ours)
    shared = places >= 0
    both_photos = first.provenance.recipe.from_photos and other.provenance.recipe.from_photos
    # Where content cannot show that two rows are one photo, their labels must.
    column, what = ("digest", "content") if both_photos else ("label", "label")
    given = first.rows[column].to_numpy()[shared], other.rows[column].to_numpy()[places[shared]]
    if (differing := given[0] != given[1]).any():
        raise InputError(
            f"{name} and the first cache disagree on the {what} of {differing.sum():,} photos, "
            f"such as {'/'.join(ours[shared][differing][0])}"
        )
    if both_photos and not shared.all():
        places = same_photos(first, other)
    if not (places >= 0).any():
        raise InputError(
            f"{name} shares no photo with the first cache: they are joined by source and path, "
            f"and begin with {theirs[0]} and {ours[0]}"
        )
    return Joined(name, other, places)


def in_all(joined: Sequence[Joined]) -> Mask:
    return np.logical_and.reduce([one.places >= 0 for one in joined])  # type: ignore[no-any-return]


def by_backbone(joined: Sequence[Joined]) -> list[list[Joined]]:
    """For each backbone the cache that stands for it, then its views.

    That is the one under the first cache's view, or else the earliest.
    """
    families: list[list[Joined]] = []
    for one in sorted(joined, key=lambda one: one.recipe.view != joined[0].recipe.view):
        if family := next((family for family in families if one.is_view_of(family[0])), None):
            family.append(one)
        else:
            families.append([one])
    return families
