"""Caches side by side: other backbones, other views, and later states of the same photos."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lastlayer.cache import Cache
from lastlayer.cache.errors import InputError

from ..fitted import Fitted, fit_study
from ..rows.joining import Joined, by_backbone, in_all, is_revision, join, same_photos
from ..rows.roles import assign_roles
from ..rows.split import Role, Split
from ..rows.study import Study, load_if_small, open_study
from ..sections.document import Section
from ..sections.privacy import public_recipe
from .backbones import Ranking
from .changes import Pairing, answers_section, data_section, revisions_section
from .views import view_name, view_sections


def compare(
    first: Study, others: Sequence[Cache | Study], files: Sequence[str]
) -> tuple[list[Section], list[Section]]:
    """The sections with the evidence, and those that say which to use."""
    joined, revisions = [join(first.cache, first.cache, files[0])], []
    for other, file in zip(others, files[1:], strict=True):
        cache = other.cache if isinstance(other, Study) else other
        if is_revision(first.cache, cache):
            revisions.append(_revision(first, other, file))
        else:
            joined.append(join(first.cache, cache, file))
    if not first.cache.may_be_tuned and any(one.cache.may_be_tuned for one in joined):
        given = first.cache, first.settings, first.features
        first = Study(*given, *assign_roles(*given, first.memo, tuned=True), first.memo)
    families = by_backbone(joined)
    bases = [family[0] for family in families]
    names = _backbone_names(bases)
    viewed = {names[0]: (fit_study(first), families[0])} if len(families[0]) > 1 else {}
    sections, verdicts, backbones = [], [], []
    if len(bases) > 1:
        common = np.flatnonzero(in_all(bases))
        fits = [_refit(base.on(common), first, first.split.select(common)) for base in bases]
        ranking = Ranking(bases, names, fits)
        sections, verdicts = ranking.sections(), [ranking.choice_section()]
        backbones = [
            Pairing(base.name, fits[0], fitted, fitted.split.all_rows)
            for base, fitted in zip(bases[1:], fits[1:], strict=True)
        ]
        if any(len(family) > 1 for family in families[1:]):
            viewed = {
                name: (fitted, [view.on(common) for view in family])
                for name, fitted, family in zip(names, fits, families, strict=True)
                if len(family) > 1
            }
    if viewed:
        sections += view_sections(viewed)
    if backbones or revisions:
        sections.append(answers_section(files[0], [*backbones, *revisions]))
    if revisions:
        verdicts.append(revisions_section(files[0], revisions))
    if changes := data_section(first.cache, files[0], bases[1:], revisions):
        sections.insert(0, changes)
    return sections, verdicts


def _backbone_names(bases: list[Joined]) -> list[str]:
    """Each model's name, with whatever it takes to tell it from the others."""
    first, recipes = bases[0].recipe.view, [public_recipe(one.recipe) for one in bases]
    models = [r.model if r.view == first else f"{r.model} ({view_name(r.view)})" for r in recipes]
    names = [
        model if models.count(model) == 1 else f"{model} ({base.name})"
        for model, base in zip(models, bases, strict=True)
    ]
    return [name if names.count(name) == 1 else f"{name} {n}" for n, name in enumerate(names, 1)]


def _revision(first: Study, other: Cache | Study, file: str) -> Pairing:
    """The first cache's backbone on other photos, labels or settings, fitted by itself."""
    if isinstance(other, Cache):
        # Corrections and views are of the first cache's photos.
        settings = replace(first.settings, corrections=None, augment=())
        try:
            other = open_study(other, settings, first.memo)
        except InputError as error:
            raise InputError(
                f"{file} does not fit the first study's settings: {error}. Give it a study file"
            ) from error
    return Pairing(file, fit_study(first), fit_study(other), same_photos(first.cache, other.cache))


def _refit(base: Joined, first: Study, split: Split) -> Fitted:
    """`base` on the shared rows, without settings that fit only the first cache."""
    if not split.has(Role.TEST, Role.SHIFTED).any():
        raise InputError("the caches share no test photos to be compared on")
    if split.has(Role.TRAIN).any() and not split.has(Role.VALIDATION).any():
        raise InputError("the caches share training photos but no validation photos")
    gate = replace(first.settings.gate, method="auto", recheck={})
    settings = replace(first.settings, head="auto", augment=(), slices=(), gate=gate)
    cache = base.cache.select(base.places)
    study = Study(cache, settings, load_if_small(cache.head_inputs), split, first.notes, first.memo)
    if study.own_outputs[1] and not study.data.train.any():
        raise InputError(
            f"{base.name} has no head of its own for these classes, and the caches share no "
            "training photos to fit a probe on"
        )
    return fit_study(study)
