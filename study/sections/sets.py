"""The served prediction sets beside randomised APS, from each role that can set them."""

from dataclasses import replace
from functools import partial

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask, each_block
from lastlayer.analysis.calibration_rows import MAX_CALIBRATION_ROWS, possible_sources
from lastlayer.analysis.conformal import aps_scores, aps_sizes, lac_sets
from lastlayer.analysis.cross_fitting import CrossFit, combine, cross_fit
from lastlayer.analysis.head_fitting import Head
from lastlayer.analysis.temperature import Calibration
from lastlayer.analysis.thresholds import ClassThresholds, set_threshold

from ..fitted import Fitted, fit_study
from ..rows.split import Role
from .document import Row, Section, Table, Term
from .subsets import labelled_subsets, main_subset, sample_of_each
from .words import asked_percent, in_words, marked, term

_ABOUT = (
    "The shortest lists (LAC) take every class above one probability. Adaptive ones (APS) add "
    "classes until their probabilities sum to enough. A refused photo gets no list."
)
_HEADINGS = {"coverage": "Holds the right class", "mean_size": "Mean length"}


def section(fitted: Fitted) -> Section | None:
    """On a bounded sample: a set's size takes all of a row's logits, whenever a threshold moves."""
    study, split, asked = fitted.study, fitted.split, fitted.study.settings.confidence.coverage
    sample = sample_of_each(study, (Role.TEST, Role.SHIFTED), MAX_CALIBRATION_ROWS)
    if fitted.source is None or not sample.any():
        return None
    sentence = (
        "Each answer comes with a shortlist of classes (a prediction set), meant to hold the "
        f"right one {asked_percent(asked)} of the time."
    )
    rows: list[Row] = []
    for source in possible_sources(fitted.head):
        fit, is_served = fitted, source == fitted.source
        if not is_served:
            fit = fit_study(
                replace(study, settings=replace(study.settings, serve_from=source.value))
            )
        rules = fit.calibrations, fit.set_thresholds, fit.calibration_rows.row_sets[-1], asked
        both = study.memo(_sets, fit.head, *rules, fit.held_out.accepted, np.flatnonzero(sample))
        lac, aps = marked("LAC", "shortest", is_served), Term("APS", "adaptive")
        for method, covered, sizes in zip((lac, aps), *both, strict=True):
            for subset, mask in labelled_subsets(study).items():
                coverage = split.rate(covered, mask & sample)
                size = split.mean(1.0 * sizes, mask & sample)
                rows.append(
                    {
                        "method": method,
                        "fitted_on": term(source),
                        "rows": term(subset),
                        "coverage": coverage,
                        "mean_size": size,
                        "single_class": split.rate(sizes == 1, mask & sample),
                    }
                )
                if is_served and method == lac and subset == main_subset(split):
                    length = f", with {size.value:.2f} classes on average" if size else ""
                    sentence += f" It does for {in_words(coverage)} of {subset.photos}{length}."
    caption = "Two ways of making shortlists"
    table = Table("sets", caption, rows, plain=("mean_size",), about=_ABOUT, headings=_HEADINGS)
    return Section("sets", "Shortlists", sentence, tables=[table])


def _sets(
    head: Head,
    calibrations: CrossFit[Calibration],
    lac_thresholds: CrossFit[ClassThresholds],
    calibration_rows: Ints,
    coverage: float,
    accepted: Mask,
    rows: Ints,
) -> tuple[Mask, Ints]:
    """Whether each set holds its label, and its size: (2, every row), for LAC and then APS."""
    data, given = head.data, head.logits(calibration_rows)[:]
    labels, uniform = data.labels, (data.keys / 2.0**64).astype(np.float32)
    covered, sizes = np.zeros((2, len(data)), bool), np.zeros((2, len(data)), np.int32)

    def aps_threshold(kept: Ints, fold: int) -> float:
        logits = given[np.isin(calibration_rows, kept)]
        p = calibrations.without(fold).calibrator.probabilities(logits)
        scores = aps_scores(p, labels[kept], uniform[kept])
        return set_threshold(scores, accepted[kept], coverage, data.group_size(kept)).value

    def fill(
        fit: Calibration, lac: ClassThresholds, aps: float, of: Ints, block: slice, logits: Floats
    ) -> None:
        part, p = of[block], fit.calibrator.probabilities(logits)
        in_set = lac_sets(p, lac.by_class)
        covered[0, part] = in_set[np.arange(len(part)), labels[part]]
        sizes[0, part] = np.count_nonzero(in_set, axis=1)
        covered[1, part] = aps_scores(p, labels[part], uniform[part]) <= aps
        sizes[1, part] = aps_sizes(p, uniform[part], aps)

    aps_thresholds = cross_fit(aps_threshold, calibration_rows, data.folds)
    by_fold = combine(lambda *fits: fits, calibrations, lac_thresholds, aps_thresholds)
    for (fit, lac, aps), places in by_fold.by_fold(rows):
        each_block(partial(fill, fit, lac, aps, rows[places]), head.logits(rows[places]), "logits")
    return covered & accepted, sizes * accepted
