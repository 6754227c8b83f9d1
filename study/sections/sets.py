"""The served prediction sets beside randomised APS, from each role that can set them."""

from functools import partial

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask, each_block
from lastlayer.analysis.conformal import aps_scores, aps_sizes
from lastlayer.analysis.cross_fitting import CrossFit, cross_fit, jointly
from lastlayer.analysis.last_layer import Policy

from ..fit.confidence import CALIBRATION_ROWS, calibration_roles
from ..fit.fitted import Calibrated, Fitted, calibrate_on
from ..fit.heads import Head
from ..fit.policies import set_threshold
from ..fit.thresholds import by_source, served_threshold
from ..rows.design import Design, Role
from .document import Row, Section, Table, Term
from .subsets import labelled_subsets, main_subset
from .words import asked_percent, in_words, marked, term

_ABOUT = (
    "The shortest lists (LAC) take every class above one probability. Adaptive ones (APS) add "
    "classes until their probabilities sum to enough. A refused photo gets no list."
)
_HEADINGS = {"coverage": "Holds the right class", "mean_size": "Mean length"}


def section(fitted: Fitted) -> Section | None:
    """On a bounded sample: a set's size takes all of a row's logits, whenever a threshold moves."""
    study, design, asked = fitted.study, fitted.design, fitted.study.settings.confidence.coverage
    sample = design.sample_of_each((Role.TEST, Role.SHIFTED), CALIBRATION_ROWS)
    if fitted.calibrated is None or not sample.any():
        return None
    sentence = (
        "Each answer comes with a shortlist of classes (a prediction set), meant to hold the "
        f"right one {asked_percent(asked)} of the time."
    )
    rows: list[Row] = []
    for role in calibration_roles(design):
        fit, is_served = _calibrated_on(fitted, role), role == fitted.calibrated.role
        both = study.memo(_sets, fitted.head, role, fit, asked, np.flatnonzero(sample))
        lac, aps = marked("LAC", "shortest", is_served), Term("APS", "adaptive")
        for method, covered, sizes in zip((lac, aps), *both, strict=True):
            for subset, mask in labelled_subsets(study).items():
                coverage = design.rate(covered, mask & sample)
                size = design.mean(1.0 * sizes, mask & sample)
                rows.append(
                    {
                        "method": method,
                        "fitted_on": term(role),
                        "rows": term(subset),
                        "coverage": coverage,
                        "mean_size": size,
                        "single_class": design.rate(sizes == 1, mask & sample),
                    }
                )
                if is_served and method == lac and subset == main_subset(design):
                    length = f", with {size.value:.2f} classes on average" if size else ""
                    sentence += f" It does for {in_words(coverage)} of {subset.photos}{length}."
    caption = "Two ways of making shortlists"
    table = Table("sets", caption, rows, plain=("mean_size",), about=_ABOUT, headings=_HEADINGS)
    return Section("sets", "Shortlists", sentence, tables=[table])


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
