"""Caches side by side: other backbones, other views, and later states of the same photos."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lastlayer.analysis.core.arrays import Ints
from lastlayer.cache import Cache
from lastlayer.cache.errors import InputError

from ..fitted import Fitted, fit_study
from ..privacy import public_recipe
from ..results import Comparison
from ..results.words import joined
from ..rows.joining import Joined, by_backbone, in_all, is_revision, join, same_photos
from ..rows.roles import assign_roles
from ..rows.split import Role
from ..rows.study import Study, load_if_small, open_study
from ..sections.roles import roles_in_words
from .backbones import Ranking
from .changes import Pairing, answers_section, data_section, revisions_section
from .common_split import choose_reference, neutral_order
from .views import view_name, view_sections, with_common_layers


def compare(
    first: Study, others: Sequence[Cache | Study], files: Sequence[str]
) -> tuple[Comparison, list[Study]]:
    """With the studies that its galleries are of, and then all others that may hide a photo."""
    files, studies = _told_apart(files), {}
    lined_up, revisions = list[Joined](), []
    for one, file in zip([first, *others], files, strict=True):
        cache = one.cache if isinstance(one, Study) else one
        if lined_up and is_revision(first.cache, cache):
            revisions.append(_revision(first, one, file))
            continue
        lined_up.append(join(first.cache, cache, file))
        if isinstance(one, Study):
            studies[file] = one
    families = by_backbone([with_common_layers(one, lined_up) for one in lined_up])
    bases = [family[0] for family in families]
    names = _backbone_names(bases)
    tuned = any(one.cache.may_be_tuned for one in lined_up)

    sections, verdicts, backbones, viewed, reference = [], [], [], {}, first
    if len(families[0]) > 1:
        own = first if bases[0].cache is first.cache else _on_cache(first, bases[0].cache)
        viewed[names[0]] = fit_study(_fair_to_tuned(own, tuned)), families[0]
    if len(bases) > 1:
        base, reference, labels_used = choose_reference(bases, studies)
        reference = _fair_to_tuned(reference, tuned)
        common = np.flatnonzero(in_all(bases))
        common = common[np.argsort(base.places[common])]
        shared = reference.select(base.places[common])
        fits = [_refit(one, common, shared) for one in bases]
        order = sorted(range(len(bases)), key=lambda number: neutral_order(bases[number]))
        ranking = Ranking([(bases[n], names[n], fits[n]) for n in order])
        sections, verdicts = ranking.sections(), [ranking.choice_section(labels_used)]
        backbones = [
            Pairing(one.name, fits[0], fitted, fitted.split.all_rows)
            for one, fitted in zip(bases[1:], fits[1:], strict=True)
        ]
        if any(len(family) > 1 for family in families[1:]):
            viewed = {
                name: (fitted, [view.on(common) for view in family])
                for name, fitted, family in zip(names, fits, families, strict=True)
                if len(family) > 1
            }
    if viewed:
        sections += view_sections(viewed)
    if pairings := [*backbones, *revisions]:
        sections.append(answers_section(files[0], pairings))
    if revisions:
        verdicts.append(revisions_section(files[0], revisions))
    if changes := data_section(first.cache, files[0], bases[1:], revisions):
        sections.insert(0, changes)
    comparison = Comparison(
        title=f"Comparing {joined(files)}",
        credit=first.settings.credit,
        sections=[replace(section, leading=True) for section in sections + verdicts],
        question="Which should I use?" if verdicts else "Does it stand altered photos?",
        answers=[section.sentence for section in verdicts or sections[-1:]],
        roles=roles_in_words(reference),
        caches=files,
    )
    return comparison, [*(one.other.study for one in pairings), *studies.values()]


def _told_apart(names: Sequence[str]) -> list[str]:
    return [name if names.count(name) == 1 else f"{name} {n}" for n, name in enumerate(names, 1)]


def _backbone_names(bases: list[Joined]) -> list[str]:
    """Each model's name, with whatever it takes to tell it from the others."""
    recipes = [public_recipe(one.recipe) for one in bases]
    views_differ = any(recipe.view != recipes[0].view for recipe in recipes)
    models = [
        f"{one.model} ({view_name(one.view)})" if views_differ and one.view else one.model
        for one in recipes
    ]
    return [
        model if models.count(model) == 1 else f"{model} ({base.name})"
        for model, base in zip(models, bases, strict=True)
    ]


def _revision(first: Study, other: Cache | Study, file: str) -> Pairing:
    """The first cache's backbone on other photos, labels or settings, fitted by itself."""
    if isinstance(other, Cache):
        # Corrections and views are of the first cache's photos.
        settings = replace(first.settings, corrections=None, labels=None, augment=())
        try:
            other = open_study(other, settings, first.memo)
        except InputError as error:
            raise InputError(
                f"{file} does not fit the first study's settings: {error}. Give it a study file"
            ) from error
    return Pairing(file, fit_study(first), fit_study(other), same_photos(first.cache, other.cache))


def _fair_to_tuned(study: Study, tuned: bool) -> Study:
    """If any model may be fine-tuned, all get splits on which that one is not flattered."""
    if study.cache.may_be_tuned or not tuned:
        return study
    split, notes = assign_roles(study.cache, study.settings, study.features, study.memo, tuned=True)
    return replace(study, split=split, notes=notes)


def _on_cache(study: Study, cache: Cache) -> Study:
    """Its labels, roles and folds, with other features of the same rows."""
    settings = replace(study.settings, augment=())
    return replace(study, cache=cache, features=load_if_small(cache.head_inputs), settings=settings)


def _refit(base: Joined, common: Ints, shared: Study) -> Fitted:
    """`base` on the `common` rows, without settings that fit only one cache."""
    split, settings = shared.split, shared.settings
    if not split.has(Role.TEST, Role.SHIFTED).any():
        raise InputError("the caches share no test photos to be compared on")
    if split.has(Role.TRAIN).any() and not split.has(Role.VALIDATION).any():
        raise InputError("the caches share training photos but no validation photos")
    gate = replace(settings.gate, method="auto", recheck={})
    shared = replace(shared, settings=replace(settings, head="auto", slices=(), gate=gate))
    study = _on_cache(shared, base.cache.select(base.places[common]))
    if study.own_outputs[1] and not study.data.train.any():
        raise InputError(
            f"{base.name} has no head of its own for these classes, and the caches share no "
            "training photos to fit a probe on"
        )
    return fit_study(study)
