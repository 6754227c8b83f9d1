"""Class-balanced multinomial logistic regression on frozen features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats, Ints, Mask, Matrix, as_labels, as_matrix, loaded, sum_blocks
from ..core.data import without_middle
from ..core.threads import spread, stripes
from ..errors import DataError
from .lbfgs import minimise
from .linear import ABSENT_LOGIT, LinearHead
from .probe_loss import ProbeLoss, prepare_rows

PENALTIES = (1.0, 0.2, 0.05, 0.01, 2e-3, 5e-4, 1e-4)
# Shares of the loss. Sampling moves a study's loss by far more, so it need not descend as far.
_EXACT_TOLERANCE, _TOLERANCE = 1e-4, 1e-3
_CLASSES_TO_FILL_A_PRODUCT = 64
# Label smoothing (Szegedy et al., 2016). With fewer rows than columns, plain logistic regression
# stops learning once the classes are apart. A finite target makes it go on, as ridge regression
# does, to cancel what varies within a class. So the path of penalties leads from one to the other.
SMOOTHING = 0.01


@dataclass(frozen=True)
class Probe(LinearHead):
    """middle_share: from 0, for a probe that ignores the middle layers, to 1."""

    penalty: float
    middle_share: float = field(default=0.0, kw_only=True)


def probe_of(present: Ints, classes: int, weight: Floats, bias: Floats, penalty: float) -> Probe:
    """From the rows of the classes `present`. The other classes are never predicted."""
    full_weight = np.zeros((classes, weight.shape[1]), np.float32)
    full_bias = np.full(classes, ABSENT_LOGIT, np.float32)
    full_weight[present], full_bias[present] = weight, bias
    return Probe(full_weight, full_bias, penalty)


def standardiser(features: Floats, n_middle: int = 0) -> tuple[Floats, Floats]:
    """Column means and `floored` deviations."""
    centre = features.mean(axis=0, dtype=np.float64).astype(features.dtype)
    squares = sum_blocks(lambda rows, block: np.square(block - centre).sum(axis=0), features)
    return centre, floored(np.sqrt(squares / len(features)), n_middle).astype(features.dtype)


def floored(deviations: Floats, n_middle: int = 0) -> Floats:
    """So that standardising does not blow a nearly constant column up to unit size.

    The last `n_middle` columns are in units of their own, and so have their own floor.
    """
    if n_middle:
        return np.concatenate([floored(part) for part in np.split(deviations, [-n_middle])])
    floor = 0.1 * np.median(deviations[deviations > 0]) if deviations.any() else 1.0
    return np.maximum(deviations, floor)


def balanced_weights(labels: Ints, weights: Floats | None = None) -> Floats:
    """Row weights that sum to one and give every class present the same total."""
    weights = np.ones(len(labels)) if weights is None else weights
    totals = np.bincount(labels, weights)
    return weights / np.maximum(totals[labels], 1e-30) / np.count_nonzero(totals)


def fit_probe(
    features: Matrix | ArrayLike,
    labels: ArrayLike,
    penalty: float = 0.01,
    *,
    classes: int | None = None,
    weights: Floats | None = None,
) -> Probe:
    """Minimise sum_i w_i NLL_i + penalty / 2 |W|^2 on standardised features.

    features: (rows, width). labels: (rows,) class numbers. w gives each class the same total, and
    `weights` shares it out within a class. A class without rows is never predicted.
    """
    problem = ProbeProblem(features, labels, classes, smoothing=0)
    return problem.solve(penalty, weights, _EXACT_TOLERANCE)


def probe_path(
    features: Matrix | ArrayLike,
    labels: ArrayLike,
    penalties: Sequence[float] = PENALTIES,
    classes: int | None = None,
) -> Iterator[Probe]:
    """`fit_probe` for each penalty, each starting from the solution before it."""
    problem = ProbeProblem(features, labels, classes, smoothing=0)
    return (problem.solve(penalty, tolerance=_EXACT_TOLERANCE) for penalty in penalties)


class ProbeProblem:
    """Training rows prepared once for several fits, each warm-started from the last.

    subsets: (probes, rows), the rows that each of several probes learns from, such as the folds of
    a cross-validation. They share their matrix products, and nothing that they learn.
    n_middle: how many of the last columns are from the middle layers. Without `read_middle` they
    get no weight.
    """

    def __init__(
        self,
        features: Matrix | ArrayLike,
        labels: ArrayLike,
        classes: int | None,
        subsets: Mask | None = None,
        *,
        n_middle: int = 0,
        read_middle: bool = True,
        smoothing: float = SMOOTHING,
    ) -> None:
        matrix = as_matrix(features)
        self._width, self._smoothing = matrix.shape[1], smoothing
        if not read_middle:
            matrix, n_middle = without_middle(matrix, n_middle), 0
        x, self._middle_share = loaded(matrix), float(n_middle > 0)
        labels = as_labels(labels, len(x), classes)
        self._classes = classes or int(labels.max()) + 1
        self._present, labels = np.unique(labels, return_inverse=True)
        self._subsets = np.ones((1, len(x)), bool) if subsets is None else subsets
        self._centre, self._scale = standardiser(x, n_middle)
        x -= self._centre
        x /= self._scale
        self._rows = prepare_rows(x.astype(np.float32, copy=False), labels)
        self._ridge = np.ones((1, 1, x.shape[1]), np.float32)
        if subsets is not None:
            self._ridge = _ridge_factors(x, self._scale, subsets, n_middle)
        self._ridge = np.pad(self._ridge, [(0, 0), (0, 0), (0, 1)])  # the bias has no penalty
        self._w = np.zeros((len(self._subsets), len(self._present), x.shape[1] + 1), np.float32)
        self._before = self._w

    def start_from(self, head: LinearHead) -> None:
        """Begin the next solve at `head`, which changes how long it takes and not its result."""
        weight, bias = head.weight[self._present, : len(self._scale)], head.bias[self._present]
        self._w[:] = np.column_stack([weight * self._scale, bias + weight @ self._centre])
        self._before = self._w

    def solve(
        self, penalty: float, weights: Floats | None = None, tolerance: float = _TOLERANCE
    ) -> Probe:
        return self.solve_subsets(penalty, weights, tolerance)[0]

    def solve_subsets(
        self, penalty: float, weights: Floats | None = None, tolerance: float = _TOLERANCE
    ) -> list[Probe]:
        if not penalty > 0:
            raise DataError(f"the penalty must be above 0, not {penalty}")
        labels, counted = self._rows.labels, self._subsets * (1 if weights is None else weights)
        balanced = np.array([balanced_weights(labels, one) for one in counted], np.float32)
        learnt = np.array([np.bincount(labels, one) > 0 for one in counted])
        # Along a path of penalties, the next solution lies about one more stride away.
        start, self._before = 2 * self._w - self._before, self._w

        def descend(batch: slice) -> Floats:
            parts = balanced[batch, None], penalty * self._ridge[batch], learnt[batch, :, None]
            return minimise(ProbeLoss(self._rows, *parts, self._smoothing), start[batch], tolerance)

        together = max(_CLASSES_TO_FILL_A_PRODUCT // len(self._present), 1)
        self._w = np.concatenate(spread(descend, stripes(len(start), together)))
        return [self._probe(*one, penalty) for one in zip(self._w, learnt, strict=True)]

    def _probe(self, w: Floats, learnt: Mask, penalty: float) -> Probe:
        weight = w[learnt, :-1] / self._scale
        bias = w[learnt, -1] - weight @ self._centre
        probe = probe_of(self._present[learnt], self._classes, weight, bias, penalty)
        return replace(probe.padded(self._width), middle_share=self._middle_share)


def _ridge_factors(x: Floats, scale: Floats, subsets: Mask, n_middle: int) -> Floats:
    """(probes, 1, width): on the penalty, the same as standardising by a subset's own rows.

    x: all rows, standardised by `scale`.
    """
    shares = subsets / subsets.sum(axis=1, keepdims=True).clip(1).astype(x.dtype)
    squares = sum_blocks(lambda rows, block: shares[:, rows] @ np.square(block), x)
    deviations = np.sqrt((squares - np.square(shares @ x)).clip(0))
    factors = [np.square(floored(one * scale, n_middle) / scale) for one in deviations]
    return np.array(factors, np.float32)[:, None]
