"""Whether a batch's answers are like those that the model was measured on. It needs no labels.

Each signal sorts the answers into categories, and the two samples' shares of them are compared by
a parametric bootstrap, which holds where a chi-squared table would not: 50 photos in 100 classes.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

FALSE_ALARM_RATE = 0.01
FEW_PHOTOS = 30
_DRAWS = 4999
_RANK_BINS = 20
_LABEL_FIRST = 10
# Past this, confidences near 1 differ only by the rounding of whatever computed them.
_CONFIDENCE_DECIMALS = 4

Array = NDArray[Any]
# From differences in shares (..., categories) and the pooled shares to (...,); larger is further.
Statistic = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Readings:
    """One value for each photo. A refused photo too has its top class and confidence."""

    gate_score: Array
    accepted: Array
    confidence: Array
    predicted: Array


@dataclass(frozen=True)
class Reference:
    """A sample of held-out answers.

    units: each row's group, such as a patient or a burst. Rows of one group are not independent.
    unit_size: the mean size of a photo's group, before the sample was drawn.
    """

    readings: Readings
    units: Array
    unit_size: float

    def to_json(self) -> dict[str, Any]:
        readings = self.readings
        return {
            "gate_score": [float(f"{score:.6g}") for score in readings.gate_score],
            "accepted": readings.accepted.astype(int).tolist(),
            "confidence": _rounded(readings.confidence).tolist(),
            "predicted": readings.predicted.tolist(),
            "units": np.unique(self.units, return_inverse=True)[1].tolist(),
            "unit_size": self.unit_size,
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        readings = Readings(**{name: np.array(fields[name]) for name in Readings.__annotations__})
        return cls(readings, np.array(fields["units"]), fields["unit_size"])


@dataclass(frozen=True)
class Signal:
    """One thing that can move, and its value in the reference and in the batch."""

    name: str
    what: str
    reference: float
    batch: float
    p_value: float

    @property
    def moved(self) -> bool:
        return self.p_value <= FALSE_ALARM_RATE

    def in_words(self) -> str:
        form = ".3g" if self.name == "gate_score" else ".1%"
        return f"{self.what} is {self.batch:{form}}, against {self.reference:{form}}"


@dataclass(frozen=True)
class Drift:
    """The p-values are Bonferroni-corrected. `label_first` holds row numbers in the batch."""

    n: int
    signals: list[Signal]
    label_first: list[int]

    @property
    def p_value(self) -> float:
        return min(signal.p_value for signal in self.signals)

    @property
    def drifted(self) -> bool:
        return any(signal.moved for signal in self.signals)

    def to_json(self) -> dict[str, Any]:
        signals = [asdict(signal) | {"moved": signal.moved} for signal in self.signals]
        return {"drifted": self.drifted, "p_value": self.p_value, "n": self.n, "signals": signals}

    def in_words(self) -> str:
        counted = f"(n = {self.n:,}, p = {self.p_value:.2g})"
        if self.drifted:
            moved = "; ".join(signal.in_words() for signal in self.signals if signal.moved)
            return (
                f"Drift {counted}: {moved}. The measured error rates may not hold for these "
                "photos, and only labels can tell."
            )
        few = f" With fewer than {FEW_PHOTOS} photos, only a large change would show."
        return f"No drift found {counted}.{few if self.n < FEW_PHOTOS else ''}"


def detect_drift(reference: Reference, batch: Readings, classes: list[str]) -> Drift:
    """The one verdict behind the `drift` command and the report.

    Only a change for the worse counts in scores, refusals and confidence: the reference comes from
    fits on fewer rows than the shipped model had, so fresh photos do a little better than it.
    """
    known, count = reference.readings, len(batch.predicted)
    scores = known.gate_score, batch.gate_score
    confidences = _rounded(known.confidence), _rounded(batch.confidence)
    refusals = 1 - known.accepted.astype(int), 1 - batch.accepted.astype(int)
    predictions = known.predicted, batch.predicted
    shares = [np.bincount(side, minlength=len(classes)) / len(side) for side in predictions]
    grown = int(np.argmax(shares[1] - shares[0]))
    outside, unsure = _rank_bins(*scores), _rank_bins(-confidences[0], -confidences[1])
    tests = [
        ("gate_score", "the median gate score", map(np.median, scores), outside, _rise),
        ("refused", "the share refused", map(np.mean, refusals), refusals, _rise),
        ("confidence", "the mean confidence", map(np.mean, confidences), unsure, _rise),
        (
            "class_mix",
            f"the share called {classes[grown]}",
            (side[grown] for side in shares),
            predictions,
            _chi_squared,
        ),
    ]
    signals = []
    for name, what, (before, now), categories, statistic in tests:
        p_value = _p_value(reference, *categories, statistic)
        bonferroni = min(len(tests) * p_value, 1)
        signals.append(Signal(name, what, float(before), float(now), bonferroni))
    oddest = np.lexsort((-batch.gate_score, -(outside[1] + unsure[1])))
    return Drift(count, signals, oddest[:_LABEL_FIRST].tolist())


def _rounded(confidence: Array) -> Array:
    return confidence.astype(float).round(_CONFIDENCE_DECIMALS)


def _rank_bins(known: Array, new: Array) -> tuple[Array, Array]:
    """Bins of equal counts, so that a rise in their mean is Wilcoxon's rank test."""
    edges = np.quantile(np.concatenate([known, new]), np.arange(1, _RANK_BINS) / _RANK_BINS)
    return np.searchsorted(edges, known), np.searchsorted(edges, new)


def _rise(difference: Array, pooled: Array) -> Array:
    return difference @ np.arange(len(pooled))


def _chi_squared(difference: Array, pooled: Array) -> Array:
    return np.asarray(difference[..., pooled > 0] ** 2 @ (1 / pooled[pooled > 0]))


def _p_value(reference: Reference, known: Array, new: Array, statistic: Statistic) -> float:
    """How often two samples from the pooled shares are as far apart.

    They are drawn at their effective sizes (Kish, 1965), taking the batch to come in bursts or
    groups as the reference did.
    """
    width = max(known.max(), new.max()) + 1
    counts = [np.bincount(side, minlength=width) for side in (known, new)]
    pooled = (counts[0] + counts[1]) / (len(known) + len(new))
    observed = statistic(counts[1] / len(new) - counts[0] / len(known), pooled)
    values = known[:, None] if statistic is _rise else np.eye(width, dtype=bool)[known]
    likeness, random = _intraclass_correlation(values, reference.units), np.random.default_rng(0)

    def shares(count: int, unit_size: float) -> Array:
        effective = max(round(count / (1 + (unit_size - 1) * likeness)), 1)
        return random.multinomial(effective, pooled, _DRAWS) / effective

    in_reference = np.bincount(reference.units)[reference.units].mean()
    by_chance = shares(len(new), min(reference.unit_size, len(new)))
    by_chance -= shares(len(known), in_reference)
    return float(1 + np.sum(statistic(by_chance, pooled) >= observed - 1e-12)) / (1 + _DRAWS)


def _intraclass_correlation(values: Array, units: Array) -> float:
    """The correlation of two rows of one unit, or 1 if it cannot be told. values: (rows, any)."""
    centred, sizes = values - values.mean(axis=0), np.bincount(units)
    sums = np.zeros((len(sizes), values.shape[1]))
    np.add.at(sums, units, centred)
    squares, pairs = np.sum(centred**2), np.sum(sizes * (sizes - 1))
    if not (squares and pairs):
        return 1.0
    return float(np.clip((np.sum(sums**2) - squares) / pairs / (squares / len(values)), 0, 1))
