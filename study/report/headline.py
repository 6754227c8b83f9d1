"""How often it is right, and what it passes on and refuses."""

from lastlayer.analysis.intervals import Estimate

from ..measure.findings import Findings
from ..measure.headline import Rates
from ..measure.promises import target_stop
from ..rows.design import Role
from .words import briefly, counted, joined, listed

TITLES = {
    "test_accuracy": "Right on test photos",
    "shifted_accuracy": "Right on photos from elsewhere",
    "balanced_accuracy": "Right, averaged class by class",
    "automatic_share": "Answered automatically",
    "automatic_error": "Wrong among automatic answers",
    "outside_accepted": "Outside photos accepted",
    "set_coverage": "Shortlists that hold the right class",
    "test_ece_served": "Gap between confidence and accuracy",
    "shifted_ece": "Gap between confidence and accuracy, elsewhere",
    "test_accepted": "Test photos accepted",
    "shifted_accepted": "Photos from elsewhere accepted",
    "small_accepted": "Small subjects accepted",
    "unseen_accepted": "Photos of unseen classes accepted",
    "unlabelled_accepted": "Unlabelled photos accepted",
    "shared_accuracy": "Right on test photos, in the class mix from elsewhere",
    "source_gap": "Drop in accuracy on photos from elsewhere",
    "test_ece": "Confidence gap if corrected on validation photos",
    "test_ece_raw": "Confidence gap if not corrected",
}
_LEADING = (
    *("test_accuracy", "shifted_accuracy", "balanced_accuracy", "automatic_share"),
    *("automatic_error", "outside_accepted", "set_coverage"),
)


def leading_rates(rates: Rates) -> dict[str, Estimate]:
    """By title, with one figure for calibration."""
    calibration = "shifted_ece" if rates["shifted_ece"] else "test_ece_served"
    return {TITLES[name]: rate for name in (*_LEADING, calibration) if (rate := rates[name])}


def in_plain_words(findings: Findings) -> list[str]:
    sentences = _how_often_right(findings), _before_corrections(findings), _decisions(findings)
    return [text for text in (*sentences, _outside(findings)) if text]


def _how_often_right(findings: Findings) -> str:
    parts, fitted = [], findings.fitted
    if test := findings.headline["test_accuracy"]:
        crossed = Role.TEST in fitted.design.cross_validated
        which = ", each tested on a model that had not seen it" if crossed else ""
        parts.append(
            f"{briefly(test)} of {counted(test.n, 'photo' if crossed else 'test photo')}{which}"
        )
    if shifted := findings.headline["shifted_accuracy"]:
        sources = fitted.study.cache.rows["source"][fitted.design.has(Role.SHIFTED)].unique()
        where = listed(list(sources), 3)
        parts.append(f"{briefly(shifted)} of {counted(shifted.n)} from elsewhere ({where})")
    if not parts:
        return "There are no test photos, so how often it is right is not known."
    return f"It names the right class for {', and for '.join(parts)}."


def _before_corrections(findings: Findings) -> str:
    if findings.corrected is None or not findings.corrected.accuracy:
        return ""
    original = [briefly(row.original_labels) for row in findings.corrected.accuracy]
    return f"That is with your corrections; by the original labels it is {joined(original)}."


def _decisions(findings: Findings) -> str:
    fitted = findings.fitted
    if fitted.gate is None:
        return "It cannot refuse a photo: that needs validation photos and a linear last layer."
    if findings.headline["test_accuracy"] is None:
        return ""
    stop = target_stop(fitted, fitted.gate.calibrated, fitted.study.settings.confidence.max_error)
    text = (
        f"It answers {_share(stop.automatic)} of the test photos by itself, passes "
        f"{_share(stop.review)} to a person and refuses {_share(stop.refused)} as unlike any class."
    )
    if stop.automatic_error is None:
        return text
    return f"{text} Of its own answers, {_share(stop.automatic_error)} are wrong."


def _share(rate: Estimate | None) -> str:
    return "none" if rate is None or not rate.value else briefly(rate)


def _outside(findings: Findings) -> str:
    if (accepted := findings.headline["outside_accepted"]) is None:
        return ""
    return (
        f"Of {counted(accepted.n, 'outside photo')}, which show none of its classes, it wrongly "
        f"accepts {_share(accepted)}."
    )
