"""Class means and shrunk covariances, at a cost that follows the smaller of rows and width."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .arrays import Floats, Ints, Matrix, loaded, sum_blocks, unit_rows
from .nodes import AddNode

_STRIPES = 4
_SCATTER_ROWS = 4096  # each block costs several passes over a (width, width) matrix
_LAPACK_WIDTH = 48
_LOW_RANK_SHARE = 0.37  # of the width: with fewer rows, their own products are the faster road
_ROUNDING_ERRORS = 100


@dataclass(frozen=True)
class Triangular:
    """x `matrix`, which is upper triangular."""

    matrix: Floats

    def apply(self, x: Floats) -> Floats:
        """Stripes of columns skip most of the triangle's zeros."""
        white = np.empty(x.shape, np.result_type(x, self.matrix))
        for start, end in pairwise(np.linspace(0, len(self.matrix), _STRIPES + 1).astype(int)):
            np.matmul(x[:, :end], self.matrix[:end, start:end], out=white[:, start:end])
        return white

    def nodes(self, add: AddNode, x: str) -> str:
        return add("MatMul", x, self.matrix)


@dataclass(frozen=True)
class LowRank:
    """scale (x - x axes^T axes), for a covariance that is a sphere but along a few `axes`."""

    axes: Floats
    scale: float

    def apply(self, x: Floats) -> Floats:
        return self.scale * (x - x @ self.axes.T @ self.axes)

    def nodes(self, add: AddNode, x: str) -> str:
        along = add("MatMul", add("Gemm", x, self.axes, transB=1), self.axes)
        return add("Mul", add("Sub", x, along), self.scale)


Whitening = Triangular | LowRank


def principal_axes(x: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues of x^T x, falling, and its axes as rows: as many as the rank, at the most."""
    if len(x) >= x.shape[1]:
        values, vectors = np.linalg.eigh(x.T @ x)
        return values[::-1].clip(0), vectors.T[::-1]
    precise = x.astype(np.float64, copy=False)
    values, vectors = np.linalg.eigh(precise @ precise.T)
    kept = np.flatnonzero(values > 1e-10 * values[-1])[::-1]
    mixtures = vectors[:, kept] / np.sqrt(values[kept])
    return values[kept].astype(x.dtype), mixtures.T.astype(x.dtype) @ x


def class_means(features: Matrix, labels: Ints, normalize: bool) -> Floats:
    """The mean row of each class that has any, in class order."""
    from scipy.sparse import csc_array  # slow to import, and a rerun never needs it

    _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)

    def sums(rows: slice, block: Floats) -> Floats:
        n = len(block)
        members = csc_array((np.ones(n), labels[rows], np.arange(n + 1)), (len(counts), n))
        return np.asarray(members @ (unit_rows(block) if normalize else block))

    dtype = np.float64 if features[:1].dtype == np.float64 else np.float32
    return (sum_blocks(sums, features) / counts[:, None]).astype(dtype)


def within_class_scatter(
    features: Matrix, labels: Ints, means: Floats, normalize: bool
) -> tuple[Floats, Floats]:
    """The covariance of the rows about means[labels], and each row's squared distance from that."""
    lengths = np.empty(len(labels))

    def scatter(rows: slice, block: Floats) -> Floats:
        residuals = (unit_rows(block) if normalize else block) - means[labels[rows]]
        lengths[rows] = np.einsum("ij,ij->i", residuals, residuals)
        return residuals.T @ residuals

    return sum_blocks(scatter, features, _SCATTER_ROWS) / len(labels), lengths


def tied_whitening(features: Matrix, labels: Ints, means: Floats, normalize: bool) -> Whitening:
    """Make a sphere of the within-class covariance, shrunk as in Ledoit and Wolf (2004).

    (1 - s) S + s m I, where m = tr(S) / d and s = (mean |r|^4 - |S|^2) / (n |S - m I|^2).
    """
    labels, (n, width) = np.unique(labels, return_inverse=True)[1], features.shape
    if few := n <= _LOW_RANK_SHARE * width:
        x = loaded(features)
        residuals = (unit_rows(x) if normalize else x) - means[labels]
        values, axes = principal_axes(residuals)
        values, lengths = values.astype(float) / n, np.square(residuals).sum(axis=1, dtype=float)
    else:
        values, lengths = within_class_scatter(features, labels, means, normalize)
    scale, squared = lengths.mean() / width, np.square(values).sum(dtype=float)
    if scale == 0:  # one row a class: all that is left is the distance between classes
        return LowRank(0 * means[:1], (float(means.var(axis=0).mean()) or 1.0) ** -0.5)
    distance = squared - width * scale**2
    shrinkage = (np.square(lengths).mean() - squared) / (n * distance) if distance > 0 else 1.0
    # The floor keeps the matrix positive definite against the rounding of the products above.
    rounding = _ROUNDING_ERRORS * float(np.finfo(means.dtype).eps) * np.sqrt(squared)
    shrinkage = np.clip(shrinkage, max(rounding / scale, 1e-9), 1)
    values *= 1 - shrinkage
    if few:
        taken = 1 - np.sqrt(shrinkage * scale / (values + shrinkage * scale))
        return LowRank(
            (np.sqrt(taken)[:, None] * axes).astype(means.dtype), float(shrinkage * scale) ** -0.5
        )
    values[np.diag_indices(width)] += shrinkage * scale
    return Triangular(inverse_root(values.astype(means.dtype, copy=False)))


def inverse_root(matrix: Floats) -> Floats:
    """The upper triangular U with U U^T = matrix^-1, by halves.

    NumPy has no triangular inverse. SciPy's holds the interpreter lock, and runs on a second BLAS
    whose threads compete with NumPy's.
    """
    if len(matrix) <= _LAPACK_WIDTH:
        return np.triu(np.linalg.inv(np.linalg.cholesky(matrix).T))
    half, root = len(matrix) // 2, np.zeros_like(matrix)
    first = root[:half, :half] = inverse_root(matrix[:half, :half])
    cross = first.T @ matrix[:half, half:]
    second = root[half:, half:] = inverse_root(matrix[half:, half:] - cross.T @ cross)
    root[:half, half:] = -(first @ (cross @ second))
    return root
