"""Accuracy by head, class, source and slice."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.calibration import calibration_error
from lastlayer.analysis.intervals import Estimate, difference, effective_rows, rate
from lastlayer.analysis.significance import PairedTest, fisher_exact, holm, paired_tests
from lastlayer.cache.errors import InputError

from ..fit.fitted import Fitted
from ..fit.heads import HeadKind
from ..rows.design import Role
from ..rows.splits import places_by
from ..rows.study import Study
from .subsets import Subset, balancing, binned, labelled, shared_with

_MAX_SLICE_VALUES = 200
SliceValue = str | tuple[float, float] | None


class RoleCount(NamedTuple):
    source: str
    role: Role
    rows: int
    classes: int


def role_counts(study: Study) -> list[RoleCount]:
    sources, names = pd.factorize(study.cache.rows["source"], sort=True)
    labels, spellings = pd.factorize(study.cache.rows["label"])
    roles, named = study.design.roles, spellings != ""
    return [
        RoleCount(
            source=str(names[sources[rows[0]]]),
            role=Role(roles[rows[0]]),
            rows=len(rows),
            classes=int(np.count_nonzero(np.bincount(labels[rows], minlength=len(named))[named])),
        )
        for rows in places_by(roles * len(names) + sources)
    ]


class HeadAccuracy(NamedTuple):
    head: HeadKind
    rows: Subset
    top_1: Estimate | None
    top_5: Estimate | None


def by_head(fitted: Fitted) -> list[HeadAccuracy]:
    design, many = fitted.design, len(fitted.design.classes) > 5
    return [
        HeadAccuracy(
            kind, one, design.rate(g.correct, rows), design.rate(g.rank < 5, rows) if many else None
        )
        for kind, g in fitted.guesses.items()
        for one, rows in labelled(fitted.study).items()
    ]


def own_against_probe(fitted: Fitted) -> dict[Subset, PairedTest]:
    if len(fitted.guesses) < 2:
        return {}
    own, probe = (fitted.guesses[kind].correct for kind in HeadKind)
    masks, units = labelled(fitted.study), fitted.design.units
    tests = paired_tests([(own[rows], probe[rows], units[rows]) for rows in masks.values()])
    return dict(zip(masks, tests, strict=True))


class ClassFigures(NamedTuple):
    """`test_accuracy` is its recall. `precision` and `confidence` are of answers that name it."""

    name: str
    train_rows: int
    test_rows: int
    test_accuracy: Estimate | None
    shifted_accuracy: Estimate | None
    precision: Estimate | None
    confidence: Estimate | None
    accepted: Estimate | None
    set_coverage: Estimate | None


def by_class(fitted: Fitted) -> list[ClassFigures]:
    design, judged, found = fitted.design, fitted.judged, []
    roles = [design.rows(role) for role in (Role.TRAIN, Role.TEST, Role.SHIFTED)]
    labels, predicted = [design.labels[rows] for rows in roles], judged.predicted[roles[1]]
    for number, name in enumerate(design.classes):
        train, test, away = (rows[own == number] for rows, own in zip(roles, labels, strict=True))
        named = roles[1][predicted == number]
        rates = [design.rate(judged.correct, rows) for rows in (test, away, named)]
        sure = design.mean(judged.confidence, named)
        rates.append(replace(sure, high=min(sure.high, 1.0)) if sure else None)
        rates.append(design.rate(judged.accepted, test) if fitted.gate else None)
        rates.append(design.rate(judged.covered, test) if fitted.calibrated else None)
        found.append(ClassFigures(name, len(train), len(test), *rates))
    return found


class SourceGap(NamedTuple):
    at_home: Estimate | None
    accuracy: Estimate | None
    gap: Estimate | None
    p_value: float
    holm_p_value: float | None = None


def source_gap(fitted: Fitted, shifted: Mask, kept: Mask | bool = True) -> SourceGap:
    """Home is weighted to the shifted rows' class mix, and the gap is on the classes of both."""
    design, correct = fitted.design, fitted.judged.correct
    home = shared_with(design, shifted) & kept
    away, counts = shifted & np.isin(design.labels, design.labels[home]), []
    sides = [
        (1.0 * correct[home], design.units[home], balancing(design, home, away)),
        (1.0 * correct[away], design.units[away], None),
    ]
    at_home, there = estimates = [rate(*side) for side in sides]
    for side, one in zip(sides, estimates, strict=True):
        n = round(effective_rows(*side)) if one else 0
        counts += [round(one.value * n) if one else 0, n]
    gap = difference(at_home, there)
    return SourceGap(at_home, design.rate(correct, shifted), gap, fisher_exact(*counts))


def by_source(fitted: Fitted) -> dict[Subset, SourceGap]:
    masks = labelled(fitted.study).items()
    gaps = {one: source_gap(fitted, mask) for one, mask in masks if one.role == Role.SHIFTED}
    adjusted = iter(holm([gap.p_value for gap in gaps.values()]).tolist())
    return {one: gap._replace(holm_p_value=next(adjusted)) for one, gap in gaps.items()}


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
                    ece = calibration_error(
                        judged.confidence[known], correct, bins, fitted.design.units[known]
                    )
                    accepted = fitted.design.rate(judged.accepted, mask) if fitted.gate else None
                    accuracy = fitted.design.rate(judged.correct, known)
                    found.append(Slice(name, value, role, accuracy, ece, accepted))
    return found


def _slices(values: pd.Series) -> dict[SliceValue, Mask]:
    """One slice for each value, or for each quarter of a column with many numbers."""
    empty = (values.isna() | (values == "")).to_numpy()
    distinct = sorted(values[~empty].unique().tolist())
    if len(distinct) > 12 and values.name != "label":
        numbers = pd.to_numeric(values, errors="coerce").to_numpy(float)
        if np.isfinite(numbers[~empty]).all():
            edges = np.unique(np.nanquantile(numbers, np.linspace(0, 1, 5))).tolist()
            return dict([*binned(numbers, edges).items(), (None, empty)])
    if len(distinct) > _MAX_SLICE_VALUES:
        raise InputError(
            f"the column {values.name!r} has {len(distinct):,} values, above the limit of "
            f"{_MAX_SLICE_VALUES} for slices"
        )
    return {str(value): (values == value).to_numpy() for value in distinct} | {None: empty}
