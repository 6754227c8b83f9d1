"""The figures that lead the report, and the budgets that they are held to."""

from typing import NamedTuple

from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.calibration import calibration_error
from lastlayer.analysis.intervals import Estimate, difference, rate

from ..fit.fitted import Fitted
from ..fit.outcomes import Outcomes
from ..rows.design import Role
from ..settings import HEADLINE_RATES, Budget
from .confidence import Variants
from .subsets import SMALL, gated, shared_with

Rates = dict[str, Estimate | None]


def headline_rates(fitted: Fitted, variants: Variants, kept: Mask | bool = True) -> Rates:
    """The headline's rates over the rows `kept`; None where the rows are absent."""
    design, judged, bins = fitted.design, fitted.judged, fitted.study.settings.confidence.bins
    test, shifted = design.has(Role.TEST) & kept, design.has(Role.SHIFTED) & kept

    def ece(table: Outcomes, mask: Mask) -> Estimate | None:
        return calibration_error(table.confidence[mask], table.correct[mask], bins)

    shared = rate(judged.correct[shared_with(design, shifted) & kept])
    at_home = variants.get(Role.VALIDATION)
    rates = {
        "test_accuracy": rate(judged.correct[test]),
        "shared_accuracy": shared,
        "shifted_accuracy": rate(judged.correct[shifted]),
        "source_gap": difference(shared, rate(judged.correct[shifted])),
        "test_ece_raw": ece(variants[None].outcomes, test),
        "test_ece": ece(at_home.outcomes, test) if at_home else None,
        "test_ece_served": ece(judged, test),
        "shifted_ece": ece(judged, shifted),
    }
    for one, mask in gated(fitted.study).items() if fitted.gate else ():
        if one.source is None:
            name = "small" if one == SMALL else one.role.word
            rates[f"{name}_accepted"] = rate(judged.accepted[mask & kept])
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
