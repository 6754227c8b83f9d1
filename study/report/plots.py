"""A plot's geometry, in percent of its frame, so that it fits any width and its text any theme."""

import math
from typing import NamedTuple

from lastlayer.analysis.statistics.intervals import Estimate

from ..results.document import Plot, Series

_MOST_TICKS = 5


class Scale(NamedTuple):
    low: float
    high: float
    ticks: dict[float, str]

    def across(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def down(self, value: float) -> float:
        return round(100 - self.across(value), 2)


class Point(NamedTuple):
    x: float
    y: float
    low: float
    high: float


def lay_out(plot: Plot) -> tuple[Scale, Scale, list[list[Point]]]:
    """The two axes, and the points of each series."""
    points = [_points(one) for one in plot.series]
    xs = [point.x for one in points for point in one]
    ys = [end for one in points for point in one for end in (point.low, point.high)]
    if any(one.style in ("area", "bars") for one in plot.series):
        ys.append(0)
    if plot.marker is not None:
        xs.append(plot.marker)
    if plot.diagonal:
        xs = ys = [*xs, *ys, 1]
    x = scale(xs, plot.x_percent)
    if plot.ticks:
        x = Scale(-0.5, len(plot.ticks) - 0.5, dict(enumerate(plot.ticks)))
    return x, scale(ys, in_percent=True), points


def _points(one: Series) -> list[Point]:
    return [
        Point(x, y.value, y.low, y.high) if isinstance(y, Estimate) else Point(x, y, y, y)
        for x, y in zip(one.x, one.y, strict=True)
        if y is not None
    ]


def scale(values: list[float], in_percent: bool) -> Scale:
    """A little more than the values' range, with round ticks inside it."""
    low, high = min(values, default=0), max(values, default=1)
    span = (high - low) or (0.2 if in_percent else max(abs(high), 2))
    margin = 0.03 * span if high > low else span / 2
    low, high = low - margin, high + margin
    unit = 10.0 ** math.floor(math.log10((high - low) / _MOST_TICKS))
    steps = (factor * unit for factor in (1, 2, 2.5, 5, 10))
    step = next(step for step in steps if (high - low) / step <= _MOST_TICKS + 1)
    ticks = [k * step for k in range(math.ceil(low / step), math.floor(high / step) + 1)]
    if in_percent:
        return Scale(low, high, {t: f"{100 * t:g}%" for t in ticks if 0 <= t <= 1 + 1e-9})
    return Scale(low, high, {tick: f"{tick:g}" for tick in ticks})
