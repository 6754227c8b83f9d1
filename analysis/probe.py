"""Class-balanced multinomial logistic regression on frozen features."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats, Ints, Matrix, as_labels, exp_in_place, loaded
from .errors import DataError
from .heads import LinearHead

PENALTIES = (1.0, 0.2, 0.05, 0.01, 2e-3, 5e-4, 1e-4)
TOLERANCE = 1e-4
_MAX_STEPS = 500
_MEMORY = 10
ABSENT_LOGIT = -1e4


@dataclass(frozen=True)
class Probe(LinearHead):
    penalty: float


def standardiser(features: Floats) -> tuple[Floats, Floats]:
    """Column means and deviations. A nearly constant column is not blown up to unit size."""
    deviation = features.std(axis=0, dtype=np.float64)
    floor = 0.1 * np.median(deviation[deviation > 0]) if deviation.any() else 1.0
    centre = features.mean(axis=0, dtype=np.float64)
    return centre.astype(features.dtype), np.maximum(deviation, floor).astype(features.dtype)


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
) -> Iterator[Probe]:
    """`fit_probe` for each penalty, each starting from the solution before it."""
    problem = ProbeProblem(features, labels, classes)
    return (problem.solve(penalty) for penalty in penalties)


class ProbeProblem:
    """Training rows prepared once for several fits, each warm-started from the last.

    L-BFGS runs in the features' principal axes, where each class's curvature is close to a
    diagonal plus one term for the class's mean. Preconditioning with that cuts the steps several
    times over, and a step is two matrix products.
    """

    def __init__(
        self, features: Matrix | ArrayLike, labels: ArrayLike, classes: int | None
    ) -> None:
        x = loaded(features)
        labels = as_labels(labels, len(x), classes)
        self._classes = classes or int(labels.max()) + 1
        self._present, self._labels = np.unique(labels, return_inverse=True)
        self._centre, scale = standardiser(x)
        x -= self._centre
        x /= scale
        x = x.astype(np.float32, copy=False)
        sample = x[:: max(len(x) // 4096, 1)]  # any rotation gives the same optimum
        if len(x) < x.shape[1]:
            axes = np.linalg.qr(x.T)[0]  # the solution lies in the span of the rows
            axes = axes @ np.linalg.eigh((x @ axes).T @ (x @ axes))[1]
        else:
            axes = np.linalg.eigh(sample.T @ sample)[1]
        self._to_features, self._from_features = axes.T / scale, axes * scale[:, None]
        self._z = np.ones((len(x), axes.shape[1] + 1), np.float32)  # the last column is the bias
        np.matmul(x, axes, out=self._z[:, :-1])
        self._z_squared = np.square(self._z)
        self._w: Floats = np.zeros((len(self._present), self._z.shape[1]), np.float32)
        self._logits: Floats = np.zeros((len(self._present), len(x)), np.float32)
        self._before = self._w, self._logits
        self._targets = (self._labels, np.arange(len(x)))

    def start_from(self, head: LinearHead) -> None:
        """Begin the next solve at `head`, which changes how long it takes and not its result."""
        weight, bias = head.weight[self._present], head.bias[self._present]
        self._w = np.column_stack([weight @ self._from_features, bias + weight @ self._centre])
        self._w = self._w.astype(np.float32)
        self._logits = self._w @ self._z.T
        self._before = self._w, self._logits

    def solve(self, penalty: float, weights: Floats | None = None) -> Probe:
        if not penalty > 0:
            raise DataError(f"the penalty must be above 0, not {penalty}")
        if len(self._present) > 1:
            self._descend(penalty, balanced_weights(self._labels, weights).astype(np.float32))
        weight = np.zeros((self._classes, len(self._centre)), np.float32)
        bias = np.full(self._classes, ABSENT_LOGIT, np.float32)
        weight[self._present] = self._w[:, :-1] @ self._to_features
        bias[self._present] = self._w[:, -1] - weight[self._present] @ self._centre
        return Probe(weight, bias, penalty)

    def _loss(
        self, w: Floats, logits: Floats, penalty: float, weights: Floats
    ) -> tuple[float, Floats]:
        """The objective, and the (classes, rows) probabilities."""
        p = logits - logits.max(axis=0)
        own = p[self._targets]
        total = exp_in_place(p).sum(axis=0)
        p /= total
        loss = weights.astype(np.float64) @ (np.log(total) - own)
        return float(loss + penalty / 2 * np.square(w[:, :-1]).sum(dtype=np.float64)), p

    def _gradient(self, p: Floats, penalty: float, weights: Floats) -> Floats:
        residual = p * weights
        residual[self._targets] -= weights
        gradient: Floats = residual @ self._z
        gradient[:, :-1] += penalty * self._w[:, :-1]
        return gradient

    def _preconditioner(
        self, p: Floats, penalty: float, weights: Floats
    ) -> Callable[[Floats], Floats]:
        curvature = p * (1 - p) * weights
        first, second = curvature @ self._z, curvature @ self._z_squared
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

    def _descend(self, penalty: float, weights: Floats) -> None:
        loss, p = self._start(penalty, weights)
        gradient = self._gradient(p, penalty, weights)
        history: deque[tuple[Floats, Floats, float]] = deque(maxlen=_MEMORY)
        for number in range(_MAX_STEPS):
            if number in (0, 3) or number % 20 == 0:
                precondition = self._preconditioner(p, penalty, weights)
            direction = _lbfgs_direction(gradient, history, precondition)
            slope = float(np.vdot(gradient, direction))
            if -slope < TOLERANCE * loss:
                return
            change = direction @ self._z.T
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
