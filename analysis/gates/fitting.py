"""Fit a gate, and give each row the score of a fit that did not see it."""

import functools
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from ..core.arrays import Computed, Floats, Ints, Matrix, Rows, each_block, take
from ..core.cross_fitting import NO_FOLD, CrossFit, combine, cross_fit
from ..core.data import FOLDS, Data, without_middle
from ..errors import DataError
from ..heads.fitting import Head
from ..heads.probe_tuning import TunedProbe
from . import METHODS, default_method
from .base import Gate, GateInputs, Need
from .weighted_sum import WeightedSum

BANK_ROWS = 10_000


def gate_inputs(head: Head, rows: Ints | None = None, fold: int = NO_FOLD) -> GateInputs:
    """From the training and outside rows among `rows`, with the head that did not see `fold`."""
    data, linear = head.data, head.fits.without(fold)
    rows = data.all_rows if rows is None else rows
    if isinstance(linear, TunedProbe):  # a photo is no further outside for being of a rare class
        linear = linear.balanced
    own = unused = linear.rows(rows[:0])
    if data.own_head and data.own_head.known.all():
        own, unused = data.own_head.used, data.own_head.unused
    rows = rows[~np.isin(rows, head.strays.doubtful)]
    train, outside = rows[data.train[rows]], rows[data.outside_classes[rows] >= 0]
    return GateInputs(
        train=without_middle(Rows(data.features, train), data.n_middle),
        labels=data.train_labels[train],
        bank=_sample(data, train),
        outside=_sample(data, outside),
        calibration_rows=int(np.count_nonzero(data.calibration)),
        head=linear,
        own=own,
        unused=unused,
        n_middle=data.n_middle,
    )


def _sample(data: Data, rows: Ints) -> Matrix:
    """Drawn only if a gate reads it, since drawing sorts all of `rows`."""
    drawn = functools.cache(lambda: data.sample(rows, BANK_ROWS))
    shape = min(len(rows), BANK_ROWS), data.features.shape[1]
    return Computed(shape, lambda places: take(data.features, drawn()[places]))


def choose_gate(head: Head, asked: str) -> str:
    inputs = gate_inputs(head)
    if asked != "auto" and (lacking := METHODS[asked].lacks(inputs)):
        raise DataError(f"the {asked} gate needs {' and '.join(need.value for need in lacking)}")
    return default_method(inputs) if asked == "auto" else asked


def fit_gates(head: Head, method: str) -> CrossFit[Gate]:
    """The training rows get a gate for each fold only if they also set its threshold."""
    data, by_fold = head.data, head.data.cross_validated
    learns_outside = Need.OUTSIDE in METHODS[method].needs
    rows = np.flatnonzero(data.in_folds | (data.outside_classes >= 0) & learns_outside)

    def fit(kept: Ints, fold: int) -> Gate:
        fold = fold if by_fold else NO_FOLD
        shared = head.gate_statistics.setdefault(fold, {})
        return METHODS[method].fit(replace(gate_inputs(head, kept, fold), shared=shared))

    gates = cross_fit(fit, rows, _gate_folds(data))
    if not isinstance(gates.final_fit, WeightedSum):
        return gates
    inside = np.setdiff1d(np.flatnonzero(data.calibration), head.strays.doubtful)
    inside = data.sample(inside, BANK_ROWS)
    summed = len(gates.final_fit.scales)
    terms = np.empty((len(data), summed))
    for gate, places in gates.by_fold(inside):
        terms[inside[places]] = _terms(head, cast(WeightedSum, gate), inside[places])[:, :summed]
    held_out_terms = cross_fit(lambda kept, fold: terms[kept], inside, data.folds)
    return combine(WeightedSum.standardised, gates, held_out_terms)


def _terms(head: Head, gate: WeightedSum, rows: Ints) -> Floats:
    """What `gate.total` takes. A part that several sums share scores each row only once."""
    features, tables = Rows(head.data.features, rows), head.gate_terms
    for part in gate.parts_and_floor:
        if id(part) not in tables:
            shape = len(head.data), len(part.terms(features[:1]))
            tables[id(part)] = part, np.full(shape, np.nan, np.float32)
    known = [tables[id(part)] for part in gate.parts_and_floor]

    def fill(at: slice, block: Floats) -> None:
        for part, table in known:
            if np.isnan(table[rows[at]]).any():
                table[rows[at]] = np.transpose(part.terms(block))

    each_block(fill, features)
    return np.hstack([table[rows] for _, table in known])


def _gate_folds(data: Data) -> Ints:
    """Outside rows are held out by whole class, since those met in use will be of new classes."""
    outside = data.outside_classes >= 0
    folds = np.where(outside | data.cross_validated, data.folds, NO_FOLD)
    classes = np.unique(data.outside_classes[outside], return_inverse=True)[1]
    if classes.any():
        folds[outside] = classes % FOLDS
    return folds


def held_out_scores(head: Head, gates: CrossFit[Gate], rows: Ints) -> Floats:
    """A score for every row: NaN except for `rows`."""
    scores = np.full(len(head.data), np.nan, np.float32)
    for gate, places in gates.by_fold(rows):
        if isinstance(gate, WeightedSum):
            scores[rows[places]] = gate.total(_terms(head, gate, rows[places]))
        else:
            scores[rows[places]] = gate.score(Rows(head.data.features, rows[places]))
    return scores


@dataclass(frozen=True)
class ScoredGate:
    """The final gate, and every row's score. `held_out` is NaN where every fit saw the row."""

    gate: Gate
    final_fit: Floats
    held_out: Floats


def fit_and_score_gate(head: Head, method: str) -> ScoredGate:
    data, gates = head.data, fit_gates(head, method)
    final = held_out_scores(head, gates.only_final(), data.all_rows)
    in_a_fold = gates.fold_of != NO_FOLD
    held_out = held_out_scores(head, gates, np.flatnonzero(in_a_fold))
    return ScoredGate(gates.final_fit, final, np.where(in_a_fold | data.train, held_out, final))
