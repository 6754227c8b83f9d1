"""What a page is made of."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from lastlayer.analysis.intervals import Estimate

Cell = str | int | float | bool | Estimate | None
Row = dict[str, Cell]


@dataclass(frozen=True)
class Table:
    """Estimates and floats show as percentages, except in the `plain` columns."""

    name: str
    caption: str
    rows: list[Row]
    plain: tuple[str, ...] = ()
    folded: bool = False

    @property
    def columns(self) -> list[str]:
        """Those that hold anything."""
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [name for name in names if any(row.get(name) is not None for row in self.rows)]


@dataclass(frozen=True)
class Series:
    label: str
    x: list[float]
    y: list[float]
    low: list[float] | None = None
    high: list[float] | None = None
    style: Literal["line", "points", "joined", "area", "bars"] = "joined"


def series(
    label: str, x: Iterable[float], estimates: list[Estimate | None], style: Any = "joined"
) -> Series:
    present = [(at, one) for at, one in zip(x, estimates, strict=True) if one is not None]
    return Series(
        label,
        [at for at, _ in present],
        [one.value for _, one in present],
        [one.low for _, one in present],
        [one.high for _, one in present],
        style,
    )


@dataclass(frozen=True)
class Panel:
    """With `entries` it lies on its side: a series' x picks the entry, and its y runs across."""

    title: str
    x_label: str
    y_label: str
    series: list[Series]
    percent: str = "y"
    diagonal: bool = False
    marker: float | None = None
    ticks: list[str] | None = None
    entries: list[str] | None = None


@dataclass(frozen=True)
class Illustration:
    """A caption and the cache rows whose photos illustrate it."""

    caption: str
    rows: list[int]


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    sentence: str
    panels: list[Panel] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    photos: list[Illustration] = field(default_factory=list)
    slider: dict[str, Any] | None = None
    printed: list[str] = field(default_factory=list)
