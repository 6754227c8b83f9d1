"""Every gate behind one interface. A new gate is one entry of `METHODS`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats, Ints, Matrix
from .distance_gates import (
    Mahalanobis,
    RelativeMahalanobis,
    fit_knn,
    fit_mahalanobis,
    fit_nearest_mean,
)
from .errors import DataError
from .heads import LinearHead
from .logit_gates import Energy, LogOdds, MaxSoftmax, fit_vim

# Fixed here and never searched. docs/method.md says which rows were in view when they were chosen.
BLEND_SOFTENING = 3.0
BLEND_WEIGHTS = (0.6, 0.4)


class Gate(Protocol):
    def score(self, features: Matrix | ArrayLike) -> Floats:
        """(rows, width) to (rows,). Larger means further outside."""


@dataclass(frozen=True)
class Blend:
    """offset + sum_i scales_i parts_i(x)."""

    parts: list[Gate]
    scales: list[float]
    offset: float

    def score(self, features: Matrix | ArrayLike) -> Floats:
        scaled = [k * part.score(features) for k, part in zip(self.scales, self.parts, strict=True)]
        return np.sum(scaled, axis=0) + self.offset  # type: ignore[no-any-return]


def fit_blend(parts: list[Gate], weights: tuple[float, ...], held_out: Matrix) -> Blend:
    """A weighted sum of the parts, each standardised on inside rows that did not fit it."""
    scores = [part.score(held_out) for part in parts]
    scales = [w / (float(s.std()) or 1.0) for w, s in zip(weights, scores, strict=True)]
    offset = -sum(scale * float(s.mean()) for scale, s in zip(scales, scores, strict=True))
    return Blend(parts, scales, offset)


@dataclass(frozen=True)
class Material:
    """What gates are fitted from. Outside rows are never among it.

    `bank` is a bounded sample of `train`. `unused` holds the backbone's rows not in `head`.
    """

    train: Matrix
    labels: Ints
    bank: Matrix
    validation: Matrix
    head: LinearHead
    unused: LinearHead | None

    @cached_property
    def mahalanobis(self) -> Mahalanobis:
        return fit_mahalanobis(self.train, self.labels)

    def log_odds(self, softening: float) -> LogOdds:
        if self.unused is None:
            raise DataError("log-odds need the backbone's own head, with rows left over")
        return LogOdds(self.head, self.unused, softening)


Need = Literal["training rows", "unused rows in the backbone's own head", "10 validation rows"]


@dataclass(frozen=True)
class Method:
    title: str
    fit: Callable[[Material], Gate]
    needs: tuple[Need, ...] = ("training rows",)

    def lacks(self, material: Material) -> list[Need]:
        present: dict[Need, bool] = {
            "training rows": len(material.labels) > 0,
            "unused rows in the backbone's own head": material.unused is not None,
            "10 validation rows": material.validation.shape[0] >= 10,
        }
        return [need for need in self.needs if not present[need]]


def _relative(material: Material) -> Gate:
    background = fit_mahalanobis(material.train, np.zeros_like(material.labels))
    return RelativeMahalanobis(material.mahalanobis, background)


def _blend(material: Material) -> Gate:
    nearest = fit_nearest_mean(material.train, material.labels)
    return fit_blend(
        [material.log_odds(BLEND_SOFTENING), nearest], BLEND_WEIGHTS, material.validation
    )


METHODS = {
    "mahalanobis": Method("Mahalanobis", lambda m: m.mahalanobis),
    "mahalanobis++": Method("Mahalanobis++", lambda m: fit_mahalanobis(m.train, m.labels, True)),
    "relative_mahalanobis": Method("Relative Mahalanobis", _relative),
    "knn": Method("kNN", lambda m: fit_knn(m.bank)),
    "vim": Method("ViM", lambda m: fit_vim(m.bank, m.head)),
    "max_softmax": Method("Max softmax", lambda m: MaxSoftmax(m.head), ()),
    "energy": Method("Energy", lambda m: Energy(m.head), ()),
    "log_odds": Method(
        "Unused-row log-odds",
        lambda m: m.log_odds(1.0),
        ("unused rows in the backbone's own head",),
    ),
    "blend": Method(
        "Blend",
        _blend,
        ("training rows", "unused rows in the backbone's own head", "10 validation rows"),
    ),
}
_BY_PREFERENCE = ("blend", "mahalanobis++", "log_odds", "max_softmax")


def default_method(material: Material) -> str:
    return next(name for name in _BY_PREFERENCE if not METHODS[name].lacks(material))
