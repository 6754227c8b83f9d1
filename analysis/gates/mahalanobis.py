"""Distance to the nearest class mean."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats, Matrix, as_labels, as_matrix, by_blocks, unit_rows
from ..core.covariance import Whitening, class_means, tied_whitening
from ..core.nodes import AddNode, across, unit_length
from ..heads.linear import LinearHead
from .base import Gate, GateInputs, Method
from .columns import skipping_middle


@dataclass(frozen=True)
class Mahalanobis(Gate):
    """min_c |whitening(x - centre) - means_c|, on unit-length x if `normalize`."""

    normalize: bool
    centre: Floats
    whitening: Whitening
    means: Floats

    def apply(self, x: Floats) -> Floats:
        distance: Floats = np.sqrt(by_blocks(self.squared, x, len(self.centre)))
        return distance

    def nodes(self, add: AddNode, x: str) -> str:
        return self.distance_nodes(add, self.whiten_nodes(add, x))

    def squared(self, block: Floats) -> Floats:
        white = self.whiten(block)
        return self.to_nearest(white, white @ self.means.T)

    def to_nearest(self, white: Floats, products: Floats) -> Floats:
        """The squared distance of whitened rows. It overwrites them and `products`, with means."""
        products -= np.einsum("ij,ij->i", self.means, self.means) / 2
        # Subtracting the winner itself avoids the cancellation in |x|^2 - 2 x.m + |m|^2.
        white -= self.means[products.argmax(axis=1)]
        return np.einsum("ij,ij->i", white, white)  # type: ignore[no-any-return]

    def distance_nodes(self, add: AddNode, white: str) -> str:
        closeness = LinearHead(self.means, -np.square(self.means).sum(axis=1) / 2).nodes(add, white)
        nearest = add("Gather", self.means, add("ArgMax", closeness, axis=1, keepdims=0))
        return across(add, "L2", add("Sub", white, nearest))

    def whiten_nodes(self, add: AddNode, x: str) -> str:
        centred = add("Sub", unit_length(add, x) if self.normalize else x, self.centre)
        return self.whitening.nodes(add, centred)

    def whiten(self, block: Floats) -> Floats:
        return self.whitening.apply((unit_rows(block) if self.normalize else block) - self.centre)


def fit_mahalanobis(
    features: Matrix | ArrayLike, labels: ArrayLike, normalize: bool = False
) -> Mahalanobis:
    """Distance to the nearest class mean under one shared covariance (Lee et al., 2018).

    features: (rows, width). labels: (rows,) class numbers. With `normalize`, rows are first scaled
    to unit length: Mahalanobis++ (Mueller and Hein, 2025).
    """
    matrix = as_matrix(features)
    labels = as_labels(labels, matrix.shape[0])
    means = class_means(matrix, labels, normalize)
    whitening, centre = tied_whitening(matrix, labels, means, normalize), means.mean(axis=0)
    return Mahalanobis(normalize, centre, whitening, whitening.apply(means - centre))


def of_training_rows(given: GateInputs, normalize: bool) -> Mahalanobis:
    return fit_mahalanobis(given.train, given.labels, normalize)


def fit(given: GateInputs, normalize: bool) -> Gate:
    return skipping_middle(given.once(of_training_rows, normalize), given)


METHOD = Method("Mahalanobis", partial(fit, normalize=False))
NORMALIZED = Method("Mahalanobis++", partial(fit, normalize=True))
