"""Calibration, prediction sets and answering selectively."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lastlayer.analysis import calibration, conformal
from lastlayer.analysis.arrays import Floats, Ints, Mask, blocks
from lastlayer.analysis.calibration import CalibrationError
from lastlayer.analysis.cross_fitting import cross_fit
from lastlayer.analysis.intervals import Estimate, auroc, mean, rate
from lastlayer.analysis.selective import risk_coverage
from lastlayer.analysis.temperature import MIN_OF_EACH_OUTCOME

from ..fit.confidence import CALIBRATION_ROWS, calibration_roles
from ..fit.fitted import Calibrated, Fitted, calibrate_on, uncalibrated
from ..fit.heads import Head
from ..fit.outcomes import Outcomes, tabulate
from ..fit.policies import set_threshold
from ..fit.thresholds import by_source, served_threshold, setting_rows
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
    study, head, gate, design = fitted.study, fitted.head, fitted.gate, fitted.design
    scores, coverage = np.zeros(len(design.roles), np.float32), study.settings.confidence.coverage
    variants: Variants = {None: study.memo(_variant, head, None, None, scores, 0.0)}
    for role in calibration_roles(design):
        threshold, predicted = None, fitted.guesses[head.kind].predicted
        if gate:
            scores = gate.scored.out_of_sample
            threshold = served_threshold(head, scores, predicted, role, study.settings.gate)
        calibrated = calibrate_on(head, role, threshold, study.settings.confidence, study.memo)
        variants[role] = study.memo(_variant, head, role, calibrated, scores, coverage)
    return variants


def _variant(
    head: Head, _: Role | None, fit: Calibrated | None, scores: Floats, coverage: float
) -> Variant:
    design = head.examples.design
    policies = fit.policies if fit else uncalibrated(design)
    rows = design.rows(Role.TEST, Role.SHIFTED)
    aps = _aps(head, fit, rows, coverage) if fit else None
    return Variant(
        policies.whole.calibrator.temperature, tabulate(head, policies, scores, rows), aps
    )


def _aps(head: Head, fit: Calibrated, rows: Ints, coverage: float) -> tuple[Mask, Ints]:
    design = head.examples.design
    labels, uniform = design.labels, (design.random_keys / 2.0**64).astype(np.float32)

    def probabilities(some: Ints, fold: int) -> Iterator[tuple[Ints, Floats]]:
        for block, logits in blocks(head.logits(some)):
            yield some[block], fit.calibrations.without(fold).calibrator.probabilities(logits)

    def threshold(kept: Ints, fold: int) -> tuple[int, float]:
        scores = [
            conformal.aps_scores(p, labels[i], uniform[i]) for i, p in probabilities(kept, fold)
        ]
        given = fit.accepted[kept], coverage, design.unit_sizes[kept]
        return fold, set_threshold(np.concatenate(scores), *given).value

    fitting = design.sample(
        by_source(design, setting_rows(head, fit.role, coverage))[-1], CALIBRATION_ROWS
    )
    covered, size = np.zeros(len(labels), bool), np.zeros(len(labels), np.int32)
    for (fold, limit), places in cross_fit(threshold, fitting, design.folds).judging(rows):
        for part, p in probabilities(rows[places], fold):
            covered[part] = conformal.aps_scores(p, labels[part], uniform[part]) <= limit
            size[part] = conformal.aps_sizes(p, uniform[part], limit)
    return covered & fit.accepted, size * fit.accepted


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
            table = variant.outcomes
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


class SetsRow(NamedTuple):
    randomised: bool
    fitted_on: Role
    rows: Subset
    coverage: Estimate | None
    mean_size: Estimate | None
    single_class: Estimate | None


def measure_sets(fitted: Fitted, variants: Variants) -> list[SetsRow]:
    design = fitted.design
    return [
        SetsRow(
            bool(aps),
            role,
            subset,
            design.rate(held, m),
            design.mean(1.0 * size, m),
            design.rate(size == 1, m),
        )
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
