"""Caches side by side: other backbones, other views, and later states of the same photos."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lastlayer.cache import Cache
from lastlayer.cache.errors import InputError

from ..fit.fitted import Fitted, fit_study
from ..rows.design import Design, Role
from ..rows.joining import Joined, by_backbone, in_all, is_revision, join, same_photos
from ..rows.photo_names import label_names
from ..rows.roles import assign_roles
from ..rows.study import Study, held_if_small, open_study, study_of
from .changes import AnswerChanges, DataChanges, answer_changes, data_changes
from .confidence import calibration_variants
from .headline import Rates, headline_rates
from .models import Models, rank_models
from .views import Views, compare_views


class Revision(NamedTuple):
    """The first cache's backbone on other photos, labels or settings, fitted by itself."""

    data: DataChanges
    answers: AnswerChanges
    rates_before: Rates
    rates_after: Rates


@dataclass(frozen=True)
class Comparison:
    """`data` and `answers` set each backbone after the first against it."""

    first: Study
    backbones: list[Joined]
    models: Models | None
    views: Views | None
    data: list[DataChanges]
    answers: list[AnswerChanges]
    revisions: list[Revision]


def compare(first: Study, others: Sequence[Cache | Study], names: Sequence[str]) -> Comparison:
    joined, revisions = [join(first.cache, first.cache, names[0])], []
    for other, name in zip(others, names[1:], strict=True):
        cache = other.cache if isinstance(other, Study) else other
        if is_revision(first.cache, cache):
            revisions.append(_revision(first, other, name))
        else:
            joined.append(join(first.cache, cache, name))
    if not first.cache.may_be_tuned and any(one.cache.may_be_tuned for one in joined):
        given = first.cache, first.settings, first.examples.features
        first = study_of(*given, *assign_roles(*given, first.memo, tuned=True), first.memo)
    families = by_backbone(joined)
    bases = [family[0] for family in families]
    viewed = {0: (fit_study(first), families[0])} if len(families[0]) > 1 else {}
    fits = []
    if len(bases) > 1:
        common = np.flatnonzero(in_all(bases))
        fits = [_refit(base.on(common), first, first.design.select(common)) for base in bases]
        if any(len(family) > 1 for family in families[1:]):
            shared = {n: [one.on(common) for one in family] for n, family in enumerate(families)}
            viewed = {n: (fits[n], family) for n, family in shared.items() if len(family) > 1}
    return Comparison(
        first=first,
        backbones=bases,
        models=rank_models(fits) if fits else None,
        views=compare_views(viewed) if viewed else None,
        data=[_labelled_as_given(first.cache, base) for base in bases[1:]],
        answers=[
            answer_changes(fits[0], fitted, base.name, fitted.design.everything)
            for fitted, base in zip(fits[1:], bases[1:], strict=True)
        ],
        revisions=revisions,
    )


def _labelled_as_given(first: Cache, other: Joined) -> DataChanges:
    ours, theirs = (cache.rows["label"].to_numpy(object) for cache in (first, other.cache))
    return data_changes(first, other, ours, theirs)


def _revision(first: Study, other: Cache | Study, name: str) -> Revision:
    if isinstance(other, Cache):
        # Corrections and views are of the first cache's photos.
        settings = replace(first.settings, corrections=None, augment=())
        try:
            other = open_study(other, settings, first.memo)
        except InputError as error:
            raise InputError(
                f"{name} does not fit the first study's settings: {error}. Give it a study file"
            ) from error
    joined = Joined(name, other.cache, same_photos(first.cache, other.cache))
    before, after = fit_study(first), fit_study(other)
    labels = [label_names(study.cache.rows, study.design) for study in (first, other)]
    return Revision(
        data=data_changes(first.cache, joined, *labels),
        answers=answer_changes(before, after, name, joined.places),
        rates_before=headline_rates(before, calibration_variants(before)),
        rates_after=headline_rates(after, calibration_variants(after)),
    )


def _refit(base: Joined, first: Study, design: Design) -> Fitted:
    """`base` on the shared rows, without settings that fit only the first cache."""
    if not design.has(Role.TEST, Role.SHIFTED).any():
        raise InputError("the caches share no test photos to be compared on")
    if design.has(Role.TRAIN).any() and not design.has(Role.VALIDATION).any():
        raise InputError("the caches share training photos but no validation photos")
    gate = replace(first.settings.gate, method="auto", recheck={})
    settings = replace(first.settings, head="auto", augment=(), slices=(), gate=gate)
    cache = base.cache.select(base.places)
    study = study_of(
        cache, settings, held_if_small(cache.features), design, first.decisions, first.memo
    )
    if study.examples.own_columns is None and not design.has(Role.TRAIN).any():
        raise InputError(
            f"{base.name} has no head of its own for these classes, and the caches share no "
            "training photos to fit a probe on"
        )
    return fit_study(study)
