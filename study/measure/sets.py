"""The served prediction sets beside randomised APS, from each role that can set them."""

from functools import partial
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask, each_block
from lastlayer.analysis.conformal import aps_scores, aps_sizes
from lastlayer.analysis.cross_fitting import CrossFit, cross_fit, jointly
from lastlayer.analysis.intervals import Estimate
from lastlayer.analysis.last_layer import Policy

from ..fit.confidence import CALIBRATION_ROWS, calibration_roles
from ..fit.fitted import Calibrated, Fitted, calibrate_on
from ..fit.heads import Head
from ..fit.policies import set_threshold
from ..fit.thresholds import by_source, served_threshold
from ..rows.design import Design, Role
from .subsets import Subset, labelled


class SetsRow(NamedTuple):
    randomised: bool
    fitted_on: Role
    rows: Subset
    coverage: Estimate | None
    mean_size: Estimate | None
    single_class: Estimate | None


def measure_sets(fitted: Fitted) -> list[SetsRow]:
    """On a bounded sample: a set's size takes all of a row's logits, whenever a threshold moves."""
    study, design, found = fitted.study, fitted.design, []
    sample = design.sample_of_each((Role.TEST, Role.SHIFTED), CALIBRATION_ROWS)
    masks = {subset: mask & sample for subset, mask in labelled(study).items()}
    for role in calibration_roles(design):
        given = _calibrated_on(fitted, role), study.settings.confidence.coverage
        covered, sizes = study.memo(_sets, fitted.head, role, *given, np.flatnonzero(sample))
        found += [
            SetsRow(
                randomised=bool(kind),
                fitted_on=role,
                rows=subset,
                coverage=design.rate(covered[kind], mask),
                mean_size=design.mean(1.0 * sizes[kind], mask),
                single_class=design.rate(sizes[kind] == 1, mask),
            )
            for kind in range(2)
            for subset, mask in masks.items()
        ]
    return found


def _calibrated_on(fitted: Fitted, role: Role) -> Calibrated:
    if fitted.calibrated and fitted.calibrated.role == role:
        return fitted.calibrated
    head, settings, threshold = fitted.head, fitted.study.settings, None
    if fitted.gate:
        scores, predicted = fitted.gate.scored.out_of_sample, fitted.guesses[head.kind].predicted
        threshold = served_threshold(head, scores, predicted, role, settings.gate)
    return calibrate_on(head, role, threshold, settings.confidence, fitted.study.memo)


def _sets(head: Head, _: Role, fit: Calibrated, coverage: float, rows: Ints) -> tuple[Mask, Ints]:
    """Whether each set holds its label, and its size: (2, every row), for LAC and then APS."""
    design = head.examples.design
    labels, uniform = design.labels, design.uniform
    covered, sizes = np.zeros((2, len(labels)), bool), np.zeros((2, len(labels)), np.int32)

    def fill(policy: Policy, aps_limit: float, judged: Ints, block: slice, logits: Floats) -> None:
        part, p = judged[block], policy.calibrator.probabilities(logits)
        in_set = policy.in_set(p)
        covered[0, part] = in_set[np.arange(len(part)), labels[part]]
        sizes[0, part] = np.count_nonzero(in_set, axis=1)
        covered[1, part] = aps_scores(p, labels[part], uniform[part]) <= aps_limit
        sizes[1, part] = aps_sizes(p, uniform[part], aps_limit)

    both = jointly(lambda *pair: pair, fit.policies, _fit_aps(design, fit, coverage))
    for (policy, aps_limit), places in both.judging(rows):
        judged = rows[places]
        each_block(partial(fill, policy, aps_limit, judged), head.logits(judged), "logits")
    return covered & fit.accepted, sizes * fit.accepted


def _fit_aps(design: Design, fit: Calibrated, coverage: float) -> CrossFit[float]:
    def threshold(kept: Ints, fold: int) -> float:
        scores = fit.setting.scores.without(fold).aps[np.searchsorted(fit.setting.rows, kept)]
        return set_threshold(scores, fit.accepted[kept], coverage, design.unit_sizes[kept]).value

    return cross_fit(threshold, by_source(design, fit.setting.rows)[-1], design.folds)
