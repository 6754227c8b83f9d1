"""The probe's loss, its gradient, and an estimate of its curvature."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.special import entr

from ..core.arrays import Floats, Ints, Mask, exp_in_place
from ..core.threads import spread, stripes
from .lbfgs import Preconditioner
from .linear import ABSENT_LOGIT

_AXES, _ROWS_AN_AXIS = 64, 8
_STRIPE_VALUES = 100_000


@dataclass(frozen=True)
class ProbeRows:
    """z: standardised features, with a last column of ones for the bias.

    axes: (width, a few), the leading principal axes.
    squares: of each row's coordinates on those axes and, last, their mean on all the others.
    """

    z: Floats
    labels: Ints
    axes: Floats
    squares: Floats


def prepare_rows(x: Floats, labels: Ints) -> ProbeRows:
    """The axes come from a randomised SVD (Halko, Martinsson and Tropp, 2011)."""
    count = max(min(_AXES, len(x) // _ROWS_AN_AXIS, x.shape[1] - 1), 1)
    sample = x[:: max(len(x) // 2048, 1)]
    axes = sample.T @ np.random.default_rng(0).standard_normal((len(sample), count), np.float32)
    axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
    along = sample @ axes
    axes = axes @ np.linalg.eigh(along.T @ along)[1]
    squares = np.square(x @ axes)
    rest = (np.einsum("ij,ij->i", x, x) - squares.sum(axis=1)) / max(min(x.shape) - count, 1)
    z = np.column_stack([x, np.ones(len(x), np.float32)])
    return ProbeRows(z, labels, axes, np.column_stack([squares, rest.clip(0)]))


class ProbeLoss:
    """The objectives of several probes, whose parameters are (probes, classes, width + 1).

    weights: (probes, 1, rows). ridge: (probes, 1, width + 1), the penalty on each parameter.
    learnt: (probes, classes, 1), false for a class of which the probe has no rows.
    smoothing: the share of each label that is spread evenly over the classes that are learnt.
    """

    def __init__(
        self, rows: ProbeRows, weights: Floats, ridge: Floats, learnt: Mask, smoothing: float
    ) -> None:
        self._rows, self._weights, self._ridge, self._learnt = rows, weights, ridge, learnt
        classes = learnt.sum(axis=1, keepdims=True).clip(1).astype(np.float32)
        self._even = learnt / classes
        self._own_target, self._base_target = 1 - smoothing, smoothing * self._even
        # Taken off the loss, so that a perfect fit has none and the tolerance stays a share of it.
        each = smoothing / classes
        self._entropy = entr(self._own_target + each) + (classes - 1) * entr(each)
        self._stripes = stripes(len(rows.z), max(_STRIPE_VALUES // learnt.size, 256))
        self._p: dict[int, Floats] = {}

    def evaluate(self, w: Floats) -> tuple[Floats, Floats]:
        masked = w.copy()
        masked[..., -1:] += np.where(self._learnt, 0, ABSENT_LOGIT)

        def terms(run: slice) -> tuple[Floats, Floats]:
            z, weights = self._rows.z[run], self._weights[..., run]
            own = np.s_[:, self._rows.labels[run], np.arange(len(z))]
            p = self._p[run.start] = _times(masked, z.T)
            p -= p.max(axis=1, keepdims=True)
            target_logits = self._own_target * p[own][:, None] + self._base_target.mT @ p
            totals = exp_in_place(p).sum(axis=1, keepdims=True)
            p /= totals
            residuals = p - self._base_target
            residuals[own] -= self._own_target
            residuals *= weights
            losses = weights * (np.log(totals) - target_logits - self._entropy)
            return losses.sum(axis=2, keepdims=True, dtype=np.float64), _times(residuals, z)

        loss, gradient = self._summed(terms)
        pull = self._ridge * w
        return loss + (pull * w).sum(axis=(1, 2), keepdims=True) / 2, gradient + pull

    def preconditioner(self) -> Preconditioner:
        """A class's curvature is close to one term for its mean, plus a diagonal in the axes.

        Dividing by that cuts the steps several times over.
        """
        rows, axes = self._rows, self._rows.axes

        def moments(run: slice) -> tuple[Floats, Floats]:
            p = self._p[run.start]
            curvature = p * (1 - p) * self._weights[..., run]
            return _times(curvature, rows.z[run]), _times(curvature, rows.squares[run])

        first, second = self._summed(moments)
        mass = first[..., -1:] + 1e-12
        mean = first[..., :-1] / mass
        second[..., :-1] -= mass * np.square(_times(mean, axes))
        inverse = 1 / (second.clip(0) + np.median(self._ridge, axis=2, keepdims=True))
        elsewhere, on_axes = inverse[..., -1:], inverse[..., :-1] - inverse[..., -1:]

        def apply(gradient: Floats) -> Floats:
            centred = gradient[..., :-1] - mean * gradient[..., -1:]
            weight = centred * elsewhere + _times(_times(centred, axes) * on_axes, axes.T)
            bias = gradient[..., -1:] / mass - np.vecdot(mean, weight)[..., None]
            step = np.concatenate([weight, bias], axis=2)
            # Adding one vector to every class changes no probability, so the optimum has none.
            step -= self._even.mT @ step
            step *= self._learnt
            return step

        return apply

    def _summed(self, terms: Callable[[slice], tuple[Floats, Floats]]) -> list[Floats]:
        return [reduce(np.add, one) for one in zip(*spread(terms, self._stripes), strict=True)]


def _times(stack: Floats, matrix: Floats) -> Floats:
    """`stack @ matrix` as one product, which is several times faster than one for each probe."""
    return (stack.reshape(-1, len(matrix)) @ matrix).reshape(*stack.shape[:2], -1)
