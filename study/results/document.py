"""What a section is made of."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, NamedTuple

from lastlayer.analysis.statistics.intervals import Estimate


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
        """Of a `Term` only the names are kept, so a table holds nothing but plain values."""
        terms = {k: Term(one.key, one.shown) for k, one in cells.items() if isinstance(one, Term)}
        self.rows.append(cells | terms)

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
    row: int
    caption: str


@dataclass(frozen=True)
class Gallery:
    """The first of `total` photos, which are rows of a cache: in a comparison, of the nth."""

    title: str
    photos: list[Photo]
    total: int
    cache: int = 0


class ConfusionMatrix(NamedTuple):
    """`cells` is keyed by (label, answer), and lacks the empty ones."""

    classes: list[str]
    class_sizes: list[int]
    cells: dict[tuple[int, int], Gallery]


class SliderStop(NamedTuple):
    """`charts` holds each chart's bars by title. `option` asks an export for this stop."""

    text: str
    option: str
    charts: dict[str, dict[str, Estimate | None]]


class Slider(NamedTuple):
    """`served` is the index of the stop that the study itself asks for."""

    key: str
    label: str
    stops: list[SliderStop]
    served: int


class Step(NamedTuple):
    text: str
    command: str = ""


class Blocker(NamedTuple):
    """A reason not to ship, the one step that would clear it, and the key of its section."""

    reason: str
    step: str
    command: str
    section: str


class NextStep(NamedTuple):
    action: str
    reason: str
    commands: Sequence[str]


@dataclass
class Section:
    """`galleries` are shown at once, and `closed_galleries` behind a button each.

    The top of the page gathers the `blockers`, the `notes`, which are worth knowing but do not
    decide, the `finding`, which says what the model will get wrong, and the `next_steps`. `printed`
    goes to the terminal. A section that is not `leading` lies under the page's one folded heading.
    """

    key: str
    title: str
    sentence: str = ""
    leading: bool = False
    finding: str = ""
    slider: Slider | None = None
    plots: list[Plot] = field(default_factory=list)
    matrix: ConfusionMatrix | None = None
    closed_galleries: list[Gallery] = field(default_factory=list)
    galleries: list[Gallery] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    small_print: list[str] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    next_steps: list[NextStep] = field(default_factory=list)
    printed: list[str] = field(default_factory=list)

    def say(self, text: str) -> None:
        """Add to the `sentence`, which is read without unfolding the section."""
        self.sentence = f"{self.sentence} {text}".lstrip()

    def block(self, reason: str, step: Step) -> None:
        self.blockers.append(Blocker(reason, step.text, step.command, self.key))
        self.leading = True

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
