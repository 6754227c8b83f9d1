"""What differs between two caches: their photos and classes, and their models' answers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lastlayer.analysis.arrays import Ints
from lastlayer.analysis.intervals import Estimate
from lastlayer.analysis.significance import PairedTest, paired_tests
from lastlayer.cache import Cache

from ..fit.fitted import Fitted
from ..rows.design import Role
from ..rows.joining import Joined
from ..rows.photo_names import label_names

Names = NDArray[np.object_]


@dataclass(frozen=True)
class DataChanges:
    """`added` holds rows of the `other` cache, and the other arrays rows of the first."""

    other: Joined
    labels: Names
    other_labels: Names
    new_classes: list[str]
    lost_classes: list[str]
    added: Ints
    removed: Ints
    moved: Ints
    relabelled: Ints

    def __bool__(self) -> bool:
        return any(map(len, (self.added, self.removed, self.moved, self.relabelled)))


def data_changes(first: Cache, other: Joined, labels: Names, other_labels: Names) -> DataChanges:
    ours = np.flatnonzero(other.places >= 0)
    theirs = other.places[ours]
    before = first.rows[["source", "path"]].to_numpy()[ours]
    after = other.cache.rows[["source", "path"]].to_numpy()[theirs]
    return DataChanges(
        other=other,
        labels=labels,
        other_labels=other_labels,
        new_classes=sorted(set(other_labels) - set(labels) - {""}),
        lost_classes=sorted(set(labels) - set(other_labels) - {""}),
        added=np.setdiff1d(range(len(other_labels)), theirs),
        removed=np.flatnonzero(other.places < 0),
        moved=ours[(before != after).any(axis=1)],
        relabelled=ours[labels[ours] != other_labels[theirs]],
    )


class ChangedAnswer(NamedTuple):
    """`row` is of the other model's cache. An answer is a class, or None for a refusal."""

    row: int
    label: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class AnswerChanges:
    """The accuracies and `test` are on the shared test and shifted rows whose label is the same."""

    name: str
    other: Fitted
    shared: int
    changed: list[ChangedAnswer]
    accuracy_before: Estimate | None
    accuracy_after: Estimate | None
    test: PairedTest | None


def answer_changes(first: Fitted, other: Fitted, name: str, places: Ints) -> AnswerChanges:
    """`places` gives each row of `first` its row in `other`, or -1."""
    ours = np.flatnonzero(places >= 0)
    theirs = places[ours]
    # Training rows may have no gate score that is out of sample.
    gated = ~np.isnan(first.judged.gate_score[ours] + other.judged.gate_score[theirs])
    before, after = _answers(first, ours), _answers(other, theirs)
    before[gated & ~first.judged.accepted[ours]] = None
    after[gated & ~other.judged.accepted[theirs]] = None
    labels = label_names(other.study.cache.rows, other.design)[theirs]
    changed = [
        ChangedAnswer(int(theirs[at]), labels[at], before[at], after[at])
        for at in np.flatnonzero(before != after)
    ]
    changed.sort(key=lambda one: (one.before != one.label, one.after != one.label))
    scored = labels == label_names(first.study.cache.rows, first.design)[ours]
    scored &= first.design.has(Role.TEST, Role.SHIFTED)[ours]
    scored &= other.design.has(Role.TEST, Role.SHIFTED)[theirs]
    shared, ours, theirs = len(ours), ours[scored], theirs[scored]
    pair = other.judged.correct[theirs], first.judged.correct[ours], other.design.units[theirs]
    return AnswerChanges(
        name=name,
        other=other,
        shared=shared,
        changed=changed,
        accuracy_before=first.design.rate(first.judged.correct, ours),
        accuracy_after=other.design.rate(other.judged.correct, theirs),
        test=paired_tests([pair])[0] if len(ours) else None,
    )


def _answers(fitted: Fitted, rows: Ints) -> Names:
    return np.array(fitted.design.classes, object)[fitted.judged.predicted[rows]]
