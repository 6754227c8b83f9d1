"""One linear head from the backbone's own and the probe: a weighted sum of their logits.

The own head is a prior that the photos correct, as in CLAP (Silva-Rodríguez et al., 2024). Its
share is the most probable one, given the held-out loss and a weak prior for when photos are few.
"""

from dataclasses import dataclass, replace

import numpy as np

from .arrays import Floats, Ints, logsumexp, take
from .class_mix import MixFit
from .cross_fitting import CrossFit, cross_fit
from .data import Data, OwnHead
from .heads import ABSENT_LOGIT, LinearHead, skill
from .probe import Probe, balanced_weights
from .probe_tuning import TunedProbe, fit_class_mix, tuning_rows, with_class_mix

_SHARES = np.linspace(0, 1, 11)
# The prior's mean for an own head that is always right, and its deviation.
_PRIOR_SHARE, _PRIOR_DEVIATION = 0.5, 0.15
# From this share on, the own head is served unchanged unless the sum is clearly better.
_NEARLY_OWN, _STANDARD_ERRORS = 0.6, 2.0
_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class CombinedHead(TunedProbe):
    """own_share: from 0, the probe, to 1. is_own: the backbone's own head, with no bias moved."""

    own_share: float
    is_own: bool = False


@dataclass(frozen=True)
class _Parts:
    """One fold's two heads, with logits of the same spread. `skill` is the own head's."""

    probe: Probe
    own: LinearHead
    skill: float

    def summed(self, share: float) -> Probe:
        weight = (1 - share) * self.probe.weight + share * self.own.weight
        bias = (1 - share) * self.probe.bias + share * self.own.bias
        return Probe(weight, bias, self.probe.penalty)


def _parts(data: Data, own_head: OwnHead, probe: TunedProbe, rows: Ints) -> _Parts:
    rows = data.sample(rows[data.train[rows]], max(_SAMPLE_ROWS, 4 * data.n_classes))
    features, labels = take(data.features, rows), data.train_labels[rows]
    own, balanced = own_head.used, probe.balanced
    logits, learnt = own.apply(features), balanced.bias > ABSENT_LOGIT / 2
    # Some outputs are high for every photo of a kind. That shows only if all classes have photos.
    offsets = (balanced_weights(labels) @ logits).astype(np.float32)
    if not learnt.all():
        offsets = offsets[own_head.known].mean() * own_head.known
    logits -= offsets
    probe_spread = float(balanced.apply(features)[:, learnt].std(axis=1).mean())
    factor = float(logits.std(axis=1).mean()) / (probe_spread or np.inf)
    # A class without photos gets no say from the probe, and is left to the own head.
    bias = np.where(learnt, factor * balanced.bias, np.where(own_head.known, 0, ABSENT_LOGIT))
    return _Parts(
        Probe(factor * balanced.weight, bias.astype(np.float32), probe.penalty),
        LinearHead(own.weight, np.where(learnt | own_head.known, own.bias - offsets, ABSENT_LOGIT)),
        skill(logits.argmax(axis=1), labels, data.n_classes),
    )


def fit_combined_head(
    data: Data, own_head: OwnHead, probes: CrossFit[TunedProbe]
) -> CrossFit[CombinedHead]:
    """One for each of `probes`, with the share that the other folds choose."""
    rows, tuning = np.flatnonzero(data.in_folds), tuning_rows(data)
    folds = probes.fold_of
    parts = cross_fit(lambda kept, k: _parts(data, own_head, probes.without(k), kept), rows, folds)
    features, labels = take(data.features, tuning), data.labels[tuning]
    probe_logits, own_logits = np.empty((2, len(tuning), data.n_classes), np.float32)
    for one, places in parts.by_fold(tuning):
        probe_logits[places] = one.probe.apply(features[places])
        own_logits[places] = one.own.apply(features[places])

    def logits_at(share: float | None, kept: Ints) -> Floats:
        if share is None:
            return own_head.used.apply(features[kept])
        return (1 - share) * probe_logits[kept] + share * own_logits[kept]

    def choose(fold: int, kept: Ints) -> tuple[float | None, MixFit]:
        """The own head's share, or None for that head unchanged."""
        prior, evidence = _PRIOR_SHARE * parts.without(fold).skill, data.independent(tuning[kept])
        if not len(kept):
            return prior, MixFit(1.0, 1.0, 0.0)
        best, least, mix = 0.0, np.inf, None
        for share in _SHARES.tolist():
            mix = fit_class_mix(data, logits_at(share, kept), labels[kept], mix)
            loss = evidence * mix.loss + ((share - prior) / _PRIOR_DEVIATION) ** 2 / 2
            if loss < least:
                best, least, best_mix = share, loss, mix
        if best < _NEARLY_OWN - 1e-9 or not own_head.known.all():
            return best, best_mix
        own_mix = fit_class_mix(data, logits_at(None, kept), labels[kept])
        gain = _losses(logits_at(None, kept), labels[kept], own_mix.scale, 0.0)
        shift = best_mix.power * np.log(data.training_shares)
        gain -= _losses(logits_at(best, kept), labels[kept], best_mix.scale, shift)
        clear = gain.mean() > _STANDARD_ERRORS * gain.std() / np.sqrt(evidence)
        return (best, best_mix) if clear else (None, own_mix)

    everything = np.arange(len(tuning))
    final_share, final_mix = choose(-1, everything)

    def fit(fold: int) -> CombinedHead:
        kept = everything if fold < 0 else np.flatnonzero(folds[tuning] != fold)
        share, mix = (final_share, final_mix) if fold < 0 else choose(fold, kept)
        # All folds share one temperature, so each is brought to the scale of the final choice.
        scale = mix.scale
        if share != final_share:
            scale = fit_class_mix(data, logits_at(final_share, kept), labels[kept]).scale
        one = parts.without(fold)
        if share is None:
            own, zero = own_head.used, np.zeros(data.n_classes, np.float32)
            head = Probe(own.weight, own.bias, one.probe.penalty).times(mix.scale / scale)
            return CombinedHead(head.weight, head.bias, head.penalty, zero, zero, 1.0, is_own=True)
        head = one.summed(share).times(mix.scale / scale)
        head = with_class_mix(data, head, replace(mix, scale=scale))
        return CombinedHead(**vars(head), own_share=share)

    return cross_fit(lambda kept, fold: fit(fold), rows, folds)


def _losses(logits: Floats, labels: Ints, scale: float, shift: Floats | float) -> Floats:
    z = scale * logits + shift
    return logsumexp(z) - z[np.arange(len(z)), labels]
