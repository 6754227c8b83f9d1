"""The served prediction sets beside randomised APS, from each role that can set them."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.calibration.fitting import MAX_CALIBRATION_ROWS, Source, possible_sources
from lastlayer.analysis.calibration.temperature import Calibration
from lastlayer.analysis.core.arrays import Floats, Ints, Mask, each_block
from lastlayer.analysis.core.cross_fitting import CrossFit, combine, cross_fit
from lastlayer.analysis.core.data import Data
from lastlayer.analysis.heads.fitting import Head
from lastlayer.analysis.policy.conformal import aps_scores, aps_sizes, lac_sets
from lastlayer.analysis.policy.thresholds import ClassThresholds, set_threshold

from ..fitted import Fitted, fit_study
from ..results.document import Section, Term
from ..results.words import asked_percent, in_words, marked
from ..rows.split import Role
from .subsets import Subsets, photos_of, sample_of_each

_ABOUT = (
    "The shortest lists (LAC) take every class above one probability. Adaptive ones (APS) add "
    "classes until their probabilities sum to enough. A refused photo gets no list."
)


class _Rules(NamedTuple):
    """What makes both kinds of set from a row's logits."""

    calibration: Calibration
    lac: ClassThresholds
    aps: float


def section(fitted: Fitted) -> Section | None:
    """On a bounded sample: a set's size takes all of a row's logits, whenever a threshold moves."""
    study, sets, asked = fitted.study, Subsets(fitted.study), fitted.classifier.coverage
    if not fitted.calibrated or not sets.labelled:
        return None
    sample = sample_of_each(study, [Role.TEST, Role.SHIFTED], MAX_CALIBRATION_ROWS)
    out = Section("sets", "Shortlists")
    out.say(
        "Each answer comes with a shortlist of classes (a prediction set), meant to hold the "
        f"right one {asked_percent(asked)} of the time."
    )
    table = out.add_table("sets", "Two ways of making shortlists", about=_ABOUT)
    fits = {source: _served_from(fitted, source) for source in possible_sources(fitted.head)}
    rules = [_rules(fit) for fit in fits.values()]
    found = study.memo(_sets, fitted.head, rules, np.flatnonzero(sample))
    for (source, fit), *both in zip(fits.items(), *found, strict=True):
        lac, aps = marked("LAC", "shortest", fit is fitted), Term("APS", "adaptive")
        for method, covered, sizes in zip((lac, aps), *both, strict=True):
            covered, sizes = (
                covered & fit.held_out.accepted,
                np.where(fit.held_out.accepted, sizes, 0),
            )
            for subset in (one.where(sample) for one in sets.labelled):
                coverage, size = subset.rate(covered), subset.mean(sizes.astype(float))
                table.add(
                    method=method,
                    fitted_on=photos_of(source),
                    rows=subset,
                    coverage=coverage,
                    mean_size=size,
                    single_class=subset.rate(sizes == 1),
                )
                if fit is fitted and method == lac and subset == sets.main:
                    length = f", with {size.value:.2f} classes on average" if size else ""
                    out.say(f"It does for {in_words(coverage)} of {subset}{length}.")
    return out


def _served_from(fitted: Fitted, source: Source) -> Fitted:
    study, settings = fitted.study, replace(fitted.study.settings, serve_from=source.value)
    return fitted if source == fitted.source else fit_study(replace(study, settings=settings))


def _rules(fitted: Fitted) -> CrossFit[_Rules]:
    rows, data = fitted.policy.calibration_rows.row_sets[-1], fitted.data
    scores = fitted.study.memo(_aps_scores, fitted.head, fitted.calibrations, rows)

    def aps_threshold(kept: Ints, fold: int) -> float:
        accepted, coverage = fitted.held_out.accepted[kept], fitted.classifier.coverage
        return set_threshold(scores.without(fold), accepted, coverage, data.group_size(kept)).value

    aps = cross_fit(aps_threshold, rows, data.folds)
    return combine(_Rules, fitted.calibrations, fitted.policy.set_thresholds, aps)


def _uniform(data: Data, rows: Ints) -> Floats:
    return (data.keys[rows] / 2.0**64).astype(np.float32)


def _aps_scores(head: Head, calibrations: CrossFit[Calibration], rows: Ints) -> CrossFit[Floats]:
    """A step of its own, since it stays the same when the gate's threshold moves."""
    data, logits = head.data, head.logits(rows)[:]

    def scores(kept: Ints, fold: int) -> Floats:
        p = calibrations.without(fold).calibrator.probabilities(logits[np.isin(rows, kept)])
        return aps_scores(p, data.labels[kept], _uniform(data, kept))

    return cross_fit(scores, rows, data.folds)


def _sets(head: Head, rules: list[CrossFit[_Rules]], rows: Ints) -> tuple[Mask, Ints]:
    """Whether each set holds its label, and its size: (rules, LAC and APS, every row)."""
    shape = len(rules), 2, len(head.data)
    covered, sizes = np.zeros(shape, bool), np.zeros(shape, np.int32)

    def fill(of_fold: tuple[_Rules, ...], fold_rows: Ints, block: slice, logits: Floats) -> None:
        part = fold_rows[block]
        labels, uniform = head.data.labels[part], _uniform(head.data, part)
        for number, (calibration, lac, aps) in enumerate(of_fold):
            p = calibration.calibrator.probabilities(logits)
            in_set = lac_sets(p, lac.by_class)
            covered[number, 0, part] = in_set[np.arange(len(part)), labels]
            sizes[number, 0, part] = np.count_nonzero(in_set, axis=1)
            covered[number, 1, part] = aps_scores(p, labels, uniform) <= aps
            sizes[number, 1, part] = aps_sizes(p, uniform, aps)

    for of_fold, places in combine(lambda *each: each, *rules).by_fold(rows):
        each_block(partial(fill, of_fold, rows[places]), head.logits(rows[places]), "logits")
    return covered, sizes
