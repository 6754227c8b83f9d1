"""The sets of rows that figures are given for."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask

from ..rows.split import Role, Split
from ..rows.study import Study

MAX_TEST_ROWS = 20_000
SMALL_BOX = 0.1
# A figure from fewer photos than this stays in the tables, and leads no sentence or warning.
ENOUGH_PHOTOS = 20
_PHOTOS = {
    Role.TRAIN: "training photos",
    Role.SHIFTED: "photos from elsewhere",
    Role.UNSEEN: "photos of unseen classes",
}


class Subset(NamedTuple):
    """A role's rows: all, those of one `source`, or those whose subject is `small`."""

    role: Role
    source: str | None = None
    small: bool = False

    @property
    def key(self) -> str:
        """Its name in results.json and the CSV files."""
        role = "small" if self.small else self.role.word
        return role if self.source is None else f"{role}: {self.source}"

    @property
    def photos(self) -> str:
        """Its name in a sentence."""
        if self.small:
            return "test photos with a small subject"
        if self.source is not None:
            return f"photos from {self.source}"
        return _PHOTOS.get(self.role, f"{self.role.word} photos")


TEST, SHIFTED, OUTSIDE = Subset(Role.TEST), Subset(Role.SHIFTED), Subset(Role.OUTSIDE)
UNSEEN, UNLABELLED = Subset(Role.UNSEEN), Subset(Role.UNLABELLED)
SMALL = Subset(Role.TEST, small=True)


def gate_subsets(study: Study) -> dict[Subset, Mask]:
    """The sets whose acceptance is reported. Several shifted sources also come one by one."""
    split, rows = study.split, study.cache.rows
    masks = {TEST: split.has(Role.TEST)}
    masks[SMALL] = masks[TEST] & (rows["box_fraction"] < SMALL_BOX).to_numpy()
    masks[SHIFTED] = split.has(Role.SHIFTED)
    sources = rows["source"][masks[SHIFTED]].unique()
    for name in sources if len(sources) > 1 else ():
        masks[Subset(Role.SHIFTED, name)] = masks[SHIFTED] & (rows["source"] == name).to_numpy()
    masks |= {one: split.has(one.role) for one in (OUTSIDE, UNSEEN, UNLABELLED)}
    return {one: mask for one, mask in masks.items() if mask.any()}


def labelled_subsets(study: Study) -> dict[Subset, Mask]:
    """The sets whose accuracy is reported."""
    masks = gate_subsets(study).items()
    return {one: mask for one, mask in masks if one == TEST or one.role == Role.SHIFTED}


def each_source(study: Study) -> dict[Subset, Mask]:
    """The test rows and each shifted source, where they are enough for a warning."""
    masks = labelled_subsets(study)
    if any(subset.source for subset in masks):
        del masks[SHIFTED]
    return {subset: mask for subset, mask in masks.items() if mask.sum() >= ENOUGH_PHOTOS}


def main_subset(split: Split) -> Subset:
    """The set that sentences speak of. A data set's own test can flatter, so shifted rows lead."""
    enough = ENOUGH_PHOTOS if split.has(Role.TEST).any() else 1
    return SHIFTED if split.has(Role.SHIFTED).sum() >= enough else TEST


def sample_of_each(study: Study, roles: Sequence[Role], most: int) -> Mask:
    """At most `most` rows of each role."""
    samples = [study.data.sample(study.split.rows(role), most) for role in roles]
    return np.isin(study.split.all_rows, np.concatenate(samples))


def plain_split(study: Study) -> tuple[Ints, Ints]:
    """Training rows, and a bounded sample of other rows to test on."""
    train, test = study.split.plain_split()
    return train[study.data.train[train]], study.data.sample(test, MAX_TEST_ROWS)


def tests_of_same_classes(split: Split, shifted: Mask) -> Mask:
    return split.has(Role.TEST) & np.isin(split.labels, split.labels[shifted])


def class_weights(split: Split, rows: Mask, like: Mask | None = None) -> Floats:
    """Weights for `rows` that give each class an equal total, or its share of the rows `like`."""
    labels, classes = split.labels[rows], len(split.classes)
    wanted = (
        np.ones(classes) if like is None else np.bincount(split.labels[like], minlength=classes)
    )
    return wanted[labels] / np.bincount(labels, minlength=classes)[labels]


def binned(values: Floats, edges: list[float]) -> dict[tuple[float, float], Mask]:
    """Bins closed on the left, the last on both sides; NaN is in none."""
    which = np.where(np.isnan(values), -1, np.searchsorted(edges[1:-1], values, "right"))
    return {limits: which == number for number, limits in enumerate(pairwise(edges))}
