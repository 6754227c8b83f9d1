"""Every figure of a study."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lastlayer.analysis.duplicates import Duplicates
from lastlayer.analysis.intervals import Estimate
from lastlayer.analysis.significance import PairedTest

from ..fit.fitted import Fitted
from ..rows.design import Role
from ..threads import second_lane
from . import accuracy, audit, confidence, few_shot, gates, promises, sets, sweep
from .findings import Findings, measure_findings
from .headline import Rates, headline_rates
from .learning_curve import LearningCurve, probe_learning_curve
from .mistakes import Mistakes, find_mistakes
from .subsets import Subset
from .withholding import Withheld, withheld_classes


@dataclass(frozen=True)
class Figures(Findings):
    validation_temperature: float | None
    heads: list[accuracy.HeadAccuracy]
    head_tests: dict[Subset, PairedTest]
    classes: list[accuracy.ClassFigures]
    slices: list[accuracy.Slice]
    mistakes: Mistakes
    calibration: list[confidence.CalibrationRow]
    sets: list[sets.SetsRow]
    error_targets: list[promises.ErrorTarget]
    target_stops: list[promises.TargetStop]
    withheld: Withheld | None
    gates: gates.Gates | None
    sweep: sweep.Sweep | None
    probe_curve: LearningCurve | None
    learning_curve: tuple[list[few_shot.Shots], Estimate | None]
    mixing: list[few_shot.Mixed]
    near_copies: audit.NearCopies
    duplicates: Duplicates
    without_duplicates: Rates
    suspects: tuple[list[audit.Suspect], int]


def measure_study(fitted: Fitted) -> Figures:
    """All that the report says, with no page drawn."""
    study, gate, calibrated = fitted.study, fitted.gate, fitted.calibrated
    variants = confidence.calibration_variants(fitted)
    findings = measure_findings(fitted, variants)
    at_home = variants.get(Role.VALIDATION)
    sources = pd.factorize(study.cache.rows["source"])[0]
    with second_lane() as lane:
        scoring = gates.start_scoring(fitted, gate, lane) if gate else {}
        pairs = study.memo(audit.duplicate_pairs, study.examples, sources)
        single = ~np.isin(study.design.everything, [pairs.first, pairs.second])
        figures = Figures(
            **vars(findings),
            validation_temperature=at_home.temperature if at_home else None,
            heads=accuracy.by_head(fitted),
            head_tests=accuracy.own_against_probe(fitted),
            classes=accuracy.by_class(fitted),
            slices=accuracy.by_slice(fitted),
            mistakes=find_mistakes(fitted),
            calibration=confidence.measure_calibration(fitted, variants),
            sets=sets.measure_sets(fitted),
            error_targets=promises.error_targets(fitted, calibrated) if calibrated else [],
            target_stops=promises.target_stops(fitted, calibrated) if calibrated else [],
            withheld=withheld_classes(fitted),
            gates=None,
            sweep=None,
            probe_curve=probe_learning_curve(fitted),
            learning_curve=few_shot.few_shot_curve(fitted),
            mixing=few_shot.mixing(fitted),
            near_copies=audit.near_copies(study.design),
            duplicates=pairs,
            without_duplicates=(
                findings.headline if single.all() else headline_rates(fitted, variants, single)
            ),
            suspects=audit.suspect_labels(fitted),
        )
        scores = {method: one.result() for method, one in scoring.items()}
    if gate is None:
        return figures
    compared = gates.compare_gates(fitted, gate, scores)
    return replace(figures, gates=compared, sweep=sweep.sweep_threshold(fitted, gate, scores))
