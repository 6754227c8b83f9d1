"""The figures that lead the report and the model card."""

from dataclasses import dataclass

from lastlayer.analysis.calibration.fitting import Source
from lastlayer.analysis.statistics.intervals import Estimate

from ..fitted import Fitted
from ..settings import HEADLINE_RATES
from .calibration import calibration_variants
from .columns import TITLES
from .sources import source_gap
from .subsets import ENOUGH_PHOTOS, Subsets

Rates = dict[str, Estimate | None]


@dataclass(frozen=True)
class Measured:
    """headline: every key of HEADLINE_RATES, with None where the photos are absent.

    cards: the rates of the first screen, by title. None rests on a handful of extra photos.
    leading: those, and one figure each for rare classes, prediction sets and calibration.
    """

    headline: Rates
    cards: dict[str, Estimate]
    leading: dict[str, Estimate]


def measure_study(fitted: Fitted) -> Measured:
    """The headline's figures, with no page drawn."""
    sets, held_out, variants = Subsets(fitted.study), fitted.held_out, calibration_variants(fitted)
    test, at_home = sets.test, variants.get(Source.VALIDATION)
    gap = source_gap(held_out.correct, test, sets.shifted)
    rates = {
        "test_accuracy": test.rate(held_out.correct),
        "balanced_accuracy": test.balanced_rate(held_out.correct),
        "shared_accuracy": gap.at_home,
        "shifted_accuracy": gap.accuracy,
        "source_gap": gap.gap,
        "test_ece_raw": test.calibration_error(variants[None].answers),
        "test_ece": test.calibration_error(at_home.answers) if at_home else None,
        "test_ece_served": test.calibration_error(held_out),
        "shifted_ece": sets.shifted.calibration_error(held_out),
    }
    if fitted.source:
        rates["set_coverage"] = test.rate(held_out.covered)
        rates["automatic_share"] = test.rate(held_out.automatic)
        rates["automatic_error"] = test.where(held_out.automatic).rate(~held_out.correct)
    cards, ece = ["test_accuracy", "automatic_share", "automatic_error"], "test_ece_served"
    if sets.main == sets.shifted:
        cards.insert(1, "shifted_accuracy")
        ece = "shifted_ece"
    if len(fitted.split.classes) == 1:  # its one answer is always right, which says nothing
        rates, cards = {"automatic_share": rates.get("automatic_share")}, ["test_accepted"]
    if fitted.source:
        rates |= {f"{one.key}_accepted": one.rate(held_out.accepted) for one in sets.gated}
    if len(sets.outside) >= ENOUGH_PHOTOS:
        cards.append("outside_accepted")

    def titled(*names: str) -> dict[str, Estimate]:
        return {TITLES[name]: one for name in names if (one := rates.get(name))}

    leading = titled(*cards, "balanced_accuracy", "set_coverage", ece)
    return Measured({name: rates.get(name) for name in HEADLINE_RATES}, titled(*cards), leading)
