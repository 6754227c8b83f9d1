"""A comparison's page."""

from collections.abc import Sequence

from ..measure.comparison import Comparison
from ..rows.joining import Joined
from .changes import answers_section, data_section, revisions_section
from .models import choice_section, model_sections
from .page import Page
from .publishing import public_recipe
from .summary import roles_in_words
from .views import rankings_section, view_name, views_section
from .words import joined


def comparison_page(compared: Comparison, files: Sequence[str]) -> Page:
    """It ends with which to use, and the lead says that too."""
    names, models, views = _backbone_names(compared.backbones), compared.models, compared.views
    data = [*compared.data, *(one.data for one in compared.revisions)]
    answers = [*compared.answers, *(one.answers for one in compared.revisions)]
    sections, endings = [], []
    if any(data):
        sections.append(data_section(compared.first.cache, files[0], data))
    lead = [section.sentence for section in sections]
    if models:
        sections += model_sections(compared, models, names)
        endings.append(choice_section(compared, models, names))
    if views:
        sections.append(views_section(views, names))
    if views and views.rankings:
        sections.append(rankings_section(views, names))
    if answers:
        sections.append(answers_section(files[0], answers))
    if compared.revisions:
        endings.append(revisions_section(files[0], compared.revisions))
    printed = [roles_in_words(compared.first)]
    for section in sections:
        printed += [section.sentence, *section.printed]
    verdicts = [section.sentence for section in endings]
    return Page(
        name="compare.html",
        title=f"Comparing {joined(list(files))}",
        lead=lead + verdicts,
        sections=sections + endings,
        printed=printed + verdicts,
    )


def _backbone_names(bases: list[Joined]) -> list[str]:
    """Each model's name, with whatever it takes to tell it from the others."""
    first, recipes = bases[0].recipe.view, [public_recipe(one.recipe) for one in bases]
    models = [r.model if r.view == first else f"{r.model} ({view_name(r.view)})" for r in recipes]
    names = [
        model if models.count(model) == 1 else f"{model} ({base.name})"
        for model, base in zip(models, bases, strict=True)
    ]
    return [name if names.count(name) == 1 else f"{name} {n}" for n, name in enumerate(names, 1)]
