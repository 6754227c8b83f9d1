"""The sets of rows that figures are given for."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Floats, Mask

from ..rows.design import Design, Role
from ..rows.study import Study

SMALL_BOX = 0.1


class Subset(NamedTuple):
    """A role's rows: all, those of one `source`, or those whose subject is `small`."""

    role: Role
    source: str | None = None
    small: bool = False


TEST, SHIFTED, OUTSIDE = Subset(Role.TEST), Subset(Role.SHIFTED), Subset(Role.OUTSIDE)
UNSEEN, UNLABELLED = Subset(Role.UNSEEN), Subset(Role.UNLABELLED)
SMALL = Subset(Role.TEST, small=True)


def gated(study: Study) -> dict[Subset, Mask]:
    """The sets whose acceptance is reported. Shifted sources come singly too, if several."""
    design, rows = study.design, study.cache.rows
    masks = {TEST: design.has(Role.TEST)}
    masks[SMALL] = masks[TEST] & (rows["box_fraction"] < SMALL_BOX).to_numpy()
    masks[SHIFTED] = design.has(Role.SHIFTED)
    sources = rows["source"][masks[SHIFTED]].unique()
    for name in sources if len(sources) > 1 else ():
        masks[Subset(Role.SHIFTED, name)] = masks[SHIFTED] & (rows["source"] == name).to_numpy()
    masks |= {one: design.has(one.role) for one in (OUTSIDE, UNSEEN, UNLABELLED)}
    return {one: mask for one, mask in masks.items() if mask.any()}


def labelled(study: Study) -> dict[Subset, Mask]:
    """The sets whose accuracy is reported."""
    masks = gated(study).items()
    return {one: mask for one, mask in masks if one == TEST or one.role == Role.SHIFTED}


def deciding(design: Design) -> Subset:
    """A benchmark's own test can flatter a model, so photos from elsewhere decide if they can."""
    return SHIFTED if design.has(Role.SHIFTED).any() else TEST


def shared_with(design: Design, shifted: Mask) -> Mask:
    """The home test rows of the classes that `shifted` has."""
    return design.has(Role.TEST) & np.isin(design.labels, design.labels[shifted])


def balancing(design: Design, rows: Mask, like: Mask | None = None) -> Floats:
    """Weights for `rows` that give each class an equal total, or its share of the rows `like`."""
    labels, classes = design.labels[rows], len(design.classes)
    wanted = (
        np.ones(classes) if like is None else np.bincount(design.labels[like], minlength=classes)
    )
    return wanted[labels] / np.bincount(labels, minlength=classes)[labels]


def binned(values: Floats, edges: list[float]) -> dict[tuple[float, float], Mask]:
    """Bins closed on the left, the last on both sides; NaN is in none."""
    which = np.where(np.isnan(values), -1, np.searchsorted(edges[1:-1], values, "right"))
    return {limits: which == number for number, limits in enumerate(pairwise(edges))}
