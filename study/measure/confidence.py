"""Calibration, prediction sets and answering selectively."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lastlayer.analysis import calibration, conformal
from lastlayer.analysis.arrays import Ints, Mask
from lastlayer.analysis.calibration import CalibrationError
from lastlayer.analysis.cross_fitting import cross_fit, fixed
from lastlayer.analysis.intervals import Estimate, auroc, mean, proportion, rate
from lastlayer.analysis.selective import risk_coverage
from lastlayer.analysis.temperature import MIN_OF_EACH_OUTCOME

from ..fit.confidence import CALIBRATION_ROWS, calibration_roles, probabilities, threshold_rows
from ..fit.fitted import UNCALIBRATED, Calibrated, Fitted, calibrate_on
from ..fit.heads import Head
from ..fit.outcomes import Outcomes, tabulate
from ..rows.design import Role
from .subsets import Subset, labelled

POOR_RANKING = 0.65


@dataclass(frozen=True)
class Variant:
    """The test and shifted rows under one role's calibration, and under randomised APS."""

    temperature: float
    outcomes: Outcomes
    aps: tuple[Mask, Ints] | None


Variants = dict[Role | None, Variant]


def calibration_variants(fitted: Fitted) -> Variants:
    """Unscaled, under None, and from each role that can calibrate."""
    head, coverage = fitted.head, fitted.study.settings.confidence.coverage
    variants: Variants = {None: fitted.study.memo(_variant, head, None, None, 0.0)}
    for role in calibration_roles(fitted.design):
        calibrated = calibrate_on(head, role, coverage, fitted.study.memo)
        variants[role] = fitted.study.memo(_variant, head, role, calibrated, coverage)
    return variants


def _variant(head: Head, _: Role | None, fit: Calibrated | None, coverage: float) -> Variant:
    design = head.examples.design
    policies = fit.policies() if fit else fixed(UNCALIBRATED, len(design.roles))
    rows = design.rows(Role.TEST, Role.SHIFTED)
    table = tabulate(head, policies, np.zeros(len(design.roles)), rows)
    aps = _aps(head, fit, rows, coverage) if fit else None
    return Variant(policies.whole.calibrator.temperature, table, aps)


def _aps(head: Head, fit: Calibrated, rows: Ints, coverage: float) -> tuple[Mask, Ints]:
    design = head.examples.design
    labels, uniform = design.labels, (design.random_keys / 2.0**64).astype(np.float32)

    def threshold(kept: Ints, fold: int) -> tuple[int, float]:
        parts = probabilities(head, kept, fit.calibrations.without(fold))
        scores = [conformal.aps_scores(p, labels[part], uniform[part]) for part, p in parts]
        return fold, conformal.conformal_threshold(np.concatenate(scores), coverage).value

    fitting = design.sample(threshold_rows(design, fit.role, coverage), CALIBRATION_ROWS)
    covered, size = np.zeros(len(labels), bool), np.zeros(len(labels), np.int32)
    for (fold, limit), places in cross_fit(threshold, fitting, design.folds).judging(rows):
        for part, p in probabilities(head, rows[places], fit.calibrations.without(fold)):
            covered[part] = conformal.aps_scores(p, labels[part], uniform[part]) <= limit
            size[part] = conformal.aps_sizes(p, uniform[part], limit)
    return covered, size


class CalibrationRow(NamedTuple):
    """`curve` gives the mean confidence and the accuracy of each well-filled bin."""

    rows: Subset
    scaling: Role | None
    temperature: float
    ece: CalibrationError | None
    debiased_rms: float | None
    mce: float
    nll: Estimate | None
    brier: Estimate | None
    curve: dict[float, Estimate | None]


def measure_calibration(fitted: Fitted, variants: Variants) -> list[CalibrationRow]:
    bins, found = fitted.study.settings.confidence.bins, []
    for subset, mask in labelled(fitted.study).items():
        for role, variant in variants.items():
            table = variant.outcomes
            given = table.confidence[mask], table.correct[mask]
            by_bin = calibration.reliability(*given, bins)
            curve = {
                float(at): proportion(right, n)
                for at, right, n in zip(by_bin.confidence, by_bin.right, by_bin.counts, strict=True)
                if n >= min(10, by_bin.counts.max())  # thinner bins are only noise to the eye
            }
            ece = calibration.calibration_error(*given, bins)
            errors = ece, calibration.debiased_calibration_error(*given), by_bin.mce
            losses = mean(-np.log(table.label_probability[mask])), mean(table.brier[mask])
            found.append(CalibrationRow(subset, role, variant.temperature, *errors, *losses, curve))
    return found


class SetsRow(NamedTuple):
    randomised: bool
    fitted_on: Role
    rows: Subset
    coverage: Estimate | None
    mean_size: Estimate | None
    single_class: Estimate | None


def measure_sets(fitted: Fitted, variants: Variants) -> list[SetsRow]:
    return [
        SetsRow(bool(aps), role, subset, rate(held[m]), mean(1.0 * size[m]), rate(size[m] == 1))
        for role, one in variants.items()
        if role is not None and one.aps is not None
        for aps, (held, size) in enumerate([(one.outcomes.covered, one.outcomes.set_size), one.aps])
        for subset, m in labelled(fitted.study).items()
    ]


class Selective(NamedTuple):
    """`surest` and `curve` give accuracy by the share answered: in percent, and as a fraction."""

    surest: dict[int, Estimate | None]
    aurc: float
    best_aurc: float
    ranking_auroc: Estimate | None
    ranks_poorly: bool
    curve: dict[float, float]


def measure_selective(table: Outcomes, mask: Mask) -> Selective:
    confidence, correct = table.confidence[mask], table.correct[mask]
    risk, n = risk_coverage(confidence, correct), len(correct)
    ranking = auroc(confidence[~correct], confidence[correct])
    counts = {share: max(n * share // 100, 1) for share in (50, 80, 90)}
    surest = {share: proportion(round(risk.accuracy[k - 1] * k), k) for share, k in counts.items()}
    enough = min(correct.sum(), (~correct).sum()) >= MIN_OF_EACH_OUTCOME
    poor = bool(ranking and enough and ranking.value < POOR_RANKING)
    places = np.linspace(n // 20, n - 1, 80).astype(int).tolist()
    curve = {(place + 1) / n: float(risk.accuracy[place]) for place in places}
    return Selective(surest, risk.aurc, risk.best_aurc, ranking, poor, curve)
