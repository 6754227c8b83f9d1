"""Each row's role in a study."""

from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from lastlayer.analysis.core.arrays import Floats, Ints, Mask
from lastlayer.analysis.core.splitting import Keys
from lastlayer.analysis.statistics.intervals import Estimate, mean, rate
from lastlayer.cache.label_history import Standing

_NEWEST = 48  # a sheet, or two screenfuls: no second look can come sooner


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
    corrected_labels: the class that a row has after corrections, whether it teaches or not, or -1.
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
    corrected_labels: Ints
    dropped: Mask
    copies: Ints
    groups: Ints
    kinds: Ints
    positions: Floats
    keys: Keys
    training_seen: bool = False
    cross_validated: list[Role] = field(default_factory=list)

    @property
    def all_rows(self) -> Ints:
        return np.arange(len(self.roles))

    def has(self, *roles: Role) -> Mask:
        wanted = np.array([role in roles for role in Role])
        wanted[Role.TRAIN] |= wanted[self.cross_validated].any()
        return wanted[self.roles]

    def rows(self, *roles: Role) -> Ints:
        return np.flatnonzero(self.has(*roles))

    def rate(
        self, outcomes: Mask, rows: Ints | Mask, weights: Floats | None = None
    ) -> Estimate | None:
        in_folds = bool(self.cross_validated and (self.roles[rows] == Role.TRAIN).all())
        return rate(outcomes[rows], self.groups[rows], weights, cross_validated=in_folds)

    def mean(self, values: Floats, rows: Ints | Mask) -> Estimate | None:
        return mean(values[rows], self.groups[rows])

    def plain_split(self) -> tuple[Ints, Ints]:
        """Training rows and test rows apart, for an experiment that does not cross-validate."""
        train, test = self.has(Role.TRAIN), self.has(Role.TEST)
        if Role.TEST in self.cross_validated:
            test = test & (self.positions < 0.3)
        return np.flatnonzero(train & ~test), np.flatnonzero(test)

    def select(self, rows: Ints) -> "Split":
        arrays = {name: one[rows] for name, one in vars(self).items() if hasattr(one, "shape")}
        return replace(self, **arrays)


@dataclass
class SplitNotes:
    """What was decided about the rows, which the user should be told.

    home: the name of the source that gives the classes.
    training_sources: the sources whose labels may teach.
    pile: for each row, whether it came without a label.
    foreign_classes: a role, a source, and that source's labels that got the role.
    made_splits: a role that was drawn, its share, and the role that it was drawn from.
    searched_rows: how many were searched for related photos, if not all.
    standings: by row, what people have said about the photo since it came, oldest first.
    undecided_rows: those that are left out until another look settles their label.
    former_names: for each name that a class no longer has, its current one.
    absent_photos: how many photos have such a label, and are not in the cache.
    corrected_rows: those whose first label was changed, or that were dropped.
    idle_labels: by source, labels given since that train nothing.
    misspelt: rare classes that only such labels name, each with the class that it resembles.
    """

    home: str
    home_has_labels: bool = True
    training_sources: list[str] = field(default_factory=list)
    pile: Mask = field(default_factory=lambda: np.zeros(0, bool))
    foreign_classes: list[tuple[Role, str, list[str]]] = field(default_factory=list)
    made_splits: list[tuple[Role, float, Role]] = field(default_factory=list)
    leaked: dict[Role, int] = field(default_factory=dict)
    unsplit_rows: int = 0
    test_may_be_seen: bool = False
    rows_in_runs: int = 0
    groups_restart: bool = False
    searched_rows: int | None = None
    standings: dict[int, Standing] = field(default_factory=dict)
    undecided_rows: set[int] = field(default_factory=set)
    former_names: dict[str, str] = field(default_factory=dict)
    absent_photos: int = 0
    corrected_rows: list[int] = field(default_factory=list)
    idle_labels: dict[str, int] = field(default_factory=dict)
    misspelt: dict[str, str] = field(default_factory=dict)

    def unchecked_labels(self) -> Mask | None:
        """The newest labels that had one look, once second looks have overturned a label."""
        firsts = {row: one for row, one in self.standings.items() if self.pile[row] and one.looks}
        if all(one.majority in ("", one.looks[0]) for one in firsts.values()):
            return None
        unchecked = np.zeros(len(self.pile), bool)
        unchecked[[row for row in list(firsts)[-_NEWEST:] if len(firsts[row].looks) == 1]] = True
        return unchecked

    def select(self, rows: Ints) -> "SplitNotes":
        place = {row: number for number, row in enumerate(rows.tolist())}
        return replace(
            self,
            pile=self.pile[rows],
            standings={place[row]: one for row, one in self.standings.items() if row in place},
            undecided_rows={place[row] for row in self.undecided_rows if row in place},
            corrected_rows=[place[row] for row in self.corrected_rows if row in place],
        )
