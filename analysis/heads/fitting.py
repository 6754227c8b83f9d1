"""Fit the head, and give each row the logits of a fit that did not see it."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

import numpy as np

from ..calibration.temperature import fit_temperature
from ..checks.strays import NO_STRAYS, Strays
from ..core.arrays import Computed, Floats, Ints, Mask, Matrix, by_blocks, loaded, take
from ..core.cross_fitting import CrossFit, single_fit
from ..core.data import Data
from ..core.threads import Run
from ..gates.base import Gate
from .combined import fit_combined_head
from .linear import ABSENT_LOGIT, LinearHead
from .probe_tuning import TunedProbe, cross_fit_probe, tune_probe, tuning_rows

_MAX_LOGITS_IN_MEMORY = 10_000_000


class HeadKind(StrEnum):
    OWN = "own"
    PROBE = "probe"
    COMBINED = "combined"


@dataclass(frozen=True)
class Head:
    """A cross-fitted linear head, the data that it was fitted on, and the strays in that."""

    data: Data
    kind: HeadKind
    fits: CrossFit[LinearHead]
    strays: Strays = NO_STRAYS

    @property
    def learnt(self) -> Mask:
        """For each class, whether the final fit can predict it."""
        return self.fits.final_fit.bias > ABSENT_LOGIT / 2

    @cached_property
    def can_predict_label(self) -> Mask:
        """For each row, whether the fit that answers it has learnt the row's class."""
        learnt = np.stack([fit.bias > ABSENT_LOGIT / 2 for fit in self.fits.fits])
        return (self.data.labels >= 0) & learnt[self.fits.fold_of, self.data.labels]

    @cached_property
    def gate_statistics(self) -> dict[int, dict[object, object]]:
        """By fold, the class means and covariances that several gates need."""
        return {}

    @cached_property
    def gate_terms(self) -> dict[int, tuple[Gate, Floats]]:
        """By its id, a part of a gate and its (rows, terms) scores: NaN until they are needed."""
        return {}

    def logits(self, rows: Ints) -> Matrix:
        """Each row's, from the fit that did not see it."""
        return self._computed(rows) if self._all_logits is None else self._all_logits[rows]

    @cached_property
    def _all_logits(self) -> Floats | None:
        if len(self.data) * self.data.n_classes > _MAX_LOGITS_IN_MEMORY:
            return None
        return loaded(self._computed(self.data.all_rows))

    def _computed(self, rows: Ints) -> Matrix:
        def compute(index: Ints) -> Floats:
            wanted = rows[index]
            block = np.empty((len(wanted), self.data.n_classes), np.float32)
            for fit, places in self.fits.by_fold(wanted):
                block[places] = fit.apply(take(self.data.features, wanted[places]))
            return block

        return Computed((len(rows), self.data.n_classes), compute)

    def for_training_mix(self) -> "Head":
        """Without the bias for another class mix, which would spoil calibration on these rows."""
        if self.data.class_mix is None:  # the same head, whose logits may be at hand
            return self
        fits = [f.for_training_mix if isinstance(f, TunedProbe) else f for f in self.fits.fits]
        return replace(self, fits=CrossFit(fits, self.fits.fold_of))

    def only_final(self) -> "Head":
        return replace(self, fits=self.fits.only_final()) if len(self.fits.fits) > 1 else self


def without_credit_for_corrections(head: Head, run: Run) -> Head:
    """Give each row that was wrong before the corrections its answer from before them.

    Rows are corrected or dropped because a model disagreed with them, and that model had learnt
    from the other folds. So the corrected rows flatter those folds, although they are held out.
    """
    data = head.data
    corrected = data.calibration & (data.train_labels != data.labels)
    if head.kind == HeadKind.OWN or not (data.cross_validated and corrected.any()):
        return head
    original = replace(data, train_labels=np.where(corrected, data.labels, data.train_labels))
    before, rows = fit_heads(original, head.kind, run)[0], tuning_rows(data)
    now, then = (fit_temperature(one.logits(rows), data.labels[rows]) for one in (head, before))
    fits = [fit.times(now / then) for fit in before.fits.fits[:-1]]
    wrong = by_blocks(lambda z: z.argmax(axis=1), before.logits(data.all_rows)) != data.labels
    *folds, final = head.fits.fits
    # The fits from before the corrections follow those from after them, fold for fold.
    fold_before = head.fits.fold_of + len(folds)
    fold_of = np.where(wrong & data.calibration, fold_before, head.fits.fold_of)
    return replace(head, fits=CrossFit([*folds, *fits, final], fold_of))


def fit_heads(data: Data, asked: HeadKind | None, run: Run) -> tuple[Head, dict[HeadKind, Head]]:
    """The head to serve, and with it the two heads that it combines, where the data has them."""
    own, heads = data.own_head, {}
    if own and own.known.all():
        heads[HeadKind.OWN] = Head(data, HeadKind.OWN, single_fit(own.used, len(data)))
    if not data.train.any():
        return heads[HeadKind.OWN], heads
    probes = run(tune_probe, data)
    heads[HeadKind.PROBE] = Head(data, HeadKind.PROBE, probes)
    kind = asked or (HeadKind.COMBINED if own and data.n_classes > 1 else HeadKind.PROBE)
    if own and kind == HeadKind.COMBINED:
        fits = run(fit_combined_head, data, own, probes).fits
        if all(fit.own_share == 0 for fit in fits):
            kind = HeadKind.PROBE
        elif all(fit.is_own for fit in fits):
            kind = HeadKind.OWN
    if kind == HeadKind.OWN:
        return heads[kind], heads
    if len(probes.fits) == 1:  # the training rows need held-out answers too
        probes = run(cross_fit_probe, data, probes)
        heads[HeadKind.PROBE] = Head(data, HeadKind.PROBE, probes)
    if own and kind == HeadKind.COMBINED:
        heads[kind] = Head(data, kind, run(fit_combined_head, data, own, probes))
    return heads[kind], heads
