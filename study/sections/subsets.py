"""The sets of rows that figures are given for."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TypeVar

import numpy as np
import pandas as pd

from lastlayer.analysis.calibration.fitting import Source
from lastlayer.analysis.core.arrays import Floats, Ints, Mask
from lastlayer.analysis.policy.held_out import Outcomes, Predictions
from lastlayer.analysis.statistics.calibration_error import CalibrationError, calibration_error
from lastlayer.analysis.statistics.intervals import Estimate
from lastlayer.analysis.statistics.significance import PairedTest, paired_tests

from ..results.document import Term
from ..rows.split import Role
from ..rows.study import Study

Key = TypeVar("Key")
MAX_TEST_ROWS = 20_000
SMALL_BOX = 0.1
# A figure from fewer photos than this stays in the tables, and leads no sentence or note.
ENOUGH_PHOTOS = 20
_PHOTOS = {
    Role.TRAIN: "training photos",
    Role.SHIFTED: "photos from elsewhere",
    Role.UNSEEN: "photos of unseen classes",
}


def photos_of(which: Role | Source) -> Term:
    role = Role[which.name]
    return Term(role.word, _PHOTOS.get(role, f"{role.word} photos"))


@dataclass(frozen=True)
class Subset(Term):
    """Some `rows` of a study. In a table or a sentence it stands for their name.

    Its methods take arrays that go row for row with the whole study. Without rows it is false, and
    its estimates are None.
    """

    study: Study = field(compare=False, repr=False)
    rows: Ints = field(compare=False)

    @staticmethod
    def of(study: Study, role: Role, *more: Role) -> "Subset":
        name = photos_of(role)
        return Subset(name.key, name.shown, study, study.split.rows(role, *more))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def labels(self) -> Ints:
        return self.study.split.labels[self.rows]

    @property
    def groups(self) -> Ints:
        return self.study.split.groups[self.rows]

    def where(self, mask: Mask) -> "Subset":
        return replace(self, rows=self.rows[mask[self.rows]])

    def in_classes_of(self, other: "Subset") -> "Subset":
        return replace(self, rows=self.rows[np.isin(self.labels, other.labels)])

    def by_source(self) -> dict[str, "Subset"]:
        numbers, names = pd.factorize(self.study.cache.rows["source"].iloc[self.rows])
        parts = {name: self.rows[numbers == number] for number, name in enumerate(names)}
        return {
            name: Subset(f"{self.key}: {name}", f"photos from {name}", self.study, rows)
            for name, rows in parts.items()
        }

    def rate(self, outcomes: Mask) -> Estimate | None:
        return self.study.split.rate(outcomes, self.rows)

    def balanced_rate(self, outcomes: Mask) -> Estimate | None:
        """With every class counting equally."""
        return self.study.split.rate(outcomes, self.rows, 1 / np.bincount(self.labels)[self.labels])

    def automatic_error(self, answers: Outcomes) -> Estimate | None:
        return self.where(answers.automatic).rate(~answers.correct)

    def mean(self, values: Floats) -> Estimate | None:
        return self.study.split.mean(values, self.rows)

    def calibration_error(self, answers: Predictions | Outcomes) -> CalibrationError | None:
        confidence, correct = answers.confidence[self.rows], answers.correct[self.rows]
        bins = self.study.settings.confidence.bins
        return calibration_error(confidence, correct, bins, self.groups)

    def paired_tests(self, pairs: Mapping[Key, tuple[Mask, Mask]]) -> dict[Key, PairedTest]:
        """One family of tests, each of two models' outcomes. Without rows there are none."""
        given = [(a[self.rows], b[self.rows], self.groups) for a, b in pairs.values()]
        return dict(zip(pairs, paired_tests(given), strict=True)) if self else {}


class Subsets:
    """A study's subsets by role, any of which may be empty, and lists of those that are not.

    labelled: those whose accuracy is reported. Several shifted sources also come one by one.
    gated: those whose acceptance is reported.
    each_source: the test rows and each shifted source, where they are enough to judge by.
    """

    def __init__(self, study: Study) -> None:
        self.test = Subset.of(study, Role.TEST)
        self.shifted = Subset.of(study, Role.SHIFTED)
        self.outside = Subset.of(study, Role.OUTSIDE)
        self.unseen = Subset.of(study, Role.UNSEEN)
        self.unlabelled = Subset.of(study, Role.UNLABELLED)
        small = self.test.where(study.cache.rows["box_fraction"].to_numpy() < SMALL_BOX)
        self.small = replace(small, key="small", shown="test photos with a small subject")
        self.main = main_subset(self.test, self.shifted)

        sources = list(self.shifted.by_source().values())
        elsewhere = [self.shifted, *sources] if len(sources) > 1 else [self.shifted]
        unknown = self.outside, self.unseen, self.unlabelled
        self.labelled = [one for one in (self.test, *elsewhere) if one]
        self.gated = [one for one in (self.test, self.small, *elsewhere, *unknown) if one]
        apart = self.test, *(sources if len(sources) > 1 else [self.shifted])
        self.each_source = [one for one in apart if len(one) >= ENOUGH_PHOTOS]


def main_subset(test: Subset, shifted: Subset) -> Subset:
    """The one that sentences speak of. A data set's own test can flatter, so shifted rows lead."""
    return shifted if len(shifted) >= (ENOUGH_PHOTOS if test else 1) else test


def sample_of_each(study: Study, roles: list[Role], most: int) -> Mask:
    """At most `most` rows of each role."""
    sample = np.zeros(len(study.data), bool)
    for role in roles:
        sample[study.data.sample(study.split.rows(role), most)] = True
    return sample


def plain_split(study: Study) -> tuple[Ints, Ints]:
    """Training rows, and a bounded sample of other rows to test on."""
    train, test = study.split.plain_split()
    return train[study.data.train[train]], study.data.sample(test, MAX_TEST_ROWS)


def binned(values: Floats, edges: list[float]) -> dict[tuple[float, float], Mask]:
    """Bins closed on the left, the last on both sides; NaN is in none."""
    which = np.where(np.isnan(values), -1, np.searchsorted(edges[1:-1], values, "right"))
    return {limits: which == number for number, limits in enumerate(pairwise(edges))}
