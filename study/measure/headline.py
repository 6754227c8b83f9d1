"""The figures that lead the report, and the budgets that they are held to."""

from typing import NamedTuple

from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.calibration import calibration_error
from lastlayer.analysis.intervals import Estimate, rate

from ..fit.fitted import Fitted
from ..fit.outcomes import Beliefs
from ..rows.design import Role
from ..settings import HEADLINE_RATES, Budget
from .accuracy import source_gap
from .confidence import Variants
from .subsets import SMALL, balancing, gated

Rates = dict[str, Estimate | None]


def headline_rates(fitted: Fitted, variants: Variants, kept: Mask | bool = True) -> Rates:
    """The headline's rates over the rows `kept`; None where the rows are absent."""
    design, judged, bins = fitted.design, fitted.judged, fitted.study.settings.confidence.bins
    test, shifted = design.has(Role.TEST) & kept, design.has(Role.SHIFTED) & kept

    def ece(table: Beliefs, mask: Mask) -> Estimate | None:
        return calibration_error(
            table.confidence[mask], table.correct[mask], bins, design.units[mask]
        )

    gap, at_home = source_gap(fitted, shifted, kept), variants.get(Role.VALIDATION)
    rates = {
        "test_accuracy": design.rate(judged.correct, test),
        "balanced_accuracy": rate(
            judged.correct[test], design.units[test], balancing(design, test)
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
    for one, mask in gated(fitted.study).items() if fitted.gate else ():
        if one.source is None:
            name = "small" if one == SMALL else one.role.word
            rates[f"{name}_accepted"] = design.rate(judged.accepted, mask & kept)
    return {name: rates.get(name) for name in HEADLINE_RATES}


class BudgetCheck(NamedTuple):
    figure: str
    budget: Budget
    measured: Estimate | None
    passed: bool | None
    whole_interval_within: bool | None


def check_budget(figure: str, budget: Budget, one: Estimate | None) -> BudgetCheck:
    if one is None:
        return BudgetCheck(figure, budget, None, None, None)
    least, most = -1 if budget.min is None else budget.min, 1 if budget.max is None else budget.max
    within = least <= one.low and one.high <= most
    return BudgetCheck(figure, budget, one, least <= one.value <= most, within)
