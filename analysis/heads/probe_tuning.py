"""Choose the probe's penalty and follow the class mix, on rows that the probe did not see."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from ..calibration.temperature import can_calibrate
from ..core.arrays import Floats, Ints, take
from ..core.cross_fitting import NO_FOLD, CrossFit, cross_fit, single_fit
from ..core.data import Data
from .class_mix import MixFit, fit_mix
from .large_probe import descend, fit_discriminant
from .linear import ABSENT_LOGIT, LinearHead
from .probe import PENALTIES, Probe, ProbeProblem

_TUNING_ROWS_TIMES_CLASSES = 1_000_000
# A weaker penalty than this over the number of rows only takes longer.
_LEAST_PENALTY_TIMES_ROWS = 0.5
# With so many rows the penalty matters little, and trying several would cost as many fits.
_LARGE_PENALTY_TIMES_ROWS = 40
_UNTUNED_PENALTY = 0.05  # for when no row can be held out
_SHARES_OF_DESCENT = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0)
_ROWS_TO_VISIT, _LARGE_PASSES = 1_700_000, (2, 12)  # it is the number of steps that counts


@dataclass(frozen=True)
class TunedProbe(Probe):
    """`bias` suits the class mix that is expected in use.

    Adding `to_balanced` gives the bias for equal classes, and `to_training_mix` the bias for the
    shares that the classes have among the training rows.
    """

    to_balanced: Floats
    to_training_mix: Floats

    @property
    def balanced(self) -> LinearHead:
        return LinearHead(self.weight, self.bias + self.to_balanced)

    @property
    def for_training_mix(self) -> LinearHead:
        return LinearHead(self.weight, self.bias + self.to_training_mix)

    def times(self, factor: float) -> Self:
        shifts = {name: factor * getattr(self, name) for name in ("to_balanced", "to_training_mix")}
        return replace(super().times(factor), **shifts)

    def refitted(self, balanced: Probe) -> "TunedProbe":
        return replace(self, weight=balanced.weight, bias=balanced.bias - self.to_balanced)


@dataclass(frozen=True)
class _Trial:
    """One fold's probe at one penalty, calibrated on the held-out logits of the other folds."""

    probe: Probe
    mix: MixFit
    enough_mistakes: bool


def tune_probe(data: Data) -> CrossFit[TunedProbe]:
    """One probe for each fold if the training rows also calibrate; otherwise only the final one."""
    train = np.flatnonzero(data.in_folds)
    if data.is_large:
        return single_fit(_large_probe(data, train, 1), len(data))
    if not data.calibration.any():
        probe = ProbeProblem(*data.training_set(train), data.n_classes).solve(_UNTUNED_PENALTY)
        return single_fit(with_class_mix(data, probe, MixFit(1, 1, 0)), len(data))
    path = []
    for trials in _trials_by_penalty(data, train):
        path.append(trials.fits)
        best = [_best(of_fold) for of_fold in zip(*path, strict=True)]
        if max(best) < len(path) - 1:
            break

    def tuned(own: _Trial, at_final_penalty: _Trial) -> TunedProbe:
        # All folds share one temperature, so a fold that prefers another penalty is brought to the
        # scale of the final one.
        scale = at_final_penalty.mix.scale
        probe = own.probe.times(own.mix.scale / scale)
        return with_class_mix(data, probe, replace(own.mix, scale=scale))

    fits = [tuned(path[step][k], path[best[NO_FOLD]][k]) for k, step in enumerate(best)]
    return CrossFit(fits, trials.fold_of)


def _trials_by_penalty(data: Data, train: Ints) -> Iterator[CrossFit[_Trial]]:
    """From the strongest penalty to the weakest."""
    folds = data.folds if data.cross_validated else np.full(len(data), NO_FOLD)
    kept, origins = cross_fit(lambda rows, fold: rows, train, folds), data.origins(train)
    subsets = np.array([np.isin(origins, rows) for rows in kept.fits])
    problem = ProbeProblem(*data.training_set(train), data.n_classes, subsets)
    tuning = tuning_rows(data)
    features, labels = take(data.features, tuning), data.labels[tuning]

    def trials(probes: CrossFit[Probe]) -> CrossFit[_Trial]:
        logits = np.empty((len(tuning), data.n_classes), np.float32)
        for probe, places in probes.by_fold(tuning):
            logits[places] = probe.apply(features[places])
        right, final = logits.argmax(axis=1) == labels, fit_class_mix(data, logits, labels)

        def trial(rows: Ints, fold: int) -> _Trial:
            at = (folds[tuning] != fold) | (fold == NO_FOLD)
            mix = final if at.all() else fit_class_mix(data, logits[at], labels[at], final)
            enough = can_calibrate(int(right[at].sum()), int((~right[at]).sum()))
            return _Trial(probes.without(fold), mix, enough)

        return cross_fit(trial, train, folds)

    for penalty in PENALTIES:
        if penalty >= min(_LEAST_PENALTY_TIMES_ROWS / len(train), 2e-3):
            yield trials(CrossFit(problem.solve_subsets(penalty), kept.fold_of))


def _best(path: Sequence[_Trial]) -> int:
    """The step after which the loss first rises, or else the last.

    While there are too few mistakes to fit a temperature the search goes on, because only a weaker
    penalty can then make the probe confident.
    """
    for step, (this, weaker) in enumerate(pairwise(path)):
        if weaker.mix.loss >= this.mix.loss and this.enough_mistakes:
            return step
    return len(path) - 1


def cross_fit_probe(data: Data, tuned: CrossFit[TunedProbe]) -> CrossFit[TunedProbe]:
    """Add a probe for each fold of the training rows, where `tune_probe` gave only the final."""
    probe = tuned.final_fit

    def fit(rows: Ints, fold: int) -> TunedProbe:
        if fold == NO_FOLD:
            return probe
        if data.is_large:  # these only check the labels, so a quarter of the passes will do
            return _large_probe(data, rows, 0.25)
        problem = ProbeProblem(*data.training_set(rows), data.n_classes)
        return probe.refitted(problem.solve(probe.penalty))

    return cross_fit(fit, np.flatnonzero(data.in_folds), data.folds)


def tuning_rows(data: Data) -> Ints:
    most = max(_TUNING_ROWS_TIMES_CLASSES // data.n_classes, 5 * data.n_classes)
    return data.sample(np.flatnonzero(data.calibration), most)


def _large_probe(data: Data, rows: Ints, effort: float) -> TunedProbe:
    """Its logits come calibrated, so that the folds share a scale."""
    tuning = tuning_rows(data)
    if data.cross_validated:  # a few of its own rows must then be spared
        tuning = data.sample(np.intersect1d(tuning, rows), len(rows) // 20)
    rows = np.setdiff1d(rows[data.train[rows]], tuning)
    features, labels = data.training_set(rows)
    penalty = _LARGE_PENALTY_TIMES_ROWS / len(rows)
    held_out = take(data.features, tuning)

    def mix_of(probe: Probe) -> MixFit:
        return fit_class_mix(data, probe.logits(held_out), data.labels[tuning])

    start = fit_discriminant(features, labels, data.n_classes)
    start = replace(start, w=start.w * mix_of(start.probe(penalty)).scale)
    passes = np.clip(_ROWS_TO_VISIT / len(labels), *_LARGE_PASSES)
    end = descend(start, features, labels, penalty, max(round(effort * passes), 1))
    # Where the classes are nearly Gaussian the discriminant is the better, and descent overfits.
    between = [
        replace(start, w=start.w + share * (end.w - start.w)).probe(penalty)
        for share in _SHARES_OF_DESCENT
    ]
    probe, mix = min(((one, mix_of(one)) for one in between), key=lambda pair: pair[1].loss)
    return with_class_mix(data, probe.times(mix.scale), replace(mix, scale=1.0))


def fit_class_mix(data: Data, logits: Floats, labels: Ints, start: MixFit | None = None) -> MixFit:
    """On the classes that every fold has learnt."""
    known = logits.min(axis=0, initial=0) > ABSENT_LOGIT / 2
    if not (rows := known[labels]).any():
        return MixFit(1.0, 1.0, 0.0)
    numbers = known.cumsum()[labels[rows]] - 1
    return fit_mix(logits[rows][:, known], numbers, data.training_shares[known], start=start)


def with_class_mix(data: Data, probe: Probe, fit: MixFit) -> TunedProbe:
    """Move the biases of a `probe` for equal classes to the mix that is expected in use."""
    log_shares = np.log(data.training_shares)
    in_training = in_use = fit.power * log_shares
    if data.class_mix is not None:  # only a power above 1 corrects the probe, and holds for any mix
        in_use = max(fit.power - 1, 0) * log_shares + np.log(data.class_mix)
    shifts = np.stack([in_use, in_use - in_training]) / fit.scale
    shift, away = (shifts - shifts.max(axis=1, keepdims=True)).astype(np.float32)
    return TunedProbe(probe.weight, probe.bias + shift, probe.penalty, -shift, -away)
