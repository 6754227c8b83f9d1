"""Pairs of rows that are the same photo, saved twice in different ways."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .arrays import Floats, Ints, Matrix, by_blocks, each_block, loaded, sum_blocks, unit_rows
from .threads import spread

MIN_COSINE = 0.965
MAX_DISTANCE_RATIO = 0.6
_NEIGHBOUR = 4
_MIN_DISTANCE_RATIO = 0.15
_CHANCE = 0.002
_SKETCH_WIDTH = 64
_SKETCH_SLACK = 0.035
_BLOCK = 512
_MAX_CANDIDATES = 3000


@dataclass(frozen=True)
class Duplicates:
    """Row numbers and cosines, closest pair first. `complete` is false if the search was cut."""

    first: Ints
    second: Ints
    cosine: Floats
    complete: bool


def find_duplicates(features: Matrix, sides: Ints) -> Duplicates:
    """Rows on different `sides` that are far closer to each other than to anything else.

    A cosine alone means something else for every backbone and subject: all clock faces are close.
    So a pair must also lie at a fraction of the distance from each row to its fourth neighbour,
    the ratio test of Lowe (2004). A narrow random sketch proposes the pairs.
    """
    unit = loaded(features)
    centre = sum_blocks(lambda _, block: block.sum(axis=0), unit).astype(unit.dtype) / len(unit)
    each_block(lambda rows, block: unit.__setitem__(rows, unit_rows(block - centre)), unit)
    first, second = _proposals(unit, sides)
    cosine = np.einsum("ij,ij->i", unit[first], unit[second])
    close = np.argsort(-cosine, kind="stable")[: np.count_nonzero(cosine >= MIN_COSINE)]
    complete = len(close) <= _MAX_CANDIDATES
    close = close[:_MAX_CANDIDATES]
    first, second, cosine = first[close], second[close], cosine[close]
    rows, places = np.unique(np.concatenate([first, second]), return_inverse=True)
    near, far = _neighbour_distances(unit, rows)
    crowd = near[places].reshape(2, -1).min(axis=0, initial=2)
    alone = _distance(cosine) < _ratio_limit(near, far) * crowd
    return Duplicates(first[alone], second[alone], cosine[alone], complete)


def _proposals(unit: Floats, sides: Ints) -> tuple[Ints, Ints]:
    """For each row, its closest row by sketch on each later side, if that is close at all."""
    sketch = unit
    if unit.shape[1] > _SKETCH_WIDTH:
        axes = np.linalg.qr(np.random.default_rng(0).normal(size=(unit.shape[1], _SKETCH_WIDTH)))[0]
        sketch = by_blocks(lambda block: unit_rows(block @ axes.astype(unit.dtype)), unit)
    order = np.argsort(sides, kind="stable")
    sketch, starts = sketch[order], np.flatnonzero(np.diff(sides[order])) + 1

    def search(start: int, end: int, top: int) -> Ints:
        cosines = sketch[top : min(top + _BLOCK, start)] @ sketch[start:end].T
        best = cosines.argmax(axis=1)
        near = np.flatnonzero(cosines[np.arange(len(best)), best] >= MIN_COSINE - _SKETCH_SLACK)
        return np.stack([top + near, start + best[near]])

    later = pairwise([*starts, len(sides)])
    tasks = [(start, end, top) for start, end in later for top in range(0, start, _BLOCK)]
    pairs = [np.empty((2, 0), np.intp), *spread(lambda task: search(*task), tasks)]
    first, second = order[np.concatenate(pairs, axis=1)]
    return first, second


def _distance(cosine: Floats) -> Floats:
    return np.sqrt(np.maximum(2 - 2 * cosine, 1e-12))


def _neighbour_distances(unit: Floats, rows: Ints) -> Floats:
    """(2, rows): the distance to the fourth neighbour, and to the eighth."""
    places = [-min(k + 1, len(unit)) for k in (_NEIGHBOUR, 2 * _NEIGHBOUR)]  # itself comes first
    found = np.empty((len(rows), 2))
    for top in range(0, len(rows), _BLOCK):
        cosines = unit[rows[top : top + _BLOCK]] @ unit.T
        nearest = np.sort(np.partition(cosines, places[1], axis=1)[:, places[1] :], axis=1)
        found[top : top + _BLOCK] = nearest[:, places]
    return _distance(found.T)


def _ratio_limit(near: Floats, far: Floats) -> float:
    """Photos that vary in only m ways come within a ratio r of each other about r^m of the time.

    Doubling the neighbour's rank stretches its distance by 2^(1/m), which gives m.
    """
    inverse_m = float(np.median(np.log2(far / near))) if len(near) else 0.0
    return float(np.clip(_CHANCE**inverse_m, _MIN_DISTANCE_RATIO, MAX_DISTANCE_RATIO))
