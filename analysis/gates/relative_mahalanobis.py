"""Squared distance to the nearest class less that to all rows at once (Ren et al., 2021)."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats
from ..core.nodes import AddNode, across
from .base import Gate, GateInputs, Method
from .columns import skipping_middle
from .mahalanobis import Mahalanobis, of_training_rows


@dataclass(frozen=True)
class RelativeMahalanobis(Gate):
    """The covariance of all rows is the classes' own plus that of their means.

    Shrinking the two apart would leave them unequal wherever the rows are too few to say, and the
    score would then rank backwards. In the classes' space, `background` maps a row less `centre`
    onto the means' axes, scaled so that its square is what those means take off the distance.
    """

    classes: Mahalanobis
    centre: Floats
    background: Floats

    def apply(self, x: Floats) -> Floats:
        whitened = self.classes.whiten(x)
        white = whitened - self.centre
        to_all = np.vecdot(white, white) - np.square(white @ self.background).sum(axis=1)
        to_nearest = self.classes.to_nearest(whitened, whitened @ self.classes.means.T)
        return to_nearest - to_all  # type: ignore[no-any-return]

    def nodes(self, add: AddNode, x: str) -> str:
        white = add("Sub", self.classes.whiten_nodes(add, x), self.centre)
        nearest = self.classes.nodes(add, x)
        along = across(add, "SumSquare", add("MatMul", white, self.background))
        return add(
            "Sub", add("Mul", nearest, nearest), add("Sub", across(add, "SumSquare", white), along)
        )


def fit(given: GateInputs) -> Gate:
    classes = given.once(of_training_rows, False)
    shares = np.unique(given.labels, return_counts=True)[1] / len(given.labels)
    centre, dtype = shares @ classes.means, classes.means.dtype
    _, spread, axes = np.linalg.svd(np.sqrt(shares)[:, None] * (classes.means - centre), False)
    background = axes.T * (spread / np.sqrt(1 + spread**2))
    gate = RelativeMahalanobis(classes, centre.astype(dtype), background.astype(dtype))
    return skipping_middle(gate, given)


METHOD = Method("Relative Mahalanobis", fit)
