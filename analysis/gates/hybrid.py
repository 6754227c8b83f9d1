"""The default gate: Mahalanobis++, the angle to the nearest class, and minus the top logit.

The distance keeps unrelated pictures out. A class that resembles the known ones lies among them,
but points at none, and the other two terms see that. Where the backbone has outputs for the classes
and for other things, those are better evidence. So the blend joins in, weighted by their skill and
by the share of them that is unused: a few spare outputs say little about all other things.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.arrays import Floats, by_blocks, loaded, unit_rows
from ..core.nodes import AddNode, across
from ..heads.linear import LinearHead, skill
from ..heads.probe import standardiser
from . import blend
from .base import Gate, GateInputs, Method, Need
from .blend import NearestMean
from .columns import skipping_middle
from .length import fit_length
from .mahalanobis import Mahalanobis, of_training_rows
from .weighted_sum import WeightedSum


@dataclass(frozen=True)
class DistanceAndAngle(Gate):
    """Two terms from one whitening and one product with the class means. Alone, the distance."""

    space: Mahalanobis

    def apply(self, x: Floats) -> Floats:
        return self.space.apply(x)

    def nodes(self, add: AddNode, x: str) -> str:
        return self.space.nodes(add, x)

    @cached_property
    def _angle(self) -> NearestMean:
        return NearestMean(unit_rows(self.space.means))

    def terms(self, x: Floats) -> list[Floats]:
        white, means = self.space.whiten(x), self.space.means
        products, lengths = white @ means.T, np.sqrt(np.einsum("ij,ij->i", means, means))
        nearest = (products / np.where(lengths > 0, lengths, 1)).argmax(axis=1)
        angle = self._angle.from_nearest(unit_rows(white), nearest)
        return [np.sqrt(self.space.to_nearest(white, products)), angle]

    def term_nodes(self, add: AddNode, x: str) -> list[str]:
        white = self.space.whiten_nodes(add, x)
        return [self.space.distance_nodes(add, white), self._angle.nodes(add, white)]


@dataclass(frozen=True)
class TopLogit(Gate):
    head: LinearHead

    def apply(self, x: Floats) -> Floats:
        return -self.head.apply(x).max(axis=1)  # type: ignore[no-any-return]

    def nodes(self, add: AddNode, x: str) -> str:
        return add("Neg", across(add, "Max", self.head.nodes(add, x)))


def fit(given: GateInputs) -> WeightedSum:
    distance, bank = given.once(of_training_rows, True), loaded(given.bank)
    if len(given.head.bias) == 1:  # there is no angle to take, and no logit to compare
        return WeightedSum([skipping_middle(distance, given)], [1.0], floor=fit_length(bank))
    # Equal lengths in standardised features, or a class with long weights would always seem near.
    lengths = np.linalg.norm(given.head.weight * standardiser(bank, given.n_middle)[1], axis=1)
    lengths = np.where(lengths > 0, lengths, 1)
    margins = LinearHead(given.head.weight / lengths[:, None], given.head.bias / lengths)
    parts = [skipping_middle(DistanceAndAngle(distance), given), TopLogit(margins)]
    gate = WeightedSum(parts, [1 / 3] * 3, floor=fit_length(bank))
    if blend.METHOD.lacks(given):
        return gate
    unused_share = len(given.unused.bias) / (len(given.unused.bias) + len(given.own.bias))
    own = LinearHead(given.own.weight[:, : given.train.shape[1]], given.own.bias)
    predicted = by_blocks(lambda block: own.apply(block).argmax(axis=1), given.train)
    own_skill = skill(predicted, given.labels, len(given.own.bias))
    return gate.plus(given.once(blend.fit), unused_share * own_skill)


METHOD = Method("Hybrid", lambda given: given.once(fit), (Need.TRAINING, Need.CALIBRATION))
