"""The probe for more rows than fit in memory, in a few passes over all of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Floats, Ints, Matrix, softmax
from ..core.covariance import class_means, within_class_scatter
from ..core.threads import spread, stripes
from .probe import Probe, balanced_weights, floored, probe_of

# In standardised units: added to every variance, for the start and for the steps' direction.
_DAMPING = 1.0
_RATE, _MOMENTUM, _MEMORY = 3e-3, 0.9, 0.99
_BATCH = 1024
_RUN, _RUNS_IN_MEMORY = 32, 1024


@dataclass(frozen=True)
class WhitenedHead:
    """`w` times [(x - centre) axes, 1], for the classes `present`.

    `ridge` turns the squares of `w` into those of the weights on standardised features.
    """

    present: Ints
    classes: int
    centre: Floats
    axes: Floats
    ridge: Floats
    w: Floats

    def probe(self, penalty: float) -> Probe:
        weight, bias = self.w[:, :-1] @ self.axes.T, self.w[:, -1]
        return probe_of(self.present, self.classes, weight, bias - weight @ self.centre, penalty)

    def gradient(self, x: Floats, numbers: Ints, weights: Floats) -> Floats:
        """Of the weighted NLL of some rows; `numbers` are their classes' places in `present`."""
        # Whitening is a product with `axes` for each row, or else two for each class.
        by_class = 2 * len(self.w) < len(x)
        w = self.w[:, :-1] @ self.axes.T if by_class else self.w[:, :-1]

        def term(run: slice) -> Floats:
            z = x[run] - self.centre if by_class else (x[run] - self.centre) @ self.axes
            residual = softmax(z @ w.T + self.w[:, -1])
            residual[np.arange(len(z)), numbers[run]] -= 1
            residual *= weights[run, None]
            part = np.empty_like(self.w)
            np.matmul(residual.T, z, out=part[:, :-1])
            part[:, -1] = residual.sum(axis=0)
            return part

        gradient, *others = spread(term, stripes(len(x), 256, 4))
        for other in others:
            gradient += other
        if by_class:
            gradient[:, :-1] = gradient[:, :-1] @ self.axes
        return gradient


def fit_discriminant(
    features: Matrix, labels: Ints, classes: int, n_middle: int = 0
) -> WhitenedHead:
    """Linear discriminant analysis with equal priors, from class sums and one scatter matrix."""
    present, numbers = np.unique(labels, return_inverse=True)
    means = class_means(features, labels, normalize=False)
    covariance = within_class_scatter(features, numbers, means, normalize=False)[0].astype(float)
    scale = floored(np.sqrt(covariance.diagonal() + means.var(axis=0)), n_middle)
    within, vectors = np.linalg.eigh(covariance / scale / scale[:, None])
    centre, axes = means.mean(axis=0), vectors / scale[:, None]
    rotated = (means - centre) @ axes
    white = 1 / np.sqrt(within + rotated.var(axis=0) + _DAMPING)
    weight = rotated / (within + _DAMPING)
    w = np.column_stack([weight / white, -(weight * rotated).sum(axis=1) / 2])
    arrays = (centre, axes * white, np.append(white**2, 0), w)
    return WhitenedHead(present, classes, *(one.astype(np.float32) for one in arrays))


def descend(
    start: WhitenedHead, features: Matrix, labels: Ints, penalty: float, passes: int
) -> WhitenedHead:
    """`fit_probe`'s objective by stochastic gradient descent, at a rate that falls to zero.

    Each class's step is scaled by its own recent gradients, as in Adam (Kingma and Ba, 2015).
    """
    head, numbers = replace(start, w=start.w.copy()), np.searchsorted(start.present, labels)
    weights = (balanced_weights(numbers) * len(labels) / _BATCH).astype(np.float32)
    velocity, squares = np.zeros_like(head.w), np.zeros((len(head.w), 1), np.float32)
    left = total = passes * len(labels)
    for step, (rows, x) in enumerate(_batches(features, passes), 1):
        gradient = head.gradient(x, numbers[rows], weights[rows]) + penalty * head.ridge * head.w
        velocity *= _MOMENTUM
        velocity += gradient
        squares += (1 - _MEMORY) * (np.square(gradient).mean(axis=1, keepdims=True) - squares)
        size = np.sqrt(squares / (1 - _MEMORY**step) + 1e-14)
        head.w[:] -= _RATE * left / total / size * velocity
        left -= len(rows)
    return head


def _batches(features: Matrix, passes: int) -> Iterator[tuple[Ints, Floats]]:
    """Shuffled rows. A file that is sorted by class is read in short runs from all over it."""
    n, random = features.shape[0], np.random.default_rng(0)
    starts = np.arange(0, n, _RUN)
    loads = math.ceil(len(starts) / _RUNS_IN_MEMORY)
    x = np.empty((min(n, _RUN * _RUNS_IN_MEMORY), features.shape[1]), np.float32)
    for first in np.concatenate([random.permutation(loads) for _ in range(passes)]):
        runs = [slice(start, min(start + _RUN, n)) for start in starts[first::loads].tolist()]
        for place, run in enumerate(runs):  # only the last can be short
            x[place * _RUN :][: run.stop - run.start] = features[run]
        rows = np.concatenate([np.arange(run.start, run.stop) for run in runs])
        for batch in np.array_split(random.permutation(len(rows)), math.ceil(len(rows) / _BATCH)):
            yield rows[batch], x[batch]
