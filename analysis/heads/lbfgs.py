"""L-BFGS (Nocedal, 1980) for several independent problems that are cheaper to evaluate together.

Arrays have the shape (problems, rows, columns), and a number for each problem is (problems, 1, 1).
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ..core.arrays import Floats

_MAX_STEPS = 500
_MEMORY = 5
_SUFFICIENT_DECREASE = 1e-4
_SHORTEST_STEP = 1e-4  # if none this long lowers the loss, float32 has no more to give

Preconditioner = Callable[[Floats], Floats]


class Objective(Protocol):
    def evaluate(self, w: Floats) -> tuple[Floats, Floats]:
        """The losses, which must be positive, and their gradients."""

    def preconditioner(self) -> Preconditioner:
        """Multiplies by an estimate of the inverse Hessian at the last point evaluated."""


class _Step(NamedTuple):
    move: Floats
    gradient_change: Floats
    inverse_curvature: Floats


def minimise(objective: Objective, w: Floats, tolerance: float) -> Floats:
    """Each problem stops when a step would lower its loss by under the share `tolerance`."""
    loss, gradient = objective.evaluate(w)
    history: deque[_Step] = deque(maxlen=_MEMORY)
    length = np.ones_like(loss, w.dtype)
    for number in range(_MAX_STEPS):
        if number in (0, 3) or number % 20 == 0:
            precondition = objective.preconditioner()
        direction = _direction(gradient, history, precondition)
        slope = _dot(gradient, direction)
        length[(-slope <= tolerance * loss) | (length < _SHORTEST_STEP)] = 0
        if not length.any():
            break
        move = length * direction
        new_loss, new_gradient = objective.evaluate(w + move)
        # A step that is taken back still shows the curvature.
        change = new_gradient - gradient
        history.append(_Step(move, change, _reciprocal(_dot(move, change), otherwise=0)))
        lower = (length > 0) & (new_loss <= loss + _SUFFICIENT_DECREASE * length * slope)
        w, loss = w + lower * move, np.where(lower, new_loss, loss)
        gradient = np.where(lower, new_gradient, gradient)
        length = np.where(lower, 1, length / 2)
    return w


def _direction(gradient: Floats, history: deque[_Step], precondition: Preconditioner) -> Floats:
    """The two-loop recursion."""
    q, alphas = -gradient, []
    for move, change, rho in reversed(history):
        alphas.append(rho * _dot(move, q))
        q -= alphas[-1] * change
    q = precondition(q)
    if history:
        _, change, rho = history[-1]
        q *= _reciprocal(rho * _dot(change, precondition(change)), otherwise=1)
    for (move, change, rho), alpha in zip(history, reversed(alphas), strict=True):
        q += (alpha - rho * _dot(change, q)) * move
    return q


def _dot(a: Floats, b: Floats) -> Floats:
    return a.reshape(len(a), 1, -1) @ b.reshape(len(b), -1, 1)


def _reciprocal(values: Floats, otherwise: float) -> Floats:
    return np.divide(1, values, out=np.full_like(values, otherwise), where=values > 1e-30)
