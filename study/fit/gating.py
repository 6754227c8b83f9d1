"""Fit gates on a study's rows, and score each row by one that did not see it."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Matrix, by_blocks
from lastlayer.analysis.cross_fitting import NO_FOLD, CrossFit, cross_fit, jointly
from lastlayer.analysis.gates import METHODS, default_method
from lastlayer.analysis.gates.base import Gate, GateInputs, Need
from lastlayer.analysis.gates.weighted_sum import WeightedSum
from lastlayer.analysis.heads import LinearHead
from lastlayer.cache.errors import InputError
from lastlayer.cache.matrices import subset

from ..rows.design import Role
from .heads import Head, HeadKind
from .probes import MixedProbe

BANK_ROWS = 10_000


def gate_inputs(head: Head, linear: LinearHead, rows: Ints) -> GateInputs:
    """From the training and outside rows among `rows`. To a gate, no class is rare."""
    design, features, layer = head.examples.design, head.examples.features, head.examples.layer
    linear, unused = (
        linear.balanced if isinstance(linear, MixedProbe) else linear,
        linear.rows(rows[:0]),
    )
    if head.kind == HeadKind.OWN and layer is not None:
        unused = layer.rows(np.setdiff1d(range(len(layer.bias)), head.examples.own_columns or []))
    train, outside = (rows[design.roles[rows] == role] for role in (Role.TRAIN, Role.OUTSIDE))
    samples = (subset(features, design.sample(part, BANK_ROWS)) for part in (train, outside))
    rest = len(design.rows(Role.VALIDATION)), linear, unused
    return GateInputs(
        subset(features, train), design.labels[train], next(samples), next(samples), *rest
    )


def choose_method(inputs: GateInputs, asked: str) -> str:
    if asked != "auto" and (lacking := METHODS[asked].lacks(inputs)):
        raise InputError(f"the {asked} gate needs {' and '.join(need.value for need in lacking)}")
    return default_method(inputs) if asked == "auto" else asked


def fit_gates(
    head: Head, linear: CrossFit[LinearHead], method: str, with_training: bool
) -> CrossFit[Gate]:
    """Training rows cost a fit for each fold, so they get their own judges only if asked."""
    design, features = head.examples.design, head.examples.features
    learns = Need.OUTSIDE in METHODS[method].needs
    rows = design.rows(Role.TRAIN, Role.OUTSIDE) if learns else design.rows(Role.TRAIN)
    folds = design.folds if with_training else np.full_like(design.folds, NO_FOLD)

    def fit(kept: Ints, fold: int) -> Gate:
        its_head = linear.without(fold) if with_training else linear.whole
        shared = head.shared_by_gates.setdefault(fold if with_training else NO_FOLD, {})
        return METHODS[method].fit(replace(gate_inputs(head, its_head, kept), shared=shared))

    folds = np.where(design.has(Role.OUTSIDE), design.outside_folds, folds)
    gates = cross_fit(fit, rows, folds)
    if not isinstance(gates.whole, WeightedSum):
        return gates
    inside = design.sample(design.rows(Role.VALIDATION), BANK_ROWS)
    scores = np.empty((len(design.roles), len(gates.whole.scales)))
    for gate, places in gates.judging(inside):
        block = subset(features, inside[places])
        scores[inside[places]] = by_blocks(cast(WeightedSum, gate).unscaled, block)
    spreads = cross_fit(lambda kept, _: scores[kept], inside, design.folds)
    return jointly(WeightedSum.standardised, gates, spreads)


def out_of_sample(gates: CrossFit[Gate], features: Matrix, rows: Ints) -> Floats:
    """NaN but for `rows`."""
    scores = np.full(features.shape[0], np.nan, np.float32)
    for gate, places in gates.judging(rows):
        scores[rows[places]] = gate.score(subset(features, rows[places]))
    return scores


@dataclass(frozen=True)
class ScoredGate:
    """Per row: the gate's own score, and one from a gate that did not see the row (or NaN)."""

    gate: Gate
    served: Floats
    out_of_sample: Floats


def score_gate(
    head: Head, linear: CrossFit[LinearHead], method: str, with_training: bool
) -> ScoredGate:
    design, features = head.examples.design, head.examples.features
    gates = fit_gates(head, linear, method, with_training)
    served, apart = gates.whole.score(features).astype(np.float32), gates.judge != NO_FOLD
    scores = np.where(design.has(Role.TRAIN), np.nan, served)
    scores[apart] = out_of_sample(gates, features, np.flatnonzero(apart))[apart]
    return ScoredGate(gates.whole, served, scores)
