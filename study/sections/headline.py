"""The figures that lead the report and the model card."""

from lastlayer.analysis.calibration.fitting import Source
from lastlayer.analysis.statistics.intervals import Estimate

from ..fitted import Fitted
from ..results import Rates
from ..results.columns import TITLES
from ..rows.study import Study
from ..settings import HEADLINE_RATES
from .calibration import calibration_variants
from .sources import source_gap
from .subsets import ENOUGH_PHOTOS, Subsets


def measure_headline(fitted: Fitted) -> Rates:
    """Every key of HEADLINE_RATES, with None where the photos are absent."""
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
    if fitted.calibrated:
        rates |= {
            "set_coverage": test.rate(held_out.covered),
            "automatic_share": test.rate(held_out.automatic),
            "automatic_error": test.automatic_error(held_out),
            "shifted_automatic_share": sets.shifted.rate(held_out.automatic),
            "shifted_automatic_error": sets.shifted.automatic_error(held_out),
        }
    if len(fitted.split.classes) == 1:  # its one answer is always right, which says nothing
        rates = {"automatic_share": rates.get("automatic_share")}
    if fitted.calibrated:
        rates |= {f"{one.key}_accepted": one.rate(held_out.accepted) for one in sets.gated}
    return {name: rates.get(name) for name in HEADLINE_RATES}


def card_rates(study: Study, headline: Rates) -> dict[str, Estimate]:
    """By title. None rests on a handful of extra photos."""
    sets, names = Subsets(study), ["test_accuracy", "automatic_share", "automatic_error"]
    if len(study.split.classes) == 1:
        names = ["test_accepted"]
    elif sets.main == sets.shifted:
        names += ["shifted_accuracy", "shifted_automatic_share", "shifted_automatic_error"]
    if len(sets.outside) >= ENOUGH_PHOTOS:
        names.append("outside_accepted")
    return _titled(headline, names)


def leading_rates(study: Study, headline: Rates) -> dict[str, Estimate]:
    sets = Subsets(study)
    ece = "shifted_ece" if sets.main == sets.shifted else "test_ece_served"
    more = _titled(headline, ["balanced_accuracy", "set_coverage", ece])
    return card_rates(study, headline) | more


def _titled(headline: Rates, names: list[str]) -> dict[str, Estimate]:
    return {TITLES[name]: one for name in names if (one := headline[name])}
