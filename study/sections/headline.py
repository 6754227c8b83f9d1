"""The figures that lead the report and the model card, and the same in sentences."""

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
from .document import NextStep, Row, Section, Table, Term
from .promises import outside_accepted
from .sources import source_gap
from .subsets import SHIFTED, class_weights, gate_subsets, main_subset
from .words import briefly, counted, listed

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
_AUDIT = NextStep(
    "Once it is in use, check some of its answers.",
    "These figures are for photos like these. The audit command says which answers to check, and "
    "whether the error target holds on the photos that it really gets.",
)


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

    def section(self) -> Section:
        rows: list[Row] = [
            {"figure": Term(name, title), "value": self.headline[name]}
            for name, title in TITLES.items()
            if self.headline[name]
        ]
        table = Table(
            "headline", "Each can be limited under [budgets] in a study file", rows, unfolded=True
        )
        return Section(
            "headline",
            "Every overall figure",
            " ".join(self.sentences),
            tables=[table],
            next_steps=[_AUDIT],
        )

    @property
    def sentences(self) -> list[str]:
        sentences = [self._how_often_right()] if len(self.fitted.split.classes) > 1 else []
        sentences += self._decisions()
        if accepted := outside_accepted(self.fitted):
            sentences.append(
                f"Of {counted(accepted.n, 'outside photo')}, which show none of its classes, it "
                f"wrongly accepts {_share(accepted)}."
            )
        return sentences

    def _how_often_right(self) -> str:
        split, parts = self.fitted.split, []
        if test := self.headline["test_accuracy"]:
            photos = counted(test.n, "test photo")
            if Role.TEST in split.cross_validated:
                photos = f"{counted(test.n)}, each tested on a model that had not seen it"
            parts.append(f"{briefly(test)} of {photos}")
        if (shifted := self.headline["shifted_accuracy"]) and main_subset(split) == SHIFTED:
            sources = self.fitted.study.cache.rows["source"][split.has(Role.SHIFTED)].unique()
            where = listed(list(sources), 3)
            parts.append(f"{briefly(shifted)} of {counted(shifted.n)} from elsewhere ({where})")
        if not parts:
            return "There are no test photos, so how often it is right is not known."
        return f"It names the right class for {', and for '.join(parts)}."

    def _decisions(self) -> list[str]:
        split, held_out = self.fitted.split, self.fitted.held_out
        if self.fitted.source is None or not (test := split.has(Role.TEST)).any():
            return []
        review = split.rate(held_out.accepted & ~held_out.automatic, test)
        text = (
            f"It answers {_share(self.headline['automatic_share'])} of the test photos by itself, "
            f"passes {_share(review)} to a person and refuses "
            f"{_share(split.rate(~held_out.accepted, test))} as unlike any class."
        )
        if wrong := self.headline["automatic_error"]:
            text += f" Of its own answers, {_share(wrong)} are wrong."
        return [text]


def _share(one: Estimate | None) -> str:
    return briefly(one) if one and one.value else "none"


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
