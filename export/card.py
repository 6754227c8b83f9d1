"""MODEL_CARD.md: what was measured, of which model, and how the graph was verified."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lastlayer.analysis.classifier import Classifier
from lastlayer.analysis.core.arrays import Mask
from lastlayer.analysis.statistics.intervals import Estimate, rate
from lastlayer.study.results import Results
from lastlayer.study.results.columns import TITLES
from lastlayer.study.results.words import in_words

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
        "those photos' own features. For `audit`, exports/ may hold a short digest of each "
        "training photo, which tells whether a given file was among them. Serving does not need it."
    )
    if stored := classifier.layer_.gate.stored_rows:
        text += (
            f" Its gate also holds the features of {stored:,} training photos, one by one. Anyone "
            "with the model can test whether a photo is among them, and may roughly rebuild them."
        )
    return text


def results_card(
    results: Results, classifier: Classifier, metadata: Mapping[str, Any], checks: list[str]
) -> str:
    verdict, recipe = results.verdict, results.recipe
    rates = dict(results.leading)
    for name, one in results.headline.items():
        if one and name.endswith("_accepted"):
            rates[TITLES[name]] = one
    notes = list(dict.fromkeys([*(text for _, text in results.notes), *results.caveats]))
    if recipe["preprocessing"] and recipe["precision"] != metadata["precision"]:
        notes.append(
            f"The figures are of the {recipe['precision']} backbone that made the cache, not of "
            f"this {metadata['precision']} graph. The next section says how far the two agree."
        )
    origin = _backbone({**metadata, **recipe}) | {
        "cached in": recipe["precision"],
        "classes from": results.home,
        "credit": results.credit,
    }
    reasons = [f"{one.reason} {one.step}" for one in verdict.blockers] or [verdict.reason]
    opening = [f"Can I ship this? {verdict.answer} {reasons[0]}", *reasons[1:]]
    return _card(classifier, opening, results.promise, rates, notes, checks, origin)


def classifier_card(
    classifier: Classifier, checks: list[str], metadata: Mapping[str, Any] | None = None
) -> str:
    """metadata: the graph's. It names a `model` if the graph takes photos."""
    answers, metadata = classifier.held_out_, metadata or {}
    scored, automatic = ~np.isnan(answers.gate_score), answers.automatic

    def share(outcomes: Mask, rows: Mask) -> Estimate | None:
        return rate(outcomes[rows], answers.groups[rows], cross_validated=True)

    rates = {
        TITLES["test_accuracy"]: share(answers.correct, scored),
        TITLES["automatic_share"]: share(automatic, scored),
        TITLES["automatic_error"]: share(~answers.correct, automatic),
        TITLES["test_accepted"]: share(answers.accepted, scored),
    }
    problems = [f"Warning: {shortfall}" for shortfall in classifier.verdict_.shortfalls]
    takes, origin = f"rows of {classifier.n_features_in_} features", {"fit": repr(classifier)}
    if "model" in metadata:
        takes, origin = "photos", _backbone(metadata) | origin
    measured = {title: one for title, one in rates.items() if one}
    return _card(classifier, problems, f"It takes {takes}.", measured, [], checks, origin)


def _backbone(facts: Mapping[str, Any]) -> dict[str, str]:
    return {
        "backbone": facts["model"],
        "revision": facts.get("revision", ""),
        "weights digest": facts.get("weights_digest") or "unknown",
        "licence": facts.get("licence", ""),
    }


def _card(
    classifier: Classifier,
    opening: Sequence[str],
    summary: str,
    rates: Mapping[str, Estimate],
    notes: Sequence[str],
    checks: Sequence[str],
    origin: Mapping[str, str],
) -> str:
    """Indented lines stay text, whatever they hold."""
    count = len(classifier.classes_)
    lines = [
        "# Model card\n",
        *(f"{_as_text(paragraph)}\n" for paragraph in opening),
        f"A classifier of {count} {'class' if count == 1 else 'classes'}.",
        _as_text(summary) + "\n",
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
