"""The length of a row, which the other scores ignore or even reward.

Features that were scaled in another way than the training rows point in a familiar direction, and
a longer row has a higher top logit.
"""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats
from ..core.nodes import AddNode, across
from .base import Gate

# In a standardised sum's units, where thresholds lie near 3.
_SCORE_A_DOUBLING = 10.0
_TINY = 1e-30


@dataclass(frozen=True)
class Length(Gate):
    """Zero at half of `shortest` and at twice `longest`, and 10 more for each doubling beyond."""

    shortest: float
    longest: float

    def apply(self, x: Floats) -> Floats:
        doublings = np.log2(np.maximum(np.linalg.norm(x, axis=1), _TINY))
        low, high = self._limits
        return _SCORE_A_DOUBLING * np.maximum(low - doublings, doublings - high)  # type: ignore[no-any-return]

    def nodes(self, add: AddNode, x: str) -> str:
        doublings = add("Div", add("Log", add("Max", across(add, "L2", x), _TINY)), np.log(2))
        low, high = self._limits
        beyond = add("Max", add("Sub", low, doublings), add("Sub", doublings, high))
        return add("Mul", beyond, _SCORE_A_DOUBLING)

    @property
    def _limits(self) -> list[float]:
        return np.log2(np.maximum([self.shortest / 2, self.longest * 2], _TINY)).tolist()  # type: ignore[no-any-return]


def fit_length(x: Floats) -> Length:
    lengths = np.linalg.norm(x, axis=1)
    return Length(float(lengths.min()), float(lengths.max()))
