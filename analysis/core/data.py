"""Features, labels, and which rows are used for what."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..heads.linear import LinearHead
from .arrays import Computed, Floats, Ints, Mask, Matrix, Rows, take
from .splitting import Keys, stratified_sample

FOLDS = 5
FEW_TRAINING_ROWS = 2000
_MAX_PROBE_ROWS, _MAX_PROBE_ROWS_TIMES_CLASSES = 100_000, 20_000_000
_ROW_ARRAYS = (
    *("labels", "train_labels", "calibration", "sources", "shifted", "outside_classes"),
    *("groups", "positions", "keys"),
)


def without_middle(features: Matrix, n_middle: int) -> Matrix:
    """All but the last `n_middle` columns, read on demand."""
    if not n_middle:
        return features
    shape = features.shape[0], features.shape[1] - n_middle
    return Computed(shape, lambda rows: features[rows][:, :-n_middle])


@dataclass(frozen=True)
class OwnHead:
    """The backbone's own last layer. `columns[c]` is its output for class c, or -1 for none."""

    layer: LinearHead
    columns: Ints

    @property
    def known(self) -> Mask:
        return self.columns >= 0

    @property
    def used(self) -> LinearHead:
        """One row for each class; that of a class without an output is zero."""
        rows = self.layer.rows(self.columns)
        return LinearHead(rows.weight * self.known[:, None], rows.bias * self.known)

    @property
    def unused(self) -> LinearHead:
        return self.layer.rows(np.setdiff1d(range(len(self.layer.bias)), self.columns))


@dataclass(frozen=True)
class Augmentation:
    """Further features, such as those of rotated photos, for the `rows` of the data."""

    rows: Ints
    features: Floats


@dataclass(frozen=True)
class Data:
    """Everything that a fit may read. The arrays go row for row with `features`.

    labels: the class number that the row's answer is scored against, or -1.
    train_labels: the class that the row teaches, or -1 if it is not trained on.
    calibration: rows that choose the penalty, the temperature and the thresholds. Those that are
        also trained on do so out of fold.
    sources: a number for where the row is from. Thresholds hold for each source's calibration rows.
    shifted: rows of the same classes from another source. They can set thresholds too.
    outside_classes: for a row of none of the classes, a number for its own kind; otherwise -1.
    groups: rows with the same number are not independent.
    positions: from 0 to 1, equal within a group. A fold is a stretch of this range.
    keys: a random number for each row, by which samples are drawn.
    class_mix: the classes' shares in use, or None if they are those of the training rows.
    n_middle: how many of the last columns of `features` are pooled from the middle layers.
    unchecked: rows whose label a second look may yet change, from a person known to slip.
    """

    features: Matrix
    n_classes: int
    labels: Ints
    train_labels: Ints
    calibration: Mask
    sources: Ints
    shifted: Mask
    outside_classes: Ints
    groups: Ints
    positions: Floats
    keys: Keys
    own_head: OwnHead | None = None
    augmentations: tuple[Augmentation, ...] = ()
    class_mix: Floats | None = None
    n_middle: int = 0
    unchecked: Mask | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def all_rows(self) -> Ints:
        return np.arange(len(self))

    @cached_property
    def train(self) -> Mask:
        return self.train_labels >= 0

    @property
    def cross_validated(self) -> bool:
        return bool((self.train & self.calibration).any())

    @cached_property
    def in_folds(self) -> Mask:
        """The rows that get their held-out answer from a fit without their fold."""
        return self.train | (self.calibration & self.cross_validated)

    @cached_property
    def n_folds(self) -> int:
        """Of the training rows. With few, a fit without a fifth of them is too unlike the final."""
        if np.count_nonzero(self.train) <= FEW_TRAINING_ROWS:
            return 2 * FOLDS
        return FOLDS if self.cross_validated else 3

    @cached_property
    def folds(self) -> Ints:
        return (self.positions * np.where(self.in_folds, self.n_folds, FOLDS)).astype(np.int16)

    @cached_property
    def class_counts(self) -> Ints:
        return np.bincount(self.train_labels[self.train], minlength=self.n_classes)

    @property
    def training_shares(self) -> Floats:
        return np.maximum(self.class_counts, 0.5) / int(self.class_counts.sum())

    def weights(self, rows: Ints) -> Floats | None:
        """Weights that give calibration rows the `class_mix`. Other rows keep their own mix."""
        if self.class_mix is None or not self.calibration[rows].all():
            return None
        labels = self.labels[rows]
        return self.class_mix[labels] / np.bincount(labels)[labels]

    def group_sizes(self, rows: Ints, by_class: bool = False) -> Floats:
        """For each of `rows`, how many of them share its group and, if `by_class`, its class."""
        sizes, shared = np.ones(len(rows), np.float32), self._has_company[rows]
        rows = rows[shared]
        codes = self.groups[rows] * (self.n_classes + 1) + by_class * self.labels[rows]
        _, inverse, counts = np.unique(codes, return_inverse=True, return_counts=True)
        sizes[shared] = counts[inverse]
        return sizes

    @cached_property
    def _has_company(self) -> Mask:
        return np.bincount(self.groups)[self.groups] > 1

    def group_size(self, rows: Ints) -> float:
        """The size of the average row's group among `rows`."""
        return float(self.group_sizes(rows).mean()) if len(rows) else 1.0

    def independent(self, rows: Ints) -> float:
        """How many of `rows` are left if each group counts once (Kish, 1965)."""
        return len(rows) / self.group_size(rows)

    def sample(self, rows: Ints, most: int) -> Ints:
        """A seeded, stratified part of `rows`, or all of them if they are few enough."""
        if len(rows) <= most:
            return rows
        return rows[stratified_sample(self.labels[rows], self.keys[rows], most)]

    @property
    def is_large(self) -> bool:
        """Whether the training rows are too many for the probe to hold, so that it streams them."""
        return int(np.count_nonzero(self.train)) > self._most_probe_rows

    @property
    def _most_probe_rows(self) -> int:
        most = max(_MAX_PROBE_ROWS_TIMES_CLASSES // self.n_classes, 5 * self.n_classes)
        return min(most, _MAX_PROBE_ROWS)

    @property
    def probe_rows(self) -> Ints:
        """As many training rows as the probe can hold."""
        return self.sample(np.flatnonzero(self.train), self._most_probe_rows)

    def origins(self, rows: Ints) -> Ints:
        """The training rows among `rows`, and then the row behind each of their augmentations."""
        rows = rows[self.train[rows]]
        return np.concatenate([rows, *(a.rows[np.isin(a.rows, rows)] for a in self.augmentations)])

    def training_set(self, rows: Ints) -> tuple[Matrix, Ints]:
        """The features and labels that go with `origins`. The features are read on demand."""
        rows, labels = rows[self.train[rows]], self.train_labels[self.origins(rows)]
        plain = Rows(self.features, rows)
        if not self.augmentations:
            return plain, labels
        added = np.concatenate([a.features[np.isin(a.rows, rows)] for a in self.augmentations])

        def read(index: Ints) -> Floats:
            block, first = np.empty((len(index), added.shape[1]), np.float32), index < len(rows)
            block[first], block[~first] = plain[index[first]], added[index[~first] - len(rows)]
            return block

        return Computed((len(labels), added.shape[1]), read), labels

    def select(self, rows: Ints) -> "Data":
        """Only `rows`, in memory and without augmentations."""
        picked = {name: getattr(self, name)[rows] for name in _ROW_ARRAYS}
        picked["unchecked"] = None if self.unchecked is None else self.unchecked[rows]
        return replace(self, features=take(self.features, rows), augmentations=(), **picked)
