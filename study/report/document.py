"""What a page is made of."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, NamedTuple

from lastlayer.analysis.intervals import Estimate
from lastlayer.cache import Cache


@dataclass(frozen=True)
class Term:
    """A cell that programs read as `key`, and people as `shown`."""

    key: str
    shown: str


Cell = str | int | float | bool | Estimate | Term | None
Row = dict[str, Cell]
Style = Literal["line", "points", "joined", "area", "bars"]


@dataclass(frozen=True)
class Table:
    """Estimates and floats show as percentages, except in the `plain` columns.

    Only the page follows `headings` and `sorted_by`, which puts a column's lowest value first.
    `about` explains the table's terms.
    """

    name: str
    caption: str
    rows: list[Row]
    _: KW_ONLY
    plain: tuple[str, ...] = ()
    folded: bool = False
    about: str = ""
    headings: dict[str, str] = field(default_factory=dict)
    sorted_by: str | None = None
    most_in_page: int = 200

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
    style: Style = "joined"


def series(
    label: str, x: Iterable[float], estimates: Iterable[Estimate | None], style: Style = "joined"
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
    series: list[Series]
    _: KW_ONLY
    x_label: str = ""
    y_label: str = ""
    x_percent: bool = False
    diagonal: bool = False
    marker: float | None = None
    ticks: list[str] | None = None
    entries: list[str] | None = None


class Photo(NamedTuple):
    """`suggested` is a class that the reader can give it with one click."""

    row: int
    caption: str
    suggested: int | None = None


@dataclass(frozen=True)
class Gallery:
    """The first of `total` photos. They are rows of the page's own cache, or else of `cache`."""

    title: str
    photos: list[Photo]
    total: int
    cache: Cache | None = field(default=None, compare=False)


class MatrixCell(NamedTuple):
    share: float
    gallery: Gallery


@dataclass(frozen=True)
class ConfusionMatrix:
    """`cells` is by label and answer, and lacks the empty ones."""

    classes: list[str]
    cells: dict[tuple[int, int], MatrixCell]


class SliderStop(NamedTuple):
    """`bars` follows the slider's charts. `command` and `setting` each ship this stop."""

    text: str
    command: str
    setting: str
    bars: list[Estimate | None]


class Chart(NamedTuple):
    key: str
    title: str
    bars: list[str]


@dataclass(frozen=True)
class Slider:
    key: str
    label: str
    charts: list[Chart]
    stops: list[SliderStop]
    served: int


class Problem(NamedTuple):
    """A reason not to ship, and the key of the section with its evidence."""

    text: str
    section: str


class Advice(NamedTuple):
    action: str
    reason: str
    section: str = ""
    commands: tuple[str, ...] = ()


@dataclass(frozen=True)
class Section:
    """`galleries` stand open, and `closed_galleries` behind a button each."""

    key: str
    title: str
    sentence: str
    _: KW_ONLY
    slider: Slider | None = None
    panels: list[Panel] = field(default_factory=list)
    matrix: ConfusionMatrix | None = None
    closed_galleries: list[Gallery] = field(default_factory=list)
    galleries: list[Gallery] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    printed: list[str] = field(default_factory=list)

    @property
    def every_gallery(self) -> list[Gallery]:
        cells = self.matrix.cells.values() if self.matrix else ()
        return [*self.galleries, *self.closed_galleries, *(cell.gallery for cell in cells)]

    @property
    def is_one_line(self) -> bool:
        shown = self.slider, self.panels, self.every_gallery, self.notes
        return not any(shown) and not any(table.rows for table in self.tables)
