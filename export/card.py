"""MODEL_CARD.md: what was measured, of which model, and how the graph was verified."""

from lastlayer.study.fit.fitted import Fitted
from lastlayer.study.measure.confidence import calibration_variants
from lastlayer.study.measure.headline import headline_rates
from lastlayer.study.report.publishing import public_recipe
from lastlayer.study.report.summary import (
    TITLES,
    class_remarks,
    leak_warnings,
    served_in_words,
    served_warnings,
)
from lastlayer.study.report.words import in_words

CARD_NAME = "MODEL_CARD.md"


def model_card(fitted: Fitted, precision: str, checks: list[str]) -> str:
    study, design = fitted.study, fitted.design
    recipe, credit = public_recipe(study.cache.provenance.recipe), study.settings.credit.split()
    rates = headline_rates(fitted, calibration_variants(fitted))
    other_model = ""
    if recipe.from_photos and recipe.precision != precision:
        other_model = (
            f" **They are of the {recipe.precision} backbone that made the cache, not of this "
            f"{precision} graph.** The next section says how far the two agree."
        )
    lines = [
        "# Model card\n",
        f"A classifier of {len(design.classes)} classes that refuses what looks like none of them. "
        f"{served_in_words(fitted)}\n",
        "```sh\npip install -r requirements.txt\npython -m serve_min serve .\n```\n",
        "One requirement, pillow-heif, bundles GPL code: see NOTICE.txt.\n",
        "## Measured\n",
        "On rows that fitted nothing they measure, with 95% intervals. These figures describe "
        f"photos like those rows, and promise nothing about others.{other_model}\n",
        "| Figure | Value |\n|---|---|",
        *(f"| {TITLES[name]} | {in_words(one)} |" for name, one in rates.items() if one),
        *(f"\nWarning: {warning}" for warning in served_warnings(fitted)),
        *(f"\n{note}" for note in (*class_remarks(fitted)[0], *leak_warnings(study))),
        "\n## Verified\n",
        *(f"{check}\n" for check in checks),
        "## Made from\n",
        f"    backbone        {recipe.model}",
        f"    weights digest  {recipe.weights_digest or 'unknown'}",
        f"    cached in       {recipe.precision}",
        f"    home source     {study.decisions.home}",
        f"    credit          {' '.join(credit)}\n" if credit else "",
        "## Classes\n",
        *(f"    {' '.join(name.split())}" for name in design.classes),  # indented, to stay text
    ]
    return "\n".join(lines) + "\n"
