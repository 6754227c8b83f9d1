"""What a section is made of."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, NamedTuple

from lastlayer.analysis.intervals import Estimate

from ..rows.study import Study


@dataclass(frozen=True)
class Term:
    """A cell that is `key` in results.json and the CSV files, and `shown` on the page."""

    key: str
    shown: str


Cell = str | int | float | bool | Estimate | Term | None
Row = dict[str, Cell]
Style = Literal["line", "points", "joined", "area", "bars"]


@dataclass(frozen=True)
class Table:
    """Estimates and floats show as percentages, except p-values and the `plain` columns.

    `about` explains the table's terms. `headings` and `sorted_by` (lowest first) apply to the page
    only. The page folds a table away unless it is `unfolded`.
    """

    name: str
    caption: str
    rows: list[Row]
    _: KW_ONLY
    plain: tuple[str, ...] = ()
    unfolded: bool = False
    about: str = ""
    headings: dict[str, str] = field(default_factory=dict)
    sorted_by: str | None = None
    most_in_page: int = 200

    @property
    def columns(self) -> list[str]:
        """The columns that have a value in some row."""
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
    """Estimates with their intervals, leaving out those that are None."""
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
class Plot:
    """With `entries` the plot is horizontal: a point's x is the index of its entry."""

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
    """The first of `total` photos, which are rows of `study`."""

    title: str
    photos: list[Photo]
    total: int
    study: Study = field(compare=False)


class MatrixCell(NamedTuple):
    share: float
    gallery: Gallery


@dataclass(frozen=True)
class ConfusionMatrix:
    """`cells` is keyed by (label, answer), and lacks the empty ones."""

    classes: list[str]
    cells: dict[tuple[int, int], MatrixCell]


class SliderStop(NamedTuple):
    """`charts` holds each chart's bars by title. `command` exports the model of this stop."""

    text: str
    command: str
    charts: dict[str, dict[str, Estimate | None]]


class Slider(NamedTuple):
    """`served` is the index of the stop that the study itself asks for."""

    key: str
    label: str
    stops: list[SliderStop]
    served: int


class NextStep(NamedTuple):
    action: str
    reason: str
    commands: tuple[str, ...] = ()


@dataclass(frozen=True)
class Section:
    """`galleries` are shown at once, and `closed_galleries` behind a button each.

    The top of the page gathers the `warnings`, which are reasons not to ship, the `finding`, which
    says what the model will get wrong, and the `next_steps`. `printed` goes to the terminal.
    """

    key: str
    title: str
    sentence: str
    _: KW_ONLY
    unfolded: bool = False
    finding: str = ""
    slider: Slider | None = None
    plots: list[Plot] = field(default_factory=list)
    matrix: ConfusionMatrix | None = None
    closed_galleries: list[Gallery] = field(default_factory=list)
    galleries: list[Gallery] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    next_steps: list[NextStep] = field(default_factory=list)
    printed: list[str] = field(default_factory=list)

    @property
    def every_gallery(self) -> list[Gallery]:
        cells = self.matrix.cells.values() if self.matrix else ()
        every = [*self.galleries, *self.closed_galleries, *(cell.gallery for cell in cells)]
        return [gallery for gallery in every if gallery.total]
