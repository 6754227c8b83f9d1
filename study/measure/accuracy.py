"""Accuracy by head, class, source and slice."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.calibration import calibration_error
from lastlayer.analysis.intervals import Estimate, difference, rate
from lastlayer.analysis.significance import PairedTest, fisher_exact, paired_tests
from lastlayer.cache.errors import InputError

from ..fit.fitted import Fitted
from ..fit.heads import HeadKind
from ..rows.design import Role
from ..rows.study import Study
from .subsets import Subset, binned, labelled, shared_with

_MAX_SLICE_VALUES = 200
SliceValue = str | tuple[float, float] | None


class RoleCount(NamedTuple):
    source: str
    role: Role
    rows: int
    classes: int


def role_counts(study: Study) -> list[RoleCount]:
    table = study.cache.rows[["source", "label"]].assign(role=study.design.roles)
    return [
        RoleCount(str(source), Role(role), len(part), part["label"][part["label"] != ""].nunique())  # type: ignore[arg-type]
        for (role, source), part in table.groupby(["role", "source"])
    ]


class HeadAccuracy(NamedTuple):
    head: HeadKind
    rows: Subset
    top_1: Estimate | None
    top_5: Estimate | None


def by_head(fitted: Fitted) -> list[HeadAccuracy]:
    many = len(fitted.design.classes) > 5
    return [
        HeadAccuracy(kind, one, rate(g.correct[mask]), rate(g.rank[mask] < 5) if many else None)
        for kind, g in fitted.guesses.items()
        for one, mask in labelled(fitted.study).items()
    ]


def own_against_probe(fitted: Fitted) -> dict[Subset, PairedTest]:
    if len(fitted.guesses) < 2:
        return {}
    own, probe = (fitted.guesses[kind].correct for kind in HeadKind)
    masks = labelled(fitted.study)
    return dict(zip(masks, paired_tests([(own[m], probe[m]) for m in masks.values()]), strict=True))


class ClassAccuracy(NamedTuple):
    name: str
    train_rows: int
    test_rows: int
    test_accuracy: Estimate | None
    shifted_accuracy: Estimate | None


def by_class(fitted: Fitted) -> list[ClassAccuracy]:
    design, correct, found = fitted.design, fitted.judged.correct, []
    roles = [design.rows(role) for role in (Role.TRAIN, Role.TEST, Role.SHIFTED)]
    labels = [design.labels[rows] for rows in roles]
    for number, name in enumerate(design.classes):
        train, test, away = (rows[own == number] for rows, own in zip(roles, labels, strict=True))
        rates = rate(correct[test]), rate(correct[away])
        found.append(ClassAccuracy(name, len(train), len(test), *rates))
    return found


class SourceGap(NamedTuple):
    at_home: Estimate | None
    accuracy: Estimate | None
    gap: Estimate | None
    p_value: float


def source_gap(fitted: Fitted, shifted: Mask) -> SourceGap:
    correct = fitted.judged.correct
    home, away = correct[shared_with(fitted.design, shifted)], correct[shifted]
    p_value = fisher_exact(int(home.sum()), len(home), int(away.sum()), len(away))
    return SourceGap(rate(home), rate(away), difference(rate(home), rate(away)), p_value)


def by_source(fitted: Fitted) -> dict[Subset, SourceGap]:
    masks = labelled(fitted.study).items()
    return {one: source_gap(fitted, mask) for one, mask in masks if one.role == Role.SHIFTED}


class Slice(NamedTuple):
    """`value` is a cell, a range of numbers, or None for empty cells."""

    column: str
    value: SliceValue
    rows: Role
    accuracy: Estimate | None
    ece: Estimate | None
    accepted: Estimate | None


def by_slice(fitted: Fitted) -> list[Slice]:
    settings, judged, found = fitted.study.settings, fitted.judged, []
    for name in settings.slices:
        for value, inside in _slices(fitted.study.cache.rows[name]).items():
            for role in (Role.TEST, Role.SHIFTED, Role.OUTSIDE, Role.UNSEEN, Role.UNLABELLED):
                if (mask := inside & fitted.design.has(role)).any():
                    known = mask & (fitted.design.labels >= 0)
                    correct, bins = judged.correct[known], settings.confidence.bins
                    ece = calibration_error(judged.confidence[known], correct, bins)
                    accepted = rate(judged.accepted[mask]) if fitted.gate else None
                    found.append(Slice(name, value, role, rate(correct), ece, accepted))
    return found


def _slices(values: pd.Series) -> dict[SliceValue, Mask]:
    """One slice for each value, or for each quarter of a column with many numbers."""
    empty = (values.isna() | (values == "")).to_numpy()
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(float)
    distinct = sorted(values[~empty].unique())
    if len(distinct) > 12 and values.name != "label" and np.isfinite(numbers[~empty]).all():
        edges = np.unique(np.nanquantile(numbers, np.linspace(0, 1, 5))).tolist()
        return dict([*binned(numbers, edges).items(), (None, empty)])
    if len(distinct) > _MAX_SLICE_VALUES:
        raise InputError(
            f"the column {values.name!r} has {len(distinct):,} values, above the limit of "
            f"{_MAX_SLICE_VALUES} for slices"
        )
    return {str(value): (values == value).to_numpy() for value in distinct} | {None: empty}
