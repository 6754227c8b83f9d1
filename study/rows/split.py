"""Each row's role in a study."""

from dataclasses import dataclass, fields
from enum import IntEnum

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask
from lastlayer.analysis.intervals import Estimate, mean, rate
from lastlayer.analysis.splitting import Keys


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
    PICKED = 9

    @property
    def word(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Split:
    """The arrays go row for row with the cache. `groups`, `positions` and `keys` are as in `Data`.

    labels: the class that a row's answer is scored against, or -1.
    train_labels: the class that a row teaches, or -1. A correction can make the two differ.
    dropped: rows that a correction leaves out. They teach nothing, and are never shown.
    copies: rows with the same number are one photo, or near copies of it.
    kinds: numbers the labels as given, and the sources of rows without a label.
    training_seen: the backbone has probably learnt from the training rows, so that no fold can
        hold them out.
    cross_validated: the roles that the training rows also take, out of fold.
    """

    classes: list[str]
    class_labels: list[str]
    roles: Ints
    labels: Ints
    train_labels: Ints
    dropped: Mask
    copies: Ints
    groups: Ints
    kinds: Ints
    positions: Floats
    keys: Keys
    training_seen: bool
    cross_validated: list[Role]

    @property
    def all_rows(self) -> Ints:
        return np.arange(len(self.roles))

    def has(self, *roles: Role) -> Mask:
        wanted = np.array([role in roles for role in Role])
        wanted[Role.TRAIN] |= wanted[self.cross_validated].any()
        return wanted[self.roles]

    def rows(self, *roles: Role) -> Ints:
        return np.flatnonzero(self.has(*roles))

    def rate(self, outcomes: Mask, rows: Ints | Mask) -> Estimate | None:
        return rate(outcomes[rows], self.groups[rows])

    def mean(self, values: Floats, rows: Ints | Mask) -> Estimate | None:
        return mean(values[rows], self.groups[rows])

    def plain_split(self) -> tuple[Ints, Ints]:
        """Training rows and test rows apart, for an experiment that does not cross-validate."""
        train, test = self.has(Role.TRAIN), self.has(Role.TEST)
        if Role.TEST in self.cross_validated:
            test = test & (self.positions < 0.3)
        return np.flatnonzero(train & ~test), np.flatnonzero(test)

    def select(self, rows: Ints) -> "Split":
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return Split(**{k: v[rows] if hasattr(v, "shape") else v for k, v in values.items()})
