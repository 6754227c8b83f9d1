"""Gates that measure how far a row's features lie from the training rows. Larger is further."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats, Ints, Matrix, as_labels, as_matrix, by_blocks, loaded, unit_rows
from .covariance import class_means, tied_spread, whitening

_STRIPES = 4


@dataclass(frozen=True)
class Mahalanobis:
    """min_c |(x - centre) whitening - means_c|, on unit-length x if `normalize`."""

    normalize: bool
    centre: Floats
    whitening: Floats
    means: Floats

    def score(self, features: Matrix | ArrayLike) -> Floats:
        return np.sqrt(by_blocks(self.squared, features, len(self.centre)))

    def squared(self, block: Floats) -> Floats:
        white = self._whiten((unit_rows(block) if self.normalize else block) - self.centre)
        closeness = white @ self.means.T
        closeness -= np.einsum("ij,ij->i", self.means, self.means) / 2
        # Subtracting the winner itself avoids the cancellation in |x|^2 - 2 x.m + |m|^2.
        white -= self.means[closeness.argmax(axis=1)]
        return np.einsum("ij,ij->i", white, white)  # type: ignore[no-any-return]

    def _whiten(self, centred: Floats) -> Floats:
        """Stripes of columns skip most of the triangle's zeros."""
        white = np.empty(centred.shape, np.result_type(centred, self.whitening))
        edges = np.linspace(0, len(self.centre), _STRIPES + 1).astype(int)
        for start, end in pairwise(edges):
            np.matmul(centred[:, :end], self.whitening[:end, start:end], out=white[:, start:end])
        return white


def fit_mahalanobis(
    features: Matrix | ArrayLike, labels: ArrayLike, normalize: bool = False
) -> Mahalanobis:
    """Distance to the nearest class mean under one shared covariance (Lee et al., 2018).

    features: (rows, width). labels: (rows,) class numbers. With `normalize`, rows are first scaled
    to unit length: Mahalanobis++ (Mueller and Hein, 2025).
    """
    matrix = as_matrix(features)
    spread = tied_spread(matrix, as_labels(labels, matrix.shape[0]), normalize)
    centre = spread.means.mean(axis=0)
    whitener = whitening(spread.covariance).astype(centre.dtype, order="C")
    return Mahalanobis(normalize, centre, whitener, (spread.means - centre) @ whitener)


@dataclass(frozen=True)
class RelativeMahalanobis:
    """Squared distance to the nearest class less that to all rows at once (Ren et al., 2021)."""

    classes: Mahalanobis
    background: Mahalanobis

    def score(self, features: Matrix | ArrayLike) -> Floats:
        return by_blocks(lambda x: self.classes.squared(x) - self.background.squared(x), features)


@dataclass(frozen=True)
class Neighbour:
    """Distance from unit-length x to the k-th nearest of the unit-length rows `bank`."""

    bank: Floats
    k: int

    def score(self, features: Matrix | ArrayLike) -> Floats:
        return by_blocks(self._distance, features, self.bank.shape[1])

    def _distance(self, block: Floats) -> Floats:
        cosines = unit_rows(block) @ self.bank.T
        cosines.partition(-self.k, axis=1)
        return np.sqrt(np.maximum(2 - 2 * cosines[:, -self.k], 0))


def fit_knn(features: Matrix, k: int = 10) -> Neighbour:
    """Deep nearest neighbours (Sun, Ming, Zhu and Li, 2022)."""
    return Neighbour(unit_rows(loaded(features)), min(k, features.shape[0]))


@dataclass(frozen=True)
class NearestMean:
    """One minus the cosine to the nearest class direction. directions: (classes, width)."""

    directions: Floats

    def score(self, features: Matrix | ArrayLike) -> Floats:
        return by_blocks(lambda x: 1 - (unit_rows(x) @ self.directions.T).max(axis=1), features)


def fit_nearest_mean(features: Matrix, labels: Ints) -> NearestMean:
    return NearestMean(unit_rows(class_means(features, labels, normalize=True)))
