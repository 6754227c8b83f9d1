"""The figures that lead the report and the model card."""

from collections.abc import Iterable
from dataclasses import dataclass

from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.calibration import calibration_error
from lastlayer.analysis.calibration_rows import Source
from lastlayer.analysis.held_out import Outcomes, Predictions
from lastlayer.analysis.intervals import Estimate, rate

from ..fitted import Fitted
from ..rows.split import Role
from ..settings import HEADLINE_RATES
from .calibration import calibration_variants
from .promises import outside_accepted
from .sources import source_gap
from .subsets import SHIFTED, class_weights, gate_subsets, main_subset

Rates = dict[str, Estimate | None]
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


@dataclass(frozen=True)
class Measured:
    """`headline` has every key of HEADLINE_RATES, with None where the photos are absent."""

    fitted: Fitted
    headline: Rates

    @property
    def cards(self) -> dict[str, Estimate]:
        """The rates of the first screen, by title. None rests on a handful of extra photos."""
        shifted = ["shifted_accuracy"] if main_subset(self.fitted.split) == SHIFTED else []
        outside = ["outside_accepted"] if outside_accepted(self.fitted) else []
        if len(self.fitted.split.classes) == 1:
            return self._titled(["test_accepted", *outside])
        return self._titled(
            ["test_accuracy", *shifted, "automatic_share", "automatic_error", *outside]
        )

    @property
    def leading(self) -> dict[str, Estimate]:
        """Those, and one figure each for rare classes, prediction sets and calibration."""
        ece = "shifted_ece" if main_subset(self.fitted.split) == SHIFTED else "test_ece_served"
        return self.cards | self._titled(["balanced_accuracy", "set_coverage", ece])

    def _titled(self, names: Iterable[str]) -> dict[str, Estimate]:
        return {TITLES[name]: one for name in names if (one := self.headline[name])}


def measure_study(fitted: Fitted) -> Measured:
    """The headline's figures, with no page drawn."""
    split, held_out, bins = fitted.split, fitted.held_out, fitted.study.settings.confidence.bins
    test, shifted = split.has(Role.TEST), split.has(Role.SHIFTED)

    def ece(answers: Predictions | Outcomes, mask: Mask) -> Estimate | None:
        confidence, correct = answers.confidence[mask], answers.correct[mask]
        return calibration_error(confidence, correct, bins, split.groups[mask])

    variants, gap = calibration_variants(fitted), source_gap(fitted, shifted)
    at_home = variants.get(Source.VALIDATION)
    rates = {
        "test_accuracy": split.rate(held_out.correct, test),
        "balanced_accuracy": rate(
            held_out.correct[test], split.groups[test], class_weights(split, test)
        ),
        "shared_accuracy": gap.at_home,
        "shifted_accuracy": gap.accuracy,
        "source_gap": gap.gap,
        "test_ece_raw": ece(variants[None].answers, test),
        "test_ece": ece(at_home.answers, test) if at_home else None,
        "test_ece_served": ece(held_out, test),
        "shifted_ece": ece(held_out, shifted),
    }
    if fitted.source:
        rates["set_coverage"] = split.rate(held_out.covered, test)
        rates["automatic_share"] = split.rate(held_out.automatic, test)
        rates["automatic_error"] = split.rate(~held_out.correct, test & held_out.automatic)
    if len(split.classes) == 1:  # its one answer is always right, which says nothing
        rates = {"automatic_share": rates.get("automatic_share")}
    for subset, mask in gate_subsets(fitted.study).items() if fitted.source else ():
        rates[f"{subset.key}_accepted"] = split.rate(held_out.accepted, mask)
    return Measured(fitted, {name: rates.get(name) for name in HEADLINE_RATES})
