"""Fit the head, and give each row the logits of a fit that did not see it."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

import numpy as np

from .arrays import Computed, Floats, Ints, Mask, Matrix, loaded, take
from .cross_fitting import CrossFit, single_fit
from .data import Data
from .heads import LinearHead
from .probe import ABSENT_LOGIT
from .probe_tuning import TunedProbe, cross_fit_probe, tune_probe
from .significance import Verdict, paired_tests
from .threads import Run

_MAX_LOGITS_IN_MEMORY = 10_000_000


class HeadKind(StrEnum):
    OWN = "own"
    PROBE = "probe"
    COMBINED = "combined"


@dataclass(frozen=True)
class Head:
    """A cross-fitted linear head, with the data that it was fitted on."""

    data: Data
    kind: HeadKind
    fits: CrossFit[LinearHead]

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
        fits = [f.for_training_mix if isinstance(f, TunedProbe) else f for f in self.fits.fits]
        return replace(self, fits=CrossFit(fits, self.fits.fold_of))

    def only_final(self) -> "Head":
        return replace(self, fits=self.fits.only_final()) if len(self.fits.fits) > 1 else self


def fit_heads(
    data: Data, asked: HeadKind | None, class_mix: Floats | None, run: Run
) -> tuple[Head, dict[HeadKind, Head]]:
    """The head to serve, and every head that the data allows."""
    heads = {}
    if data.own_head is not None and data.own_head.known.all():
        heads[HeadKind.OWN] = Head(data, HeadKind.OWN, single_fit(data.own_head.used, len(data)))
    if data.train.any():
        probes = run(tune_probe, data, class_mix)
        heads[HeadKind.PROBE] = Head(data, HeadKind.PROBE, probes)
    kind = asked or [*heads][-1]
    if asked is None and len(heads) == 2:
        rows = np.flatnonzero(data.calibration)
        own, probe = (h.logits(rows)[:].argmax(axis=1) == data.labels[rows] for h in heads.values())
        if paired_tests([(probe, own, data.groups[rows])])[0].verdict != Verdict.ABOVE:
            kind = HeadKind.OWN
    if kind == HeadKind.PROBE and len(probes.fits) == 1:
        heads[kind] = Head(data, kind, run(cross_fit_probe, data, class_mix, probes))
    return heads[kind], heads
