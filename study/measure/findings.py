"""The headline, and all that can make a model unfit to ship. An export measures only these."""

from dataclasses import dataclass

import numpy as np

from lastlayer.analysis.intervals import Estimate
from lastlayer.analysis.significance import ALPHA

from ..fit.fitted import Fitted
from ..rows.design import Role
from . import accuracy, audit, confidence, offsets
from .corrections import Corrected, measure_corrections
from .headline import BudgetCheck, Rates, check_budget, headline_rates
from .subsets import SHIFTED, Subset, labelled

LARGE_GAP = 0.1
_MANY_LEAKS = 0.05  # a few copies are routine; many mean that the split itself is unsound


@dataclass(frozen=True)
class Findings:
    """Unless the model clearly beats a guess, `guessing` is the commonest class's share."""

    fitted: Fitted
    headline: Rates
    budgets: list[BudgetCheck]
    corrected: Corrected | None
    guessing: float | None
    many_leaks: bool
    sources: dict[Subset, accuracy.SourceGap]
    large_gaps: list[Subset]
    selective: dict[Subset, confidence.Selective]
    wrong_orders: dict[str, audit.WrongOrder]
    axis: offsets.Axis | None
    offsets: dict[Subset, offsets.Errors]


def measure_findings(fitted: Fitted, variants: confidence.Variants | None = None) -> Findings:
    study, design = fitted.study, fitted.design
    rates = headline_rates(fitted, variants or confidence.calibration_variants(fitted))
    budgets = study.settings.budgets
    held_out = design.rows(Role.VALIDATION, Role.TEST, Role.SHIFTED, Role.LEAKED)
    sources = accuracy.by_source(fitted)
    axis = offsets.class_axis(design.classes, study.settings.scale)
    return Findings(
        fitted=fitted,
        headline=rates,
        budgets=[check_budget(name, budget, rates[name]) for name, budget in budgets.items()],
        corrected=measure_corrections(fitted),
        guessing=_unbeaten_guess(fitted, rates["balanced_accuracy"]),
        many_leaks=sum(study.decisions.leaked.values()) > _MANY_LEAKS * len(held_out),
        sources=sources,
        large_gaps=_large_gaps(sources),
        selective={
            subset: confidence.measure_selective(fitted, mask)
            for subset, mask in labelled(study).items()
        },
        wrong_orders=audit.wrong_orders(fitted),
        axis=axis,
        offsets=offsets.measure_offsets(fitted, axis) if axis else {},
    )


def _unbeaten_guess(fitted: Fitted, balanced: Estimate | None) -> float | None:
    """Any guess has a balanced accuracy of one over the classes, however rare some are."""
    counts = np.bincount(fitted.design.labels[fitted.design.has(Role.TEST)])
    if balanced is None or (classes := np.count_nonzero(counts)) < 2 or balanced.low > 1 / classes:
        return None
    return float(counts.max() / counts.sum())


def _large_gaps(sources: dict[Subset, accuracy.SourceGap]) -> list[Subset]:
    singly = [subset for subset in sources if subset != SHIFTED] or list(sources)
    return [
        subset
        for subset in singly
        if (gap := sources[subset].gap) and gap.value > LARGE_GAP
        if (p_value := sources[subset].holm_p_value) is not None and p_value < ALPHA
    ]
