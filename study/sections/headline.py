"""The figures that lead the report and the model card, and the same in sentences."""

from dataclasses import dataclass

from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.calibration import calibration_error
from lastlayer.analysis.intervals import Estimate, rate

from ..fit.fitted import Fitted
from ..fit.outcomes import Beliefs
from ..rows.design import Role
from ..settings import HEADLINE_RATES
from .calibration import calibration_variants
from .corrections import accuracy_by_original_labels
from .sources import source_gap
from .subsets import ENOUGH_PHOTOS, SHIFTED, class_weights, gate_subsets, main_subset
from .words import briefly, counted, joined, listed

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
    def leading(self) -> dict[str, Estimate]:
        """The few rates that come first, by title. None rests on a handful of extra photos."""
        names = ["test_accuracy", "balanced_accuracy", "automatic_share", "automatic_error"]
        if self._outside_accepted:
            names.append("outside_accepted")
        names += ["set_coverage", "test_ece_served"]
        if main_subset(self.fitted.design) == SHIFTED:
            names.insert(1, "shifted_accuracy")
            names[-1] = "shifted_ece"
        return {TITLES[name]: one for name in names if (one := self.headline[name])}

    @property
    def sentences(self) -> list[str]:
        sentences = [self._how_often_right()]
        if original := accuracy_by_original_labels(self.fitted):
            shares = joined([briefly(one) for one in original.values()])
            sentences.append(
                f"That is with your corrections; by the original labels it is {shares}."
            )
        sentences += self._decisions()
        if accepted := self._outside_accepted:
            sentences.append(
                f"Of {counted(accepted.n, 'outside photo')}, which show none of its classes, it "
                f"wrongly accepts {_share(accepted)}."
            )
        return sentences

    @property
    def _outside_accepted(self) -> Estimate | None:
        accepted = self.headline["outside_accepted"]
        return accepted if accepted and accepted.n >= ENOUGH_PHOTOS else None

    def _how_often_right(self) -> str:
        design, parts = self.fitted.design, []
        if test := self.headline["test_accuracy"]:
            photos = counted(test.n, "test photo")
            if Role.TEST in design.cross_validated:
                photos = f"{counted(test.n)}, each tested on a model that had not seen it"
            parts.append(f"{briefly(test)} of {photos}")
        if (shifted := self.headline["shifted_accuracy"]) and main_subset(design) == SHIFTED:
            sources = self.fitted.study.cache.rows["source"][design.has(Role.SHIFTED)].unique()
            where = listed(list(sources), 3)
            parts.append(f"{briefly(shifted)} of {counted(shifted.n)} from elsewhere ({where})")
        if not parts:
            return "There are no test photos, so how often it is right is not known."
        return f"It names the right class for {', and for '.join(parts)}."

    def _decisions(self) -> list[str]:
        design, judged = self.fitted.design, self.fitted.judged
        if self.fitted.gate is None:
            return [
                "It cannot refuse a photo: that needs validation photos and a linear last layer."
            ]
        if not (test := design.has(Role.TEST)).any():
            return []
        review = design.rate(judged.accepted & ~judged.automatic, test)
        text = (
            f"It answers {_share(self.headline['automatic_share'])} of the test photos by itself, "
            f"passes {_share(review)} to a person and refuses "
            f"{_share(design.rate(~judged.accepted, test))} as unlike any class."
        )
        if wrong := self.headline["automatic_error"]:
            text += f" Of its own answers, {_share(wrong)} are wrong."
        return [text]


def _share(one: Estimate | None) -> str:
    return briefly(one) if one and one.value else "none"


def measure_study(fitted: Fitted) -> Measured:
    """The headline's figures, with no page drawn."""
    design, judged, bins = fitted.design, fitted.judged, fitted.study.settings.confidence.bins
    test, shifted = design.has(Role.TEST), design.has(Role.SHIFTED)

    def ece(answers: Beliefs, mask: Mask) -> Estimate | None:
        confidence, correct = answers.confidence[mask], answers.correct[mask]
        return calibration_error(confidence, correct, bins, design.units[mask])

    variants, gap = calibration_variants(fitted), source_gap(fitted, shifted)
    at_home = variants.get(Role.VALIDATION)
    rates = {
        "test_accuracy": design.rate(judged.correct, test),
        "balanced_accuracy": rate(
            judged.correct[test], design.units[test], class_weights(design, test)
        ),
        "shared_accuracy": gap.at_home,
        "shifted_accuracy": gap.accuracy,
        "source_gap": gap.gap,
        "test_ece_raw": ece(variants[None].beliefs, test),
        "test_ece": ece(at_home.beliefs, test) if at_home else None,
        "test_ece_served": ece(judged, test),
        "shifted_ece": ece(judged, shifted),
    }
    if fitted.calibrated:
        rates["set_coverage"] = design.rate(judged.covered, test)
        rates["automatic_share"] = design.rate(judged.automatic, test)
        rates["automatic_error"] = design.rate(~judged.correct, test & judged.automatic)
    for subset, mask in gate_subsets(fitted.study).items() if fitted.gate else ():
        rates[f"{subset.key}_accepted"] = design.rate(judged.accepted, mask)
    return Measured(fitted, {name: rates.get(name) for name in HEADLINE_RATES})
