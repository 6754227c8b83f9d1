"""What each row is for."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from lastlayer.analysis.arrays import Ints, Mask
from lastlayer.cache.sampling import stratified_sample

from .splits import Keys

FOLDS = 5
TRAINING_FOLDS = 3


class Role(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    SHIFTED = 3
    OUTSIDE = 4
    UNSEEN = 5
    UNLABELLED = 6
    IGNORED = 7

    @property
    def word(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Design:
    """The arrays go row for row. A label is a class number, or -1.

    With `training_seen` the backbone itself has probably learnt from the training rows, so no fold
    can put them out of sample.
    """

    classes: list[str]
    class_labels: list[str]
    roles: Ints
    labels: Ints
    fold_order: Ints
    random_keys: Keys
    training_seen: bool

    @property
    def folds(self) -> Ints:
        return self.fold_order % np.where(self.has(Role.TRAIN), TRAINING_FOLDS, FOLDS)

    @property
    def everything(self) -> Ints:
        return np.arange(len(self.roles))

    def has(self, *roles: Role) -> Mask:
        return np.isin(self.roles, roles)

    def rows(self, *roles: Role) -> Ints:
        return np.flatnonzero(self.has(*roles))

    def sample(self, rows: Ints, most: int) -> Ints:
        """A seeded, stratified part of `rows`, or all of them if they are few enough."""
        if len(rows) <= most:
            return rows
        return rows[stratified_sample(self.labels[rows], self.random_keys[rows], most)]

    def select(self, rows: Ints) -> "Design":
        arrays = {name: one for name, one in vars(self).items() if isinstance(one, np.ndarray)}
        return replace(self, **{name: one[rows] for name, one in arrays.items()})  # type: ignore[arg-type]
