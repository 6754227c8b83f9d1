"""Class means and shrunk covariances, accumulated a block at a time."""

from dataclasses import dataclass

import numpy as np

from .arrays import Floats, Ints, Matrix, blocks, unit_rows


@dataclass(frozen=True)
class Spread:
    """means: (classes present, width). covariance: (width, width) of the residuals about them."""

    means: Floats
    covariance: Floats


def class_means(features: Matrix, labels: Ints, normalize: bool) -> Floats:
    """The mean row of each class that has any, in class order."""
    _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), features.shape[1]))
    for rows, block in blocks(features):
        order = np.argsort(labels[rows], kind="stable")
        present, starts = np.unique(labels[rows][order], return_index=True)
        ordered = (unit_rows(block) if normalize else block)[order]
        for label, members in zip(present, np.split(ordered, starts[1:]), strict=True):
            sums[label] += members.sum(axis=0, dtype=np.float64)
    return (sums / counts[:, None]).astype(block.dtype)


def tied_spread(features: Matrix, labels: Ints, normalize: bool) -> Spread:
    """One covariance of within-class residuals, shrunk as in Ledoit and Wolf (2004).

    (1 - s) S + s m I, where m = tr(S) / d and s = (mean |r|^4 - |S|^2) / (n |S - m I|^2).
    """
    means = class_means(features, labels, normalize)
    labels = np.unique(labels, return_inverse=True)[1]
    n, width = features.shape
    scatter, fourth = np.zeros((width, width)), 0.0
    for rows, block in blocks(features):
        residuals = (unit_rows(block) if normalize else block) - means[labels[rows]]
        scatter += residuals.T @ residuals
        fourth += np.square(np.einsum("ij,ij->i", residuals, residuals), dtype=np.float64).sum()
    scatter /= n
    scale, squared = np.trace(scatter) / width, np.vdot(scatter, scatter)
    if scale == 0:  # one row a class: all that is left is the distance between classes
        return Spread(means, np.eye(width) * (float(means.var(axis=0).mean()) or 1.0))
    distance = squared - width * scale**2
    shrinkage = (fourth / n - squared) / (n * distance) if distance > 0 else 1.0
    # The floor keeps the matrix positive definite against the rounding of the products above.
    shrinkage = np.clip(shrinkage, max(float(np.finfo(means.dtype).eps) * width, 1e-9), 1)
    scatter *= 1 - shrinkage
    scatter[np.diag_indices(width)] += shrinkage * scale
    return Spread(means, scatter)


def whitening(covariance: Floats) -> Floats:
    """The upper triangular W for which |x W|^2 = x covariance^-1 x."""
    from scipy.linalg import cholesky, lapack  # slow to import, and a rerun never needs it

    inverse: Floats = lapack.dtrtri(cholesky(covariance, check_finite=False))[0]
    return inverse
