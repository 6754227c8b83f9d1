"""Figures, and the things that they are of, in words."""

from collections.abc import Iterable
from typing import Any

from lastlayer.analysis.calibration import CalibrationError
from lastlayer.analysis.intervals import Estimate
from lastlayer.analysis.significance import Verdict

from ..measure.subsets import Subset
from ..rows.design import Role
from .document import Row

P_VALUES = ("p_value", "holm_p_value")


def percent(value: float, digits: int = 1) -> str:
    """Never rounds to 0% or 100% a share that is neither."""
    while digits < 4 and 0 < abs(value) < 1 and round(abs(100 * value), digits) in (0, 100):
        digits += 1
    return f"{100 * value:.{digits}f}%"


def value_and_range(estimate: Estimate, plain: bool = False) -> tuple[str, str]:
    if plain:
        value, low, high = (
            f"{number:.3f}" for number in (estimate.value, estimate.low, estimate.high)
        )
    else:
        digits = 2 if abs(estimate.value) < 0.1 else 1
        value = percent(estimate.value, digits)
        low, high = (f"{100 * limit:.{digits}f}" for limit in (estimate.low, estimate.high))
    floor = (
        f", floor {percent(estimate.floor, 2)}" if isinstance(estimate, CalibrationError) else ""
    )
    return value, f"{low} to {high}, n = {estimate.n:,}{floor}"


def in_words(estimate: Estimate | None) -> str:
    return "no rows" if estimate is None else "{} ({})".format(*value_and_range(estimate))


def briefly(estimate: Estimate | None) -> str:
    return "none" if estimate is None else value_and_range(estimate)[0]


def listed(names: list[str], most: int = 12) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def marked(name: str, served: bool) -> str:
    return f"{name} (served)" if served else name


def named(subset: Subset) -> str:
    role = "small" if subset.small else subset.role.word
    return role if subset.source is None else f"{role}: {subset.source}"


def cells(record: Any, *without: str, **given: Any) -> Row:
    """A record's fields as a table's row. Cells `given` replace those fields, or else lead."""
    kept = {name: cell for name, cell in record._asdict().items() if name not in without}
    row = {name: cell for name, cell in given.items() if name not in kept} | kept | given
    row |= {name: Subset(cell) for name, cell in row.items() if isinstance(cell, Role)}
    return {name: named(cell) if isinstance(cell, Subset) else cell for name, cell in row.items()}


def test_cells(
    test: Any, above: str = "significant", below: str = "significant", **leading: Any
) -> Row:
    words = {Verdict.ABOVE: above, Verdict.TIE: "tie", Verdict.BELOW: below}
    return cells(test, verdict=words[test.verdict], **leading)


def renamed(row: Row, **names: str) -> Row:
    return {names.get(name, name): cell for name, cell in row.items()}


def ties(tests: Iterable[Any]) -> int:
    return sum(test.verdict == Verdict.TIE for test in tests)
