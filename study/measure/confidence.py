"""Calibration, and answering selectively."""

from typing import NamedTuple

import numpy as np

from lastlayer.analysis import calibration
from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.calibration import CalibrationError
from lastlayer.analysis.cross_fitting import CrossFit
from lastlayer.analysis.intervals import Estimate, auroc, mean, rate
from lastlayer.analysis.selective import risk_coverage
from lastlayer.analysis.temperature import MIN_OF_EACH_OUTCOME, Calibration

from ..fit.confidence import calibration_roles, fit_calibrators
from ..fit.fitted import Fitted, unscaled
from ..fit.heads import Head
from ..fit.outcomes import Beliefs, believe
from ..rows.design import Role
from .subsets import Subset, labelled

POOR_RANKING = 0.65


class Variant(NamedTuple):
    """The test and shifted rows under one role's calibration."""

    temperature: float
    beliefs: Beliefs


Variants = dict[Role | None, Variant]


def calibration_variants(fitted: Fitted) -> Variants:
    """Unscaled, under None, and from each role that can calibrate."""
    memo, head, variants = fitted.study.memo, fitted.head, Variants()
    served = fitted.calibrated.role if fitted.calibrated else None
    for role in (None, *calibration_roles(fitted.design)):
        fits = unscaled(fitted.design) if role is None else memo(fit_calibrators, head, role)
        beliefs = fitted.judged if role == served else memo(_reported_beliefs, head, role, fits)
        variants[role] = Variant(fits.whole.calibrator.temperature, beliefs)
    return variants


def _reported_beliefs(head: Head, _: Role | None, fits: CrossFit[Calibration]) -> Beliefs:
    return believe(head, fits, head.examples.design.rows(Role.TEST, Role.SHIFTED))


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
    bins, units, found = fitted.study.settings.confidence.bins, fitted.design.units, []
    for subset, mask in labelled(fitted.study).items():
        for role, variant in variants.items():
            table = variant.beliefs
            given = table.confidence[mask], table.correct[mask]
            by_bin = calibration.reliability(*given, bins)
            which = calibration.bin_numbers(table.confidence, bins)
            curve = {
                float(at): fitted.design.rate(table.correct, mask & (which == number))
                for at, number, n in zip(by_bin.confidence, by_bin.bins, by_bin.counts, strict=True)
                if n >= min(10, by_bin.counts.max())  # thinner bins are only noise to the eye
            }
            ece = calibration.calibration_error(*given, bins, units[mask])
            errors = ece, calibration.debiased_calibration_error(*given), by_bin.mce
            each = -np.log(table.label_probability[mask]), table.brier[mask]
            losses = mean(each[0], units[mask]), mean(each[1], units[mask])
            found.append(CalibrationRow(subset, role, variant.temperature, *errors, *losses, curve))
    return found


class Selective(NamedTuple):
    """`surest` and `curve` give accuracy by the share answered: in percent, and as a fraction."""

    surest: dict[int, Estimate | None]
    aurc: float
    best_aurc: float
    ranking_auroc: Estimate | None
    ranks_poorly: bool
    curve: dict[float, float]


def measure_selective(fitted: Fitted, mask: Mask) -> Selective:
    confidence, correct = fitted.judged.confidence[mask], fitted.judged.correct[mask]
    units, order = fitted.design.units[mask], np.argsort(-confidence, kind="stable")
    risk, n = risk_coverage(confidence, correct), len(correct)
    ranking = auroc(confidence[~correct], confidence[correct], (units[~correct], units[correct]))
    counts = {share: max(n * share // 100, 1) for share in (50, 80, 90)}
    surest = {share: rate(correct[order[:k]], units[order[:k]]) for share, k in counts.items()}
    enough = min(correct.sum(), (~correct).sum()) >= MIN_OF_EACH_OUTCOME
    poor = bool(ranking and enough and ranking.value < POOR_RANKING)
    places = np.linspace(n // 20, n - 1, 80).astype(int).tolist()
    curve = {(place + 1) / n: float(risk.accuracy[place]) for place in places}
    return Selective(surest, risk.aurc, risk.best_aurc, ranking, poor, curve)
