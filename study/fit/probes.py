"""The probe, its penalty and its class mix, each chosen without the rows that judge them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints
from lastlayer.analysis.class_mix import MixFit, fit_mix
from lastlayer.analysis.cross_fitting import NO_FOLD, CrossFit, cross_fit, fixed
from lastlayer.analysis.heads import LinearHead
from lastlayer.analysis.large_probe import descend, fit_discriminant
from lastlayer.analysis.probe import (
    ABSENT_LOGIT,
    PENALTIES,
    Probe,
    ProbeProblem,
    probe_path,
)
from lastlayer.analysis.temperature import can_calibrate
from lastlayer.cache.matrices import stacked, subset, take

from ..rows.design import Design, Role
from ..rows.study import Examples, most_probe_rows

_TUNING_ROWS_TIMES_CLASSES = 1_000_000
# A weaker penalty than this over the number of rows only takes longer.
_LEAST_PENALTY_TIMES_ROWS = 0.5
# With so many rows the penalty matters little, and trying several would cost as many fits.
_LARGE_PENALTY_TIMES_ROWS = 40
_SHARES_OF_DESCENT = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0)
_ROWS_TO_VISIT, _LARGE_PASSES = 1_700_000, (2, 12)  # it is the number of steps that counts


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
    features = np.concatenate(parts) if examples.views else parts[0]
    return features, examples.design.labels[np.concatenate(origins)]


def tune_probe(examples: Examples) -> CrossFit[MixedProbe]:
    """Cross-fitted if the training rows stand in for validation, and otherwise one fit."""
    design = examples.design
    train, classes = design.rows(Role.TRAIN), len(design.classes)
    if is_large(design):
        return fixed(_large_probe(examples, train, 1), len(design.roles))
    tuning = _tuning_rows(design)
    features, labels = take(examples.features, tuning), design.labels[tuning]
    if Role.VALIDATION not in design.cross_validated:
        path = probe_path(*training_set(examples, train), PENALTIES, classes, examples.rotation)
        probe, mix = _best(examples, ((one, one.apply(features)) for one in path), labels)
        return fixed(_mixed(examples, probe, mix), len(design.roles))
    penalties = [p for p in PENALTIES if p >= min(_LEAST_PENALTY_TIMES_ROWS / len(train), 2e-3)]
    rotation = examples.rotation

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
    design, probe = examples.design, tuned.whole
    if len(tuned.fits) > 1:
        return tuned

    def fit(rows: Ints, fold: int) -> MixedProbe:
        if fold == NO_FOLD:
            return probe
        if is_large(design):  # these only audit the labels, so a quarter of the passes will do
            return _large_probe(examples, rows, 0.25)
        problem = ProbeProblem(*training_set(examples, rows), len(probe.bias), examples.rotation)
        return probe.refitted(problem.solve(probe.penalty))

    return cross_fit(fit, design.rows(Role.TRAIN), design.folds)


def is_large(design: Design) -> bool:
    """Whether the training rows are too many to be held, so that they are streamed."""
    return most_probe_rows(design) < len(design.rows(Role.TRAIN))


def _tuning_rows(design: Design) -> Ints:
    classes = len(design.classes)
    most = max(_TUNING_ROWS_TIMES_CLASSES // classes, 5 * classes)
    return design.sample(design.rows(Role.VALIDATION), most)


def _large_probe(examples: Examples, rows: Ints, effort: float) -> MixedProbe:
    """On the scale of its calibrated logits, which its folds then share."""
    design, tuning = examples.design, _tuning_rows(examples.design)
    origins = np.concatenate([design.everything, *(view.rows for view in examples.views)])
    used = np.flatnonzero(np.isin(origins, rows))
    features = subset(examples.features, rows)
    if examples.views:
        features = stacked([examples.features, *(view.features for view in examples.views)], used)
    labels, penalty = design.labels[origins[used]], _LARGE_PENALTY_TIMES_ROWS / len(rows)
    held_out = take(examples.features, tuning)

    def mix_of(probe: Probe) -> MixFit:
        return _fit_mix(examples, probe.logits(held_out), design.labels[tuning])

    start = fit_discriminant(features, labels, len(design.classes))
    start = replace(start, w=start.w * mix_of(start.probe(penalty)).scale)
    passes = np.clip(_ROWS_TO_VISIT / len(labels), *_LARGE_PASSES)
    end = descend(start, features, labels, penalty, max(round(effort * passes), 1))
    # Where the classes are nearly Gaussian the discriminant is the better, and descent overfits.
    between = [
        replace(start, w=start.w + share * (end.w - start.w)).probe(penalty)
        for share in _SHARES_OF_DESCENT
    ]
    probe, mix = min(((one, mix_of(one)) for one in between), key=lambda pair: pair[1].loss)
    return _mixed(examples, _scaled(probe, mix.scale), replace(mix, scale=1.0))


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
    at_home = served = fit.power * home
    if examples.class_mix is not None:  # a power under 1 is home's quirk, and does not carry over
        served = max(fit.power - 1, 0) * home + np.log(examples.class_mix)
    shifts = np.stack([served, served - at_home]) / fit.scale
    shift, away = (shifts - shifts.max(axis=1, keepdims=True)).astype(np.float32)
    return MixedProbe(probe.weight, probe.bias + shift, probe.penalty, -shift, -away)
