"""What a section is made of."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, NamedTuple

from lastlayer.analysis.statistics.intervals import Estimate

from ..rows.study import Study


@dataclass(frozen=True)
class Term:
    """A name that is `key` in results.json and the CSV files, and `shown` to the reader."""

    key: str
    shown: str

    def __str__(self) -> str:
        return self.shown


Cell = str | int | float | bool | Estimate | Term | None
Row = dict[str, Cell]


@dataclass
class Table:
    """It goes into results.json, a CSV file and the page, unless it has no rows.

    columns.py says how the page heads and formats each column. `about` explains the table's terms.
    `sorted_by` (lowest first) and `most_in_page` apply to the page only.
    """

    name: str
    caption: str
    rows: list[Row]
    about: str
    unfolded: bool
    sorted_by: str | None = None
    most_in_page: int = 200

    def add(self, **cells: Cell) -> None:
        self.rows.append(cells)

    @property
    def columns(self) -> list[str]:
        """The columns that have a value in some row."""
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [name for name in names if any(row.get(name) is not None for row in self.rows)]


class Series(NamedTuple):
    """An estimate is drawn with its interval, and None is left out."""

    x: Sequence[float]
    y: Sequence[Estimate | float | None]
    style: Literal["line", "points", "joined", "area", "bars"] = "joined"
    label: str = ""


@dataclass(frozen=True)
class Plot:
    """With `entries` the plot is horizontal: a point's x is the index of its entry."""

    title: str
    series: list[Series]
    x_label: str = ""
    y_label: str = ""
    _: KW_ONLY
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


class ConfusionMatrix(NamedTuple):
    """`cells` is keyed by (label, answer), and lacks the empty ones."""

    classes: list[str]
    class_sizes: list[int]
    cells: dict[tuple[int, int], Gallery]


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
    commands: Sequence[str]


@dataclass
class Section:
    """`galleries` are shown at once, and `closed_galleries` behind a button each.

    The top of the page gathers the `warnings`, which are reasons not to ship, the `finding`, which
    says what the model will get wrong, and the `next_steps`. `printed` goes to the terminal.
    """

    key: str
    title: str
    sentence: str = ""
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

    def say(self, text: str) -> None:
        """Add to the `sentence`, which is read without unfolding the section."""
        self.sentence = f"{self.sentence} {text}".lstrip()

    def advise(self, action: str, reason: str, *commands: str) -> None:
        """Add a next step. An empty command is left out."""
        self.next_steps.append(NextStep(action, reason, [one for one in commands if one]))

    def add_table(
        self,
        name: str,
        caption: str,
        rows: Iterable[Row] = (),
        about: str = "",
        unfolded: bool = False,
    ) -> Table:
        self.tables.append(Table(name, caption, list(rows), about, unfolded))
        return self.tables[-1]

    @property
    def every_gallery(self) -> list[Gallery]:
        cells = self.matrix.cells.values() if self.matrix else ()
        return [one for one in (*self.galleries, *self.closed_galleries, *cells) if one.total]
