"""Tables of paired tests."""

from .document import Row, Table
from .words import ABOUT_P_VALUES, P_VALUES

_ABOUT = (
    "A photo is won or lost when the two fare differently on it (McNemar's exact test). "
    f"{ABOUT_P_VALUES} Detectable is the smallest difference that these photos would show 80% of "
    "the time; it is empty where the two disagree too rarely."
)
_HEADINGS = {"other": "Against", "rows_up": "Photos up", "rows_down": "Photos down"}


def paired_table(name: str, caption: str, rows: list[Row], folded: bool = False) -> Table:
    return Table(
        name, caption, rows, plain=P_VALUES, folded=folded, about=_ABOUT, headings=_HEADINGS
    )
