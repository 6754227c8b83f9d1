"""Choose the probe's penalty and follow the class mix, on rows that the probe did not see."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import chain, pairwise
from typing import Self

import numpy as np

from ..core.arrays import Floats, Ints, Mask, Matrix, softmax, take
from ..core.cross_fitting import NO_FOLD, CrossFit, cross_fit, single_fit
from ..core.data import Data, without_middle
from .class_mix import MixFit, fit_mix
from .large_probe import WhitenedHead, descend, fit_discriminant
from .linear import ABSENT_LOGIT, LinearHead
from .probe import PENALTIES, Probe, ProbeProblem

_TUNING_ROWS_TIMES_CLASSES = 1_000_000  # bounds the time of each calibration
# A penalty under both of these only takes longer: by a quarter with 60 rows.
_LEAST_PENALTY, _LEAST_PENALTY_TIMES_ROWS = 2e-3, 0.5
# With so many rows the penalty matters little, and trying several would cost as many fits.
_LARGE_PENALTY_TIMES_ROWS = 40
_UNTUNED_PENALTY = 0.05  # for when no row can be held out
# From 300 rows, a probe whose loss is 0.01 higher gets under half as much weight.
_WEIGHING_RATE = 5.0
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
    """One fold's probe at one penalty, calibrated on the held-out logits of the other folds.

    evidence: how many independent rows those logits are of.
    counts: false where this fold's search had ended, and only other folds' went on.
    """

    probe: Probe
    mix: MixFit
    evidence: float
    counts: bool = True


def tune_probe(data: Data) -> CrossFit[TunedProbe]:
    """A weighted mean of the probes at several penalties, with and without the middle layers.

    One for each fold if the training rows also calibrate; otherwise only the final one.
    """
    train = np.flatnonzero(data.in_folds)
    if data.is_large:
        return single_fit(_large_probe(data, train, 1), len(data))
    if not data.calibration.any():
        problem = probe_problem(data, *data.training_set(train), middle_share=0)
        probe = with_class_mix(data, problem.solve(_UNTUNED_PENALTY), MixFit(1, 1, 0))
        return single_fit(probe, len(data))
    paths = [_search(data, train, share) for share in ([0, 1] if data.n_middle else [0])]
    by_fold = [[*chain(*of_fold)] for of_fold in zip(*(path.fits for path in paths), strict=True)]
    final_weights = _weights(by_fold[NO_FOLD])

    def fit(trials: Sequence[_Trial]) -> TunedProbe:
        probe, mix = _weighted_mean(trials)
        # All folds share one temperature, so each is brought to the scale of the final choice of
        # penalties, as its own trials show that scale. The final fit's figure would sharpen just
        # the folds that hold the mistakes, since the rows that calibrate those look cleaner.
        scale = float(final_weights @ [trial.mix.scale for trial in trials])
        return with_class_mix(data, probe.times(mix.scale / scale), replace(mix, scale=scale))

    return CrossFit([fit(trials) for trials in by_fold], paths[0].fold_of)


def probe_problem(
    data: Data, features: Matrix, labels: Ints, middle_share: float, subsets: Mask | None = None
) -> ProbeProblem:
    """For rows like those of `data`. It reads the middle layers if their share is over a half."""
    read = middle_share > 0.5
    return ProbeProblem(
        features, labels, data.n_classes, subsets, n_middle=data.n_middle, read_middle=read
    )


def _search(data: Data, train: Ints, middle_share: float) -> CrossFit[Sequence[_Trial]]:
    """Each fold's trials, at the same penalties for all."""
    steps = []
    for trials in _trials_by_penalty(data, train, middle_share):
        steps.append(trials.fits)
        paths = list(zip(*steps, strict=True))
        if all(map(_end_of_search, paths)):
            break

    def marked(path: Sequence[_Trial]) -> list[_Trial]:
        end = _end_of_search(path) or len(path)
        return [replace(trial, counts=step < end) for step, trial in enumerate(path)]

    return CrossFit([marked(path) for path in paths], trials.fold_of)


def _trials_by_penalty(data: Data, train: Ints, middle_share: float) -> Iterator[CrossFit[_Trial]]:
    """From the strongest penalty to the weakest."""
    folds = data.folds if data.cross_validated else np.full(len(data), NO_FOLD)
    kept, origins = cross_fit(lambda rows, fold: rows, train, folds), data.origins(train)
    subsets = np.array([np.isin(origins, rows) for rows in kept.fits])
    problem = probe_problem(data, *data.training_set(train), middle_share, subsets)
    tuning = tuning_rows(data)
    features, labels = take(data.features, tuning), data.labels[tuning]

    def trials(probes: CrossFit[Probe]) -> CrossFit[_Trial]:
        logits = np.empty((len(tuning), data.n_classes), np.float32)
        for probe, places in probes.by_fold(tuning):
            logits[places] = probe.apply(features[places])
        final = fit_class_mix(data, logits, labels)

        def trial(rows: Ints, fold: int) -> _Trial:
            at = (folds[tuning] != fold) | (fold == NO_FOLD)
            mix = final if at.all() else fit_class_mix(data, logits[at], labels[at], final)
            return _Trial(probes.without(fold), mix, data.independent(tuning[at]))

        return cross_fit(trial, train, folds)

    for penalty in PENALTIES:
        if penalty >= min(_LEAST_PENALTY_TIMES_ROWS / len(train), _LEAST_PENALTY):
            yield trials(CrossFit(problem.solve_subsets(penalty), kept.fold_of))


def _end_of_search(path: Sequence[_Trial]) -> int | None:
    """How many steps count: those that lower the loss, and the first that does not."""
    for steps, (stronger, weaker) in enumerate(pairwise(path), 2):
        if weaker.mix.loss >= stronger.mix.loss:
            return steps
    return None


def _weights(trials: Sequence[_Trial]) -> Floats:
    """In proportion to exp(-rate sqrt(n) loss) (Freund and Schapire, 1997).

    Taking only the best would jump between two that tie, on a change to a few labels.
    """
    rate = _WEIGHING_RATE * np.sqrt(trials[0].evidence)
    exponents = [-rate * trial.mix.loss if trial.counts else -np.inf for trial in trials]
    return np.asarray(softmax(np.array([exponents]))[0])


def _weighted_mean(trials: Sequence[_Trial]) -> tuple[Probe, MixFit]:
    """Of the calibrated logits."""
    calibrations, weights = np.array([astuple(trial.mix) for trial in trials]), _weights(trials)
    scales = calibrations[:, 0]
    mix, probes = MixFit(*(weights @ calibrations).tolist()), [trial.probe for trial in trials]
    factors = (weights * scales / mix.scale).astype(np.float32)
    mean = Probe(
        weight=np.tensordot(factors, [probe.weight for probe in probes], 1),
        bias=factors @ [probe.bias for probe in probes],
        penalty=float(np.exp(weights @ np.log([probe.penalty for probe in probes]))),
        middle_share=float(weights @ [probe.middle_share for probe in probes]),
    )
    return mean, mix


def cross_fit_probe(data: Data, tuned: CrossFit[TunedProbe]) -> CrossFit[TunedProbe]:
    """Add a probe for each fold of the training rows, where `tune_probe` gave only the final."""
    probe = tuned.final_fit

    def fit(rows: Ints, fold: int) -> TunedProbe:
        if fold == NO_FOLD:
            return probe
        if data.is_large:  # these only check the labels, so a quarter of the passes will do
            return _large_probe(data, rows, 0.25)
        problem = probe_problem(data, *data.training_set(rows), probe.middle_share)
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

    def as_probe(head: WhitenedHead) -> Probe:
        return head.probe(penalty).padded(features.shape[1])

    def mix_of(probe: Probe) -> MixFit:
        return fit_class_mix(data, probe.logits(held_out), data.labels[tuning])

    # The discriminant shows whether the middle layers help, so that only one descent is needed.
    columns, middle_share = without_middle(features, data.n_middle), 0.0
    start = fit_discriminant(columns, labels, data.n_classes)
    if data.n_middle:
        wider = fit_discriminant(features, labels, data.n_classes, data.n_middle)
        if mix_of(as_probe(wider)).loss < mix_of(as_probe(start)).loss:
            start, columns, middle_share = wider, features, 1.0
    start = replace(start, w=start.w * mix_of(as_probe(start)).scale)
    passes = np.clip(_ROWS_TO_VISIT / len(labels), *_LARGE_PASSES)
    end = descend(start, columns, labels, penalty, max(round(effort * passes), 1))
    # Where the classes are nearly Gaussian the discriminant is the better, and descent overfits.
    between = [
        as_probe(replace(start, w=start.w + share * (end.w - start.w)))
        for share in _SHARES_OF_DESCENT
    ]
    probe, mix = min(((one, mix_of(one)) for one in between), key=lambda pair: pair[1].loss)
    probe = replace(probe.times(mix.scale), middle_share=middle_share)
    return with_class_mix(data, probe, replace(mix, scale=1.0))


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
    shifted = replace(probe, bias=probe.bias + shift)
    return TunedProbe(**vars(shifted), to_balanced=-shift, to_training_mix=-away)
