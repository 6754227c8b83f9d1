"""Fit gates on a study's rows, and set thresholds that judge no row that set them."""

from dataclasses import dataclass

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask
from lastlayer.analysis.conformal import Threshold, budget_threshold, conformal_threshold
from lastlayer.analysis.cross_fitting import CrossFit, cross_fit
from lastlayer.analysis.gates import METHODS, default_method
from lastlayer.analysis.gates.base import Gate, GateInputs
from lastlayer.analysis.heads import LinearHead
from lastlayer.cache.errors import InputError
from lastlayer.cache.matrices import subset

from .. import settings
from ..rows.design import Design, Role
from .confidence import threshold_rows
from .heads import Head, HeadKind

BANK_ROWS = 10_000


def gate_inputs(head: Head, linear: LinearHead, train: Ints) -> GateInputs:
    design, features, layer = head.examples.design, head.examples.features, head.examples.layer
    unused = linear.rows(train[:0])
    if head.kind == HeadKind.OWN and layer is not None:
        unused = layer.rows(np.setdiff1d(range(len(layer.bias)), head.examples.own_columns or []))
    samples = (design.sample(rows, BANK_ROWS) for rows in (train, design.rows(Role.VALIDATION)))
    bank, validation = (subset(features, rows) for rows in samples)
    return GateInputs(
        subset(features, train), design.labels[train], bank, validation, linear, unused
    )


def choose_method(inputs: GateInputs, asked: str) -> str:
    if asked != "auto" and (lacking := METHODS[asked].lacks(inputs)):
        raise InputError(f"the {asked} gate needs {' and '.join(need.value for need in lacking)}")
    return default_method(inputs) if asked == "auto" else asked


@dataclass(frozen=True)
class ScoredGate:
    """Per row: the gate's own score, and one from a gate that did not see the row (or NaN)."""

    gate: Gate
    served: Floats
    out_of_sample: Floats


def score_gate(
    head: Head, linear: CrossFit[LinearHead], method: str, rows: Ints, with_training: bool
) -> ScoredGate:
    """Only `rows` are scored. Training rows cost a fit for each fold, so they must be asked for."""
    design, features = head.examples.design, head.examples.features

    def fit(train: Ints, fold: int) -> Gate:
        return METHODS[method].fit(gate_inputs(head, linear.without(fold), train))

    train = design.rows(Role.TRAIN)
    gates = cross_fit(fit, train, design.folds if with_training else 0 * design.folds)
    served = np.full(len(design.roles), np.nan, np.float32)
    served[rows] = gates.whole.score(subset(features, rows))
    unseen, held = (
        np.where(design.has(Role.TRAIN), np.nan, served),
        np.flatnonzero(gates.judge >= 0),
    )
    for gate, places in gates.judging(held):
        unseen[held[places]] = gate.score(subset(features, held[places]))
    return ScoredGate(gates.whole, served, unseen)


def borrows_training(design: Design, level: float) -> bool:
    return bool(design.has(Role.TRAIN)[threshold_rows(design, Role.VALIDATION, level)].any())


@dataclass(frozen=True)
class GateThreshold:
    """Thresholds on one gate's scores, and each row's decision by one that it did not set."""

    thresholds: CrossFit[Threshold]
    accepted: Mask

    @property
    def whole(self) -> Threshold:
        return self.thresholds.whole


def threshold_at(
    scores: Floats, rows: Ints, design: Design, level: float, budget: bool = False
) -> GateThreshold:
    """Accept at least `level` of photos like `rows` or, as a `budget`, at most."""
    rule = budget_threshold if budget else conformal_threshold
    rows = rows[~np.isnan(scores[rows])]
    fitted = cross_fit(lambda kept, _: rule(scores[kept], level), rows, design.folds)
    values = np.array([one.value for one in fitted.fits])
    return GateThreshold(fitted, scores <= values[fitted.judge])


def served_threshold(
    scores: Floats, design: Design, role: Role, asked: settings.Gate
) -> GateThreshold:
    """The study's rule for a threshold, applied to any gate's scores."""
    if asked.max_outside is not None:
        return threshold_at(scores, design.rows(Role.OUTSIDE), design, asked.max_outside, True)
    return threshold_at(scores, threshold_rows(design, role, asked.accept), design, asked.accept)
