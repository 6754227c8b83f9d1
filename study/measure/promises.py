"""Error targets, unknown classes, and classes with too few photos for a promise of their own."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Ints, Mask
from lastlayer.analysis.conformal import rows_needed
from lastlayer.analysis.intervals import Estimate, rate
from lastlayer.analysis.risk_control import NEVER, Cutoff
from lastlayer.cache.errors import InputError
from lastlayer.cache.matrices import take

from ..fit.fitted import Calibrated, Fitted, Gated, fit_after_head
from ..fit.heads import Head, HeadKind, guess, own_head
from ..fit.probes import cross_fit_probe, tune_probe
from ..fit.thresholds import home_rows
from ..memo import Memo
from ..rows.design import Role
from ..rows.study import Examples
from ..settings import Settings
from .subsets import OUTSIDE, Subset, labelled

_WITHHOLDING_TURNS = 3
_WITHHOLDING_ROWS = 4000


class ErrorTarget(NamedTuple):
    """Without a `cutoff`, `more_photos` estimates how many would give one, if any number would."""

    max_error: float
    rows: Subset
    cutoff: float | None
    automatic_share: Estimate | None
    automatic_error: Estimate | None
    outside_automatic: Estimate | None
    more_photos: int | None


def _automatic(fitted: Fitted, calibrated: Calibrated, target: float | None) -> Mask:
    """The rows that a run with this `max_error` would answer by itself."""
    judged, limits = fitted.judged, calibrated.limits
    if target is None:
        return judged.accepted
    if limits.whole.cutoffs[target].value == NEVER:
        return np.zeros_like(judged.accepted)
    cutoffs = np.array([one.cutoffs[target].value for one in limits.fits], np.float32)
    return judged.accepted & (judged.confidence >= cutoffs[limits.judge])


def error_targets(fitted: Fitted, calibrated: Calibrated) -> list[ErrorTarget]:
    design, found = fitted.design, []
    for target, cutoff in calibrated.limits.whole.cutoffs.items():
        automatic = _automatic(fitted, calibrated, target)
        found += [
            ErrorTarget(
                max_error=target,
                rows=subset,
                cutoff=None if cutoff.value == NEVER else cutoff.value,
                automatic_share=design.rate(automatic, rows),
                automatic_error=design.rate(~fitted.judged.correct, rows & automatic),
                outside_automatic=design.rate(automatic, design.has(OUTSIDE.role)),
                more_photos=cutoff.more_rows,
            )
            for subset, rows in labelled(fitted.study).items()
        ]
    return found


class TargetStop(NamedTuple):
    """What becomes of the test rows in a run with this `max_error`, or with none."""

    max_error: float | None
    cutoff: Cutoff
    automatic: Estimate | None
    review: Estimate | None
    refused: Estimate | None
    automatic_error: Estimate | None
    outside_automatic: Estimate | None


def target_stop(fitted: Fitted, calibrated: Calibrated, target: float | None) -> TargetStop:
    design, judged, test = fitted.design, fitted.judged, fitted.design.has(Role.TEST)
    automatic = _automatic(fitted, calibrated, target)
    return TargetStop(
        max_error=target,
        cutoff=Cutoff(0.0) if target is None else calibrated.limits.whole.cutoffs[target],
        automatic=design.rate(automatic, test),
        review=design.rate(judged.accepted & ~automatic, test),
        refused=design.rate(~judged.accepted, test),
        automatic_error=design.rate(~judged.correct, test & automatic),
        outside_automatic=design.rate(automatic, design.has(Role.OUTSIDE)),
    )


def target_stops(fitted: Fitted, calibrated: Calibrated) -> list[TargetStop]:
    targets = [*calibrated.limits.whole.cutoffs, None]
    return [target_stop(fitted, calibrated, target) for target in targets]


class FewPhotos(NamedTuple):
    """Classes with fewer than `needed` independent held-out photos.

    The promises hold for them on average with the rest. Those `at_risk` stand out: they are rarer
    than other classes, or the common thresholds were seen to fail them.
    """

    needed: int
    classes: list[int]
    at_risk: list[int]


def classes_with_few_photos(fitted: Fitted, calibrated: Calibrated) -> FewPhotos:
    design, settings = fitted.design, fitted.study.settings
    level = max(settings.gate.accept, settings.confidence.coverage)
    rows, needed = home_rows(design, level), rows_needed(level)
    counts = np.bincount(design.labels[rows], minlength=len(design.classes))
    sizes = np.bincount(design.labels[rows], design.unit_sizes_in_class[rows], len(counts))
    independent = counts**2 / np.maximum(sizes, 1)
    failed = {
        *calibrated.limits.whole.classes,
        *(fitted.gate.threshold.limits.whole.classes if fitted.gate else ()),
    }
    few = np.flatnonzero(independent < needed).tolist()
    rare = independent < independent.max() / 3
    return FewPhotos(needed, few, [label for label in few if rare[label] or label in failed])


class Withheld(NamedTuple):
    """What becomes of the photos of a class that the model lacks, by the error target."""

    classes: int
    accepted: Estimate | None
    automatic: dict[float, Estimate | None]


def withheld_classes(fitted: Fitted) -> Withheld | None:
    """Only where no outside photo can show it, and two classes would be left."""
    design, study = fitted.design, fitted.study
    if fitted.gate is None or design.has(Role.OUTSIDE).any() or len(design.classes) < 3:
        return None
    rows = design.sample(design.rows(Role.TRAIN, Role.VALIDATION), _WITHHOLDING_ROWS)
    asked = Settings(
        head=fitted.head.kind.value,
        gate=replace(study.settings.gate, method=fitted.gate.method, recheck={}),
        confidence=study.settings.confidence,
    )
    return study.memo(_withhold, study.examples, asked, rows)


def _withhold(examples: Examples, settings: Settings, rows: Ints) -> Withheld | None:
    """The whole fit again without a third of the classes, each third in turn."""
    design, accepted, automatic = examples.design, np.zeros(len(rows), bool), dict[float, Mask]()
    order = np.random.default_rng(0).permutation(len(design.classes))
    for turn in range(_WITHHOLDING_TURNS):
        kept = np.setdiff1d(order, order[turn::_WITHHOLDING_TURNS])
        absent = ~np.isin(design.labels[rows], kept)
        if (gate := _refit(_without(examples, rows[~absent], kept), settings)) is None:
            return None
        answers = gate.layer.answer(take(examples.features, rows[absent]))
        accepted[absent], confidence = answers.accepted, answers.probabilities.max(axis=1)
        for target, cutoff in gate.calibrated.limits.whole.cutoffs.items():
            sure = automatic.setdefault(target, np.zeros(len(rows), bool))
            sure[absent] = answers.accepted & (confidence >= cutoff.value)
    classes = design.labels[rows]  # as the groups: the next stranger will be of another class
    rates = {target: rate(sure, classes) for target, sure in automatic.items()}
    return Withheld(len(design.classes), rate(accepted, classes), rates)


def _refit(examples: Examples, settings: Settings) -> Gated | None:
    """None if the classes that are left have too few photos."""
    if not all(examples.design.has(role).any() for role in (Role.TRAIN, Role.VALIDATION)):
        return None
    head = own_head(examples)
    try:
        if settings.head == "probe":
            head = Head(examples, HeadKind.PROBE, cross_fit_probe(examples, tune_probe(examples)))
        return fit_after_head(head, guess(head, head.kind).predicted, settings, Memo())[1]
    except InputError:
        return None


def _without(examples: Examples, rows: Ints, kept: Ints) -> Examples:
    """Only the classes `kept`. The own head forgets the others too, or it would recognise them."""
    design, layer, columns = examples.design.select(rows), examples.layer, examples.own_columns
    names = [design.classes[label] for label in kept]
    design = replace(
        design, classes=names, class_labels=names, labels=np.searchsorted(kept, design.labels)
    )
    if layer is not None and columns is not None:
        order = np.append(np.take(columns, kept), np.setdiff1d(range(len(layer.bias)), columns))
        layer, columns = layer.rows(order), list(range(len(kept)))
    else:
        layer = columns = None
    mix = None if examples.class_mix is None else examples.class_mix[kept]
    return Examples(design, take(examples.features, rows), layer, None, columns, [], mix)
