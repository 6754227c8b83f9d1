"""Every figure of a study."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lastlayer.analysis.duplicates import Duplicates
from lastlayer.analysis.intervals import Estimate
from lastlayer.analysis.significance import PairedTest

from ..fit.fitted import Fitted
from ..rows.design import Role
from . import accuracy, audit, confidence, few_shot, gates, offsets, promises, sweep
from .headline import BudgetCheck, Rates, check_budget, headline_rates
from .subsets import Subset, labelled


@dataclass(frozen=True)
class Figures:
    fitted: Fitted
    headline: Rates
    validation_temperature: float | None
    budgets: list[BudgetCheck]
    heads: list[accuracy.HeadAccuracy]
    head_tests: dict[Subset, PairedTest]
    classes: list[accuracy.ClassFigures]
    sources: dict[Subset, accuracy.SourceGap]
    slices: list[accuracy.Slice]
    calibration: list[confidence.CalibrationRow]
    sets: list[confidence.SetsRow]
    selective: dict[Subset, confidence.Selective]
    error_targets: list[promises.ErrorTarget]
    withheld: promises.Withheld | None
    gates: gates.Gates | None
    sweep: sweep.Sweep | None
    learning_curve: tuple[list[few_shot.Shots], Estimate | None]
    mixing: list[few_shot.Mixed]
    near_copies: audit.NearCopies
    duplicates: Duplicates
    without_duplicates: Rates
    suspects: tuple[list[audit.Suspect], int]
    confusions: list[audit.Confusion]
    wrong_orders: dict[str, audit.WrongOrder]
    axis: offsets.Axis | None
    offsets: dict[Subset, offsets.Errors]


def measure_study(fitted: Fitted) -> Figures:
    """All that the report says, with no page drawn."""
    study, gate = fitted.study, fitted.gate
    variants = confidence.calibration_variants(fitted)
    rates, at_home = headline_rates(fitted, variants), variants.get(Role.VALIDATION)
    scores = gates.score_all(fitted, gate) if gate else {}
    pairs = fitted.study.memo(
        audit.duplicate_pairs, study.examples, pd.factorize(study.cache.rows["source"])[0]
    )
    single = ~np.isin(study.design.everything, [pairs.first, pairs.second])
    axis = offsets.class_axis(study.design.classes, study.settings.scale)
    return Figures(
        fitted,
        rates,
        at_home.temperature if at_home else None,
        [check_budget(name, one, rates[name]) for name, one in study.settings.budgets.items()],
        accuracy.by_head(fitted),
        accuracy.own_against_probe(fitted),
        accuracy.by_class(fitted),
        accuracy.by_source(fitted),
        accuracy.by_slice(fitted),
        confidence.measure_calibration(fitted, variants),
        confidence.measure_sets(fitted, variants),
        {one: confidence.measure_selective(fitted, m) for one, m in labelled(study).items()},
        promises.error_targets(fitted, fitted.calibrated) if fitted.calibrated else [],
        promises.withheld_classes(fitted),
        gates.compare_gates(fitted, gate, scores) if gate else None,
        sweep.sweep_threshold(fitted, gate, scores) if gate else None,
        few_shot.learning_curve(fitted),
        few_shot.mixing(fitted),
        audit.near_copies(study.design),
        pairs,
        headline_rates(fitted, variants, single),
        audit.suspect_labels(fitted),
        audit.commonest_confusions(fitted),
        audit.wrong_orders(fitted),
        axis,
        offsets.measure_offsets(fitted, axis) if axis else {},
    )
