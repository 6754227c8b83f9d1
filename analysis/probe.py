"""Class-balanced multinomial logistic regression on frozen features."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats, Ints, Matrix, as_labels, exp_in_place, loaded, sum_blocks
from .covariance import principal_axes, symmetric_axes
from .errors import DataError
from .heads import ABSENT_LOGIT, LinearHead
from .threads import spread, stripes

PENALTIES = (1.0, 0.2, 0.05, 0.01, 2e-3, 5e-4, 1e-4)
TOLERANCE = 1e-4
_MAX_STEPS = 500
_MEMORY = 10
_STRIPE_VALUES = 20_000


@dataclass(frozen=True)
class Probe(LinearHead):
    penalty: float


def standardiser(features: Floats) -> tuple[Floats, Floats]:
    """Column means and deviations. A nearly constant column is not blown up to unit size."""
    centre = features.mean(axis=0, dtype=np.float64).astype(features.dtype)
    squares = sum_blocks(lambda _, block: np.square(block - centre).sum(axis=0), features)
    deviation = np.sqrt(squares / len(features))
    floor = 0.1 * np.median(deviation[deviation > 0]) if deviation.any() else 1.0
    return centre, np.maximum(deviation, floor).astype(features.dtype)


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
    return ProbeProblem(features, labels, classes).solve(penalty, weights)


def probe_path(
    features: Matrix | ArrayLike,
    labels: ArrayLike,
    penalties: Sequence[float] = PENALTIES,
    classes: int | None = None,
    rotation: Floats | None = None,
) -> Iterator[Probe]:
    """`fit_probe` for each penalty, each starting from the solution before it."""
    problem = ProbeProblem(features, labels, classes, rotation)
    return (problem.solve(penalty) for penalty in penalties)


def _rotation(x: Floats) -> Floats:
    """Principal axes as columns. The solution lies in the span of the rows, so that is enough."""
    axes = principal_axes(x[:: max(len(x) // max(4096, x.shape[1]), 1)])[1]
    return np.ascontiguousarray(axes.T if len(axes) else np.eye(x.shape[1], 1), np.float32)


def shared_rotation(features: Matrix) -> Floats | None:
    """One for all folds, as any rotation gives the same optimum. None if their own are quicker."""
    if 2 * features.shape[0] < features.shape[1]:
        return None
    x = features[:: max(features.shape[0] // 4096, 1)]
    centre, scale = standardiser(x)
    x = (x - centre) / scale
    return symmetric_axes(x.T @ x)[1].astype(np.float32)


class ProbeProblem:
    """Training rows prepared once for several fits, each warm-started from the last.

    L-BFGS runs in the features' principal axes, where each class's curvature is close to a
    diagonal plus one term for the class's mean. Preconditioning with that cuts the steps several
    times over, and a step is two matrix products. `rotation` gives the axes, or is False for
    the features' own.
    """

    def __init__(
        self,
        features: Matrix | ArrayLike,
        labels: ArrayLike,
        classes: int | None,
        rotation: Floats | Literal[False] | None = None,
    ) -> None:
        x = loaded(features)
        labels = as_labels(labels, len(x), classes)
        self._classes = classes or int(labels.max()) + 1
        self._present, self._labels = np.unique(labels, return_inverse=True)
        self._centre, scale = standardiser(x)
        x -= self._centre
        x /= scale
        x = x.astype(np.float32, copy=False)
        self._scale = scale
        self._axes = None if rotation is False else _rotation(x) if rotation is None else rotation
        width = (x if self._axes is None else self._axes).shape[1]
        self._z = np.ones((len(x), width + 1), np.float32)  # the last column is the bias
        self._stripes = stripes(len(x), max(_STRIPE_VALUES // len(self._present), 256), 4)

        def rotate(run: slice) -> None:
            self._z[run, :-1] = self._rotated(x[run])

        spread(rotate, stripes(len(x), 1024))
        self._z_squared = np.square(self._z)
        self._w: Floats = np.zeros((len(self._present), self._z.shape[1]), np.float32)
        self._logits: Floats = np.zeros((len(self._present), len(x)), np.float32)
        self._before = self._w, self._logits

    def _rotated(self, x: Floats) -> Floats:
        return x if self._axes is None else x @ self._axes

    def start_from(self, head: LinearHead) -> None:
        """Begin the next solve at `head`, which changes how long it takes and not its result."""
        weight, bias = head.weight[self._present], head.bias[self._present]
        self._w = np.column_stack(
            [self._rotated(weight * self._scale), bias + weight @ self._centre]
        )
        self._w = self._w.astype(np.float32)
        self._logits = self._times_rows(self._w)
        self._before = self._w, self._logits

    def solve(
        self, penalty: float, weights: Floats | None = None, tolerance: float = TOLERANCE
    ) -> Probe:
        if not penalty > 0:
            raise DataError(f"the penalty must be above 0, not {penalty}")
        if len(self._present) > 1:
            self._descend(
                penalty, balanced_weights(self._labels, weights).astype(np.float32), tolerance
            )
        weight = np.zeros((self._classes, len(self._centre)), np.float32)
        bias = np.full(self._classes, ABSENT_LOGIT, np.float32)
        w = self._w[:, :-1]
        weight[self._present] = (w if self._axes is None else w @ self._axes.T) / self._scale
        bias[self._present] = self._w[:, -1] - weight[self._present] @ self._centre
        return Probe(weight, bias, penalty)

    def _loss(
        self, w: Floats, logits: Floats, penalty: float, weights: Floats
    ) -> tuple[float, Floats]:
        """The objective, and the (classes, rows) probabilities."""
        p = np.empty_like(logits)

        def loss(run: slice) -> float:
            part = np.subtract(logits[:, run], logits[:, run].max(axis=0), out=p[:, run])
            own = part[self._labels[run], np.arange(part.shape[1])]
            total = exp_in_place(part).sum(axis=0)
            part /= total
            return float(weights[run].astype(np.float64) @ (np.log(total) - own))

        ridge = penalty / 2 * float(np.square(w[:, :-1]).sum(dtype=np.float64))
        return sum(spread(loss, self._stripes)) + ridge, p

    def _gradient(self, p: Floats, penalty: float, weights: Floats) -> Floats:
        def term(run: slice) -> Floats:
            residual = p[:, run] * weights[run]
            residual[self._labels[run], np.arange(residual.shape[1])] -= weights[run]
            return residual @ self._z[run]

        gradient: Floats = np.sum(spread(term, self._stripes), axis=0)
        gradient[:, :-1] += penalty * self._w[:, :-1]
        return gradient

    def _times_rows(self, w: Floats) -> Floats:
        product = np.empty((len(w), len(self._z)), np.float32)
        spread(lambda run: np.matmul(w, self._z[run].T, out=product[:, run]), self._stripes)
        return product

    def _preconditioner(
        self, p: Floats, penalty: float, weights: Floats
    ) -> Callable[[Floats], Floats]:
        def moments(run: slice) -> Floats:
            curvature = p[:, run] * (1 - p[:, run]) * weights[run]
            return np.stack([curvature @ self._z[run], curvature @ self._z_squared[run]])

        first, second = np.sum(spread(moments, self._stripes), axis=0)
        mass = first[:, -1:] + 1e-12
        mean = first[:, :-1] / mass
        inverse = 1 / (np.maximum(second[:, :-1] - mass * mean**2, 0) + penalty)

        def apply(gradient: Floats) -> Floats:
            step = np.empty_like(gradient)
            step[:, :-1] = (gradient[:, :-1] - mean * gradient[:, -1:]) * inverse
            step[:, -1] = gradient[:, -1] / mass[:, 0] - np.einsum("ij,ij->i", mean, step[:, :-1])
            # Adding one vector to every class changes no probability, so the optimum has none.
            step -= step.mean(axis=0)
            return step

        return apply

    def _start(self, penalty: float, weights: Floats) -> tuple[float, Floats]:
        """Move on by the last solve's whole stride if that helps, as it does along a path."""
        here = self._w, self._logits
        onward = 2 * self._w - self._before[0], 2 * self._logits - self._before[1]
        self._before = here
        at_here, at_onward = (self._loss(w, z, penalty, weights) for w, z in (here, onward))
        if at_onward[0] >= at_here[0]:
            return at_here
        self._w, self._logits = onward
        return at_onward

    def _descend(self, penalty: float, weights: Floats, tolerance: float) -> None:
        loss, p = self._start(penalty, weights)
        gradient = self._gradient(p, penalty, weights)
        history: deque[tuple[Floats, Floats, float]] = deque(maxlen=_MEMORY)
        for number in range(_MAX_STEPS):
            if number in (0, 3) or number % 20 == 0:
                precondition = self._preconditioner(p, penalty, weights)
            direction = _lbfgs_direction(gradient, history, precondition)
            slope = float(np.vdot(gradient, direction))
            if -slope < tolerance * loss:
                return
            change = self._times_rows(direction)
            for _ in range(30):
                w, logits = self._w + direction, self._logits + change
                new_loss, p = self._loss(w, logits, penalty, weights)
                if new_loss <= loss + 1e-4 * slope:
                    break
                shrink = max(-slope / (2 * (new_loss - loss - slope)), 0.1)
                direction, change, slope = direction * shrink, change * shrink, slope * shrink
            else:
                return  # no step helps: float32 has no more to give
            self._w, self._logits, loss = w, logits, new_loss
            previous, gradient = gradient, self._gradient(p, penalty, weights)
            turn = gradient - previous
            if (curvature := float(np.vdot(direction, turn))) > 0:
                history.append((direction, turn, 1 / curvature))


def _lbfgs_direction(
    gradient: Floats,
    history: deque[tuple[Floats, Floats, float]],
    precondition: Callable[[Floats], Floats],
) -> Floats:
    """The two-loop recursion (Nocedal, 1980)."""
    q = -gradient
    alphas = []
    for step, turn, rho in reversed(history):
        alphas.append(rho * float(np.vdot(step, q)))
        q -= alphas[-1] * turn
    q = precondition(q)
    if history:
        _, turn, rho = history[-1]
        q /= rho * float(np.vdot(turn, precondition(turn)))
    for (step, turn, rho), alpha in zip(history, reversed(alphas), strict=True):
        q += (alpha - rho * float(np.vdot(turn, q))) * step
    return q
