"""One linear head from the backbone's own and the probe: a weighted sum of their logits.

The own head is a prior that the photos correct, as in CLAP (Silva-Rodríguez et al., 2024). Its
share is the most probable one, given the held-out loss and a weak prior for when photos are few.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Floats, Ints, Mask, logsumexp, take
from ..core.cross_fitting import NO_FOLD, CrossFit, cross_fit
from ..core.data import Data, OwnHead
from .class_mix import MixFit
from .linear import ABSENT_LOGIT, LinearHead, skill
from .probe import Probe, balanced_weights
from .probe_tuning import TunedProbe, fit_class_mix, tuning_rows, with_class_mix

_SHARES = [tenths / 10 for tenths in range(11)]
# The prior's mean for an own head that is always right, and its deviation. Without it, a few
# photos choose the share by luck: 3 points of accuracy at two photos a class.
_PRIOR_SHARE, _PRIOR_DEVIATION = 0.5, 0.15
# From this share on, the own head is served unchanged unless the sum is clearly better,
# so that a model that was trained for these classes keeps its known behaviour.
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
        return replace(self.probe, weight=weight, bias=bias)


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
        Probe(
            factor * balanced.weight,
            bias.astype(np.float32),
            probe.penalty,
            middle_share=probe.middle_share,
        ),
        LinearHead(own.weight, np.where(learnt | own_head.known, own.bias - offsets, ABSENT_LOGIT)),
        skill(logits.argmax(axis=1), labels, data.n_classes),
    )


@dataclass(frozen=True)
class _HeldOut:
    """The tuning rows' logits, each from the fold that did not see the row.

    probe, own: of the two `_Parts`. unchanged: of the backbone's own head as it is.
    """

    rows: Ints
    probe: Floats
    own: Floats
    unchanged: Floats

    def select(self, kept: Mask) -> "_HeldOut":
        return _HeldOut(*(array[kept] for array in vars(self).values()))

    def logits(self, share: float | None) -> Floats:
        return self.unchanged if share is None else (1 - share) * self.probe + share * self.own


def fit_combined_head(
    data: Data, own_head: OwnHead, probes: CrossFit[TunedProbe]
) -> CrossFit[CombinedHead]:
    """One for each of `probes`, with the share that the other folds choose."""
    rows, tuning, folds = np.flatnonzero(data.in_folds), tuning_rows(data), probes.fold_of
    parts = cross_fit(lambda kept, k: _parts(data, own_head, probes.without(k), kept), rows, folds)
    features = take(data.features, tuning)
    unchanged = own_head.used.apply(features)
    held_out = _HeldOut(tuning, np.empty_like(unchanged), np.empty_like(unchanged), unchanged)
    for one, places in parts.by_fold(tuning):
        held_out.probe[places] = one.probe.apply(features[places])
        held_out.own[places] = one.own.apply(features[places])
    final = _choose_share(data, own_head, held_out, parts.final_fit.skill)

    def fit(kept: Ints, fold: int) -> CombinedHead:
        one, others = parts.without(fold), held_out.select(folds[tuning] != fold)
        share, mix = final if fold == NO_FOLD else _choose_share(data, own_head, others, one.skill)
        # All folds share one temperature, so each is brought to the scale of the final choice.
        scale = mix.scale
        if share != final[0]:
            scale = fit_class_mix(data, others.logits(final[0]), data.labels[others.rows]).scale
        if share is None:
            own, zero = own_head.used.times(mix.scale / scale), np.zeros(data.n_classes, np.float32)
            return CombinedHead(own.weight, own.bias, one.probe.penalty, zero, zero, 1.0, True)
        summed = one.summed(share).times(mix.scale / scale)
        head = with_class_mix(data, summed, replace(mix, scale=scale))
        return CombinedHead(**vars(head), own_share=share)

    return cross_fit(fit, rows, folds)


def _choose_share(
    data: Data, own_head: OwnHead, held_out: _HeldOut, own_skill: float
) -> tuple[float | None, MixFit]:
    """The own head's share, or None for that head unchanged; and the calibration of the result."""
    prior, labels = _PRIOR_SHARE * own_skill, data.labels[held_out.rows]
    if not len(labels):
        return prior, MixFit(1.0, 1.0, 0.0)
    evidence, mixes = data.independent(held_out.rows), list[MixFit]()
    for share in _SHARES:
        start = mixes[-1] if mixes else None
        mixes.append(fit_class_mix(data, held_out.logits(share), labels, start))
    surprise = ((np.array(_SHARES) - prior) / _PRIOR_DEVIATION) ** 2 / 2
    best = int(np.argmin([evidence * mix.loss for mix in mixes] + surprise))
    share, mix = _SHARES[best], mixes[best]
    if share < _NEARLY_OWN or not own_head.known.all():
        return share, mix
    own_mix = fit_class_mix(data, held_out.unchanged, labels)
    summed = mix.scale * held_out.logits(share) + mix.power * np.log(data.training_shares)
    gain = _losses(own_mix.scale * held_out.unchanged, labels) - _losses(summed, labels)
    clearly_better = gain.mean() > _STANDARD_ERRORS * gain.std() / np.sqrt(evidence)
    return (share, mix) if clearly_better else (None, own_mix)


def _losses(logits: Floats, labels: Ints) -> Floats:
    return logsumexp(logits) - logits[np.arange(len(labels)), labels]
