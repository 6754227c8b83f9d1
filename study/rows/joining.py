"""Line caches up with the first one, row by row, and tell backbones from views."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Ints, Mask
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


def join(first: Cache, other: Cache, name: str) -> Joined:
    ours, theirs = (
        pd.MultiIndex.from_frame(cache.rows[["source", "path"]]) for cache in (first, other)
    )
    places = theirs.get_indexer(ours)
    if not (shared := places >= 0).any():
        raise InputError(
            f"{name} shares no row with the first cache: rows are joined by source and path, "
            f"and they begin with {theirs[0]} and {ours[0]}"
        )
    both_photos = first.provenance.recipe.from_photos and other.provenance.recipe.from_photos
    for column, what in {"label": "label", "digest": "content" if both_photos else ""}.items():
        differing = (
            first.rows[column].to_numpy()[shared] != other.rows[column].to_numpy()[places[shared]]
        )
        if what and differing.any():
            raise InputError(
                f"{name} and the first cache disagree on the {what} of {differing.sum():,} rows, "
                f"such as {'/'.join(ours[shared][differing][0])}"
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
