"""What each row is for."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask
from lastlayer.analysis.intervals import Estimate, mean, rate
from lastlayer.cache.sampling import stratified_sample

from .splits import Keys

FOLDS = 5
FEW_TRAINING_ROWS = 2000
Rows = Ints | Mask


class Role(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    SHIFTED = 3
    OUTSIDE = 4
    UNSEEN = 5
    UNLABELLED = 6
    IGNORED = 7
    LEAKED = 8

    @property
    def word(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Design:
    """The arrays go row for row. A label is a class number, or -1.

    Rows with equal `copies` are one photo, and rows with equal `units` are not independent. `kinds`
    numbers the labels as given, and the sources of rows without one. The training rows, out of
    fold, stand in for the roles that are `cross_validated`. With `training_seen` the backbone has
    probably learnt from them, so no fold can do that.
    """

    classes: list[str]
    class_labels: list[str]
    roles: Ints
    labels: Ints
    copies: Ints
    units: Ints
    kinds: Ints
    fold_places: Floats
    random_keys: Keys
    training_seen: bool
    cross_validated: list[Role]

    @property
    def training_folds(self) -> int:
        """With few rows, a fit that lacks a fifth of them is too unlike the one that ships."""
        if np.count_nonzero(self.roles == Role.TRAIN) <= FEW_TRAINING_ROWS:
            return 2 * FOLDS
        return FOLDS if self.cross_validated else 3

    @cached_property
    def folds(self) -> Ints:
        counts = np.where(self.has(Role.TRAIN), self.training_folds, FOLDS)
        return (self.fold_places * counts).astype(np.int16)

    @property
    def outside_folds(self) -> Ints:
        """Whole outside classes, if there are several: the next stranger will be of a new one."""
        outside, folds = self.rows(Role.OUTSIDE), self.folds.copy()
        kinds = np.unique(self.kinds[outside], return_inverse=True)[1]
        if kinds.any():
            folds[outside] = kinds % FOLDS
        return folds

    @cached_property
    def unit_sizes(self) -> Floats:
        """For each row, how many of its role are in its unit."""
        return _sizes(self.units * len(Role) + self.roles)

    @cached_property
    def unit_sizes_in_class(self) -> Floats:
        return _sizes((self.units * len(Role) + self.roles) * (len(self.classes) + 1) + self.labels)

    @cached_property
    def uniform(self) -> Floats:
        """For each row, a seeded number from 0 to 1."""
        return (self.random_keys / 2.0**64).astype(np.float32)

    @property
    def everything(self) -> Ints:
        return np.arange(len(self.roles))

    def has(self, *roles: Role) -> Mask:
        wanted = np.array([role in roles for role in Role])
        wanted[Role.TRAIN] |= wanted[self.cross_validated].any()
        return wanted[self.roles]

    def rows(self, *roles: Role) -> Ints:
        return np.flatnonzero(self.has(*roles))

    def independent(self, rows: Ints) -> float:
        """How many of `rows` are left if each unit counts once (Kish, 1965)."""
        return len(rows) / float(self.unit_sizes[rows].mean()) if len(rows) else 0.0

    def rate(self, outcomes: Mask, rows: Rows) -> Estimate | None:
        return rate(outcomes[rows], self.units[rows])

    def mean(self, values: Floats, rows: Rows) -> Estimate | None:
        return mean(values[rows], self.units[rows])

    def sample(self, rows: Ints, most: int) -> Ints:
        """A seeded, stratified part of `rows`, or all of them if they are few enough."""
        if len(rows) <= most:
            return rows
        return rows[stratified_sample(self.labels[rows], self.random_keys[rows], most)]

    def sample_of_each(self, roles: Sequence[Role], most: int) -> Mask:
        sampled = np.zeros(len(self.roles), bool)
        for role in roles:
            sampled[self.sample(self.rows(role), most)] = True
        return sampled

    def plain_split(self) -> tuple[Ints, Ints]:
        """Training rows and test rows apart, for an experiment that does not cross-validate."""
        train = self.has(Role.TRAIN)
        test = (
            train & (self.fold_places < 0.3)
            if Role.TEST in self.cross_validated
            else self.has(Role.TEST)
        )
        return np.flatnonzero(train & ~test), np.flatnonzero(test)

    def select(self, rows: Ints) -> "Design":
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return Design(**{k: v[rows] if hasattr(v, "shape") else v for k, v in values.items()})


def _sizes(keys: Ints) -> Floats:
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[inverse].astype(np.float32)
