"""MODEL_CARD.md: what was measured, of which model, and how the graph was verified."""

import re

from lastlayer.study.fit.fitted import Fitted
from lastlayer.study.sections import find_warnings
from lastlayer.study.sections.headline import TITLES, measure_study
from lastlayer.study.sections.privacy import public_recipe
from lastlayer.study.sections.promises import served_in_words, small_class_notes
from lastlayer.study.sections.roles import leak_notes
from lastlayer.study.sections.words import in_words

CARD_NAME = "MODEL_CARD.md"


def _as_text(sentence: str) -> str:
    """Class and source names must not become links, pictures or HTML."""
    return re.sub(r"[\\`*<\[]", r"\\\g<0>", " ".join(sentence.split()))


def model_card(fitted: Fitted, precision: str, checks: list[str]) -> str:
    study, design = fitted.study, fitted.design
    recipe, credit = public_recipe(study.cache.provenance.recipe), study.settings.credit.split()
    measured = measure_study(fitted)
    problems = find_warnings(fitted)
    rates = measured.leading
    for name, rate in measured.headline.items():
        if rate and name.endswith("_accepted"):
            rates[TITLES[name]] = rate
    notes = [*small_class_notes(fitted, len(design.classes)), *leak_notes(study)]
    notes = [note for note in notes if note not in problems]
    other_model = ""
    if recipe.from_photos and recipe.precision != precision:
        other_model = (
            f" **They are of the {recipe.precision} backbone that made the cache, not of this "
            f"{precision} graph.** The next section says how far the two agree."
        )
    lines = [
        "# Model card\n",
        f"A classifier of {len(design.classes)} classes. {served_in_words(fitted)}\n",
        _as_text(" ".join(measured.sentences)) + "\n",
        *(["## What is wrong\n"] if problems else []),
        *(f"Warning: {_as_text(problem)}\n" for problem in problems),
        "```sh\npip install -r requirements.txt\npython -m serve_min serve .\n```\n",
        "One requirement, pillow-heif, bundles GPL code: see NOTICE.txt.\n",
        "## Measured\n",
        "On photos that fitted nothing they measure, with 95% intervals. These figures describe "
        f"photos like those, and promise nothing about others.{other_model}\n",
        "| Figure | Value |\n|---|---|",
        *(f"| {title} | {in_words(rate)} |" for title, rate in rates.items()),
        *(f"\n{_as_text(note)}" for note in notes),
        "\n## Verified\n",
        *(f"{check}\n" for check in checks),
        "## Made from\n",
        f"    backbone        {recipe.model}",
        f"    weights digest  {recipe.weights_digest or 'unknown'}",
        f"    cached in       {recipe.precision}",
        f"    classes from    {study.decisions.home}",
        f"    credit          {' '.join(credit)}\n" if credit else "",
        "## Classes\n",
        *(f"    {' '.join(name.split())}" for name in design.classes),  # indented, to stay text
    ]
    return "\n".join(lines) + "\n"
