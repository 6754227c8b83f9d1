"""MODEL_CARD.md: what was measured, of which model, and how the graph was verified."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lastlayer.analysis.classifier import Classifier
from lastlayer.analysis.policy.risk_control import NEVER
from lastlayer.analysis.statistics.intervals import Estimate, rate
from lastlayer.study.fitted import Fitted
from lastlayer.study.sections import find_warnings
from lastlayer.study.sections.columns import TITLES
from lastlayer.study.sections.headline import measure_study
from lastlayer.study.sections.privacy import public_recipe
from lastlayer.study.sections.promises import served_in_words
from lastlayer.study.sections.roles import leak_notes
from lastlayer.study.sections.weak_classes import small_class_notes
from lastlayer.study.sections.words import in_words

CARD_NAME = "MODEL_CARD.md"


def _as_text(sentence: str) -> str:
    """Class and source names must not become links, pictures or HTML."""
    return re.sub(r"[\\`*<\[]", r"\\\g<0>", " ".join(sentence.split()))


def training_data_in_words(classifier: Classifier) -> str:
    """What of the training data an exported folder holds."""
    text = (
        "The folder holds no photo and no file name. Of the training data it holds the class "
        "names, the head's weights, any class means and covariance of the gate, and the scores of "
        "a sample of photos, for `drift`. The mean of a class with very few photos is close to "
        "those photos' own features."
    )
    if stored := classifier.layer_.gate.stored_rows:
        text += (
            f" Its gate also holds the features of {stored:,} training photos, one by one. Anyone "
            "with the model can test whether a photo is among them, and may roughly rebuild them."
        )
    return text


def study_card(fitted: Fitted, metadata: dict[str, Any], checks: list[str]) -> str:
    study, measured = fitted.study, measure_study(fitted)
    recipe = public_recipe(study.cache.provenance.recipe)
    problems = find_warnings(fitted)
    rates = measured.leading
    for name, one in measured.headline.items():
        if one and name.endswith("_accepted"):
            rates[TITLES[name]] = one
    notes = [*small_class_notes(fitted, len(study.split.classes)), *leak_notes(study)]
    if recipe.from_photos and recipe.precision != metadata["precision"]:
        notes.append(
            f"They are of the {recipe.precision} backbone that made the cache, not of this "
            f"{metadata['precision']} graph. The next section says how far the two agree."
        )
    origin = {
        "backbone": recipe.model,
        "revision": recipe.revision,
        "weights digest": recipe.weights_digest or "unknown",
        "licence": metadata.get("licence", ""),
        "cached in": recipe.precision,
        "classes from": study.notes.home,
        "credit": study.settings.credit,
    }
    summary = [served_in_words(fitted)]
    notes = [note for note in notes if note not in problems]
    return _card(fitted.classifier, problems, summary, rates, notes, checks, origin)


def classifier_card(classifier: Classifier, checks: list[str]) -> str:
    answers, thresholds = classifier.held_out_, classifier.layer_.policy
    scored, automatic = ~np.isnan(answers.gate_score), answers.automatic
    rates = {
        TITLES["test_accuracy"]: rate(answers.correct[scored], answers.groups[scored]),
        TITLES["automatic_share"]: rate(automatic[scored], answers.groups[scored]),
        TITLES["automatic_error"]: rate(~answers.correct[automatic], answers.groups[automatic]),
        TITLES["test_accepted"]: rate(answers.accepted[scored], answers.groups[scored]),
    }
    problems = []
    if thresholds.min_confidence == NEVER:
        problems.append("The rows were too few or too hard for a promise: every answer is review.")
    summary = [f"It takes rows of {classifier.n_features_in_} features."]
    measured = {title: one for title, one in rates.items() if one}
    return _card(classifier, problems, summary, measured, [], checks, {"fit": repr(classifier)})


def _card(
    classifier: Classifier,
    problems: Sequence[str],
    summary: Sequence[str],
    rates: Mapping[str, Estimate],
    notes: Sequence[str],
    checks: Sequence[str],
    origin: Mapping[str, str],
) -> str:
    """Indented lines stay text, whatever they hold."""
    count = len(classifier.classes_)
    lines = [
        "# Model card\n",
        *(f"Warning: {_as_text(problem)}\n" for problem in problems),
        f"A classifier of {count} {'class' if count == 1 else 'classes'}.",
        _as_text(" ".join(summary)) + "\n",
        "```sh\npip install -r requirements.txt\npython -m serve_min serve .\n```\n",
        "One requirement, pillow-heif, bundles GPL code: see NOTICE.txt.\n",
        "## Measured\n",
        "On photos that the fit did not see, with 95% intervals. These figures and the error "
        "target hold for photos like those, of these classes. They promise nothing about others, "
        "and every photo of another class that the gate accepts gets a wrong answer.\n",
        "| Figure | Value |\n|---|---|",
        *(f"| {title} | {in_words(one)} |" for title, one in rates.items()),
        *(f"\n{_as_text(note)}" for note in notes),
        "\n## Verified\n",
        *(f"{check}\n" for check in checks),
        "## Made from\n",
        *(f"    {name:<16}{' '.join(text.split())}" for name, text in origin.items() if text),
        f"\n{training_data_in_words(classifier)}\n",
        "## Classes\n",
        *(f"    {' '.join(str(name).split())}" for name in classifier.classes_),
    ]
    return "\n".join(lines) + "\n"
