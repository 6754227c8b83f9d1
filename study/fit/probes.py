"""The probe, its penalty and its class mix, each chosen without the rows that judge them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints
from lastlayer.analysis.class_mix import MixFit, fit_mix
from lastlayer.analysis.cross_fitting import NO_FOLD, CrossFit, cross_fit, fixed
from lastlayer.analysis.heads import LinearHead
from lastlayer.analysis.probe import (
    ABSENT_LOGIT,
    PENALTIES,
    Probe,
    fit_probe,
    probe_path,
    shared_rotation,
)
from lastlayer.analysis.temperature import can_calibrate
from lastlayer.cache.matrices import take

from ..rows.design import Role
from ..rows.study import Examples, probe_rows

_TUNING_ROWS_TIMES_CLASSES = 1_000_000
# A weaker penalty than this over the number of rows only takes longer.
_LEAST_PENALTY_TIMES_ROWS = 0.5


@dataclass(frozen=True)
class MixedProbe(Probe):
    """`bias` holds the served class mix. `to_balanced` and `to_home` lead to the other two."""

    to_balanced: Floats
    to_home: Floats

    @property
    def balanced(self) -> LinearHead:
        return LinearHead(self.weight, self.bias + self.to_balanced)

    @property
    def at_home(self) -> LinearHead:
        return LinearHead(self.weight, self.bias + self.to_home)

    def refitted(self, balanced: Probe) -> "MixedProbe":
        return replace(self, weight=balanced.weight, bias=balanced.bias - self.to_balanced)


def training_set(examples: Examples, rows: Ints) -> tuple[Floats, Ints]:
    """The features and labels of `rows`, then of their views."""
    parts, origins = [take(examples.features, rows)], [rows]
    for view in examples.views:
        parts.append(view.features[kept := np.isin(view.rows, rows)])
        origins.append(view.rows[kept])
    return np.concatenate(parts), examples.design.labels[np.concatenate(origins)]


def tune_probe(examples: Examples) -> CrossFit[MixedProbe]:
    """Cross-fitted if the training rows stand in for validation, and otherwise one fit."""
    design, train, classes = (
        examples.design,
        probe_rows(examples.design),
        len(examples.design.classes),
    )
    most = max(_TUNING_ROWS_TIMES_CLASSES // classes, 5 * classes)
    tuning = design.sample(design.rows(Role.VALIDATION), most)
    features, labels = take(examples.features, tuning), design.labels[tuning]
    if Role.VALIDATION not in design.cross_validated:
        path = probe_path(*training_set(examples, train), classes=classes)
        probe, mix = _best(examples, ((one, one.apply(features)) for one in path), labels)
        return fixed(_mixed(examples, probe, mix), len(design.roles))
    penalties = [p for p in PENALTIES if p >= min(_LEAST_PENALTY_TIMES_ROWS / len(train), 2e-3)]

    rotation = shared_rotation(take(examples.features, train))

    def fit_path(rows: Ints, _: int) -> list[Probe]:
        return [*probe_path(*training_set(examples, rows), penalties, classes, rotation)]

    paths = cross_fit(fit_path, train, design.folds)
    logits = np.empty((len(penalties), len(tuning), classes), np.float32)
    for fitted, places in paths.judging(tuning):
        logits[:, places] = [probe.apply(features[places]) for probe in fitted]
    shipped = _best(examples, zip(paths.whole, logits, strict=True), labels)[0]
    shipped_logits = logits[penalties.index(shipped.penalty)]

    def tune(rows: Ints, fold: int) -> MixedProbe:
        kept = np.isin(tuning, rows)
        probe, mix = _best(
            examples, zip(paths.without(fold), logits[:, kept], strict=True), labels[kept]
        )
        # One calibrator follows, so a fold that prefers another penalty takes the shipped scale.
        scale = _fit_mix(examples, shipped_logits[kept], labels[kept]).scale
        return _mixed(examples, _scaled(probe, mix.scale / scale), replace(mix, scale=scale))

    return cross_fit(tune, train, design.folds)


def cross_fit_probe(examples: Examples, tuned: CrossFit[MixedProbe]) -> CrossFit[MixedProbe]:
    """The probe for each fold of the training rows, where `tune_probe` had no need of them."""
    design, used, probe = examples.design, probe_rows(examples.design), tuned.whole
    if len(tuned.fits) > 1:
        return tuned

    def fit(rows: Ints, fold: int) -> MixedProbe:
        if fold == NO_FOLD:
            return probe
        given = training_set(examples, np.intersect1d(rows, used))
        return probe.refitted(fit_probe(*given, probe.penalty, classes=len(design.classes)))

    return cross_fit(fit, design.rows(Role.TRAIN), design.folds)


def _best(
    examples: Examples, path: Iterable[tuple[Probe, Floats]], labels: Ints
) -> tuple[Probe, MixFit]:
    """The least held-out loss, once calibrated, since a temperature supplies confidence anyway.

    The loss falls and then rises as the penalty weakens, so the path is left once it rises. Where
    the answers are too good to fit a temperature on, the probe must bring its own confidence, so
    the path goes on.
    """
    fits = ((probe, _fit_mix(examples, logits, labels), logits) for probe, logits in path)
    best = next(fits)
    for one in fits:
        right = int(np.count_nonzero(best[2].argmax(axis=1) == labels))
        if one[1].loss >= best[1].loss and can_calibrate(right, len(labels) - right):
            break
        best = one
    return best[:2]


def _home_shares(examples: Examples) -> Floats:
    design = examples.design
    counts: Ints = np.bincount(design.labels[design.has(Role.TRAIN)], minlength=len(design.classes))
    return np.maximum(counts, 0.5) / int(counts.sum())


def _fit_mix(examples: Examples, logits: Floats, labels: Ints) -> MixFit:
    """On the classes that every fold knows."""
    known = logits.min(axis=0, initial=0) > ABSENT_LOGIT / 2
    if not (rows := known[labels]).any():
        return MixFit(1.0, 1.0, 0.0)
    numbers = known.cumsum()[labels[rows]] - 1
    return fit_mix(logits[rows][:, known], numbers, _home_shares(examples)[known])


def _scaled(probe: Probe, factor: float) -> Probe:
    bias = np.where(probe.bias > ABSENT_LOGIT / 2, factor * probe.bias, probe.bias)
    return Probe(factor * probe.weight, bias, probe.penalty)


def _mixed(examples: Examples, probe: Probe, fit: MixFit) -> MixedProbe:
    home = np.log(_home_shares(examples))
    to_served = 0 * home if examples.class_mix is None else np.log(examples.class_mix) - home
    shifts = np.stack([fit.power * home + to_served, to_served]) / fit.scale
    shift, away = (shifts - shifts.max(axis=1, keepdims=True)).astype(np.float32)
    return MixedProbe(probe.weight, probe.bias + shift, probe.penalty, -shift, -away)
