"""Figures, and the things that they are of, in words."""

import shlex
from collections.abc import Iterable
from typing import Any

from lastlayer.analysis.calibration import CalibrationError
from lastlayer.analysis.intervals import Estimate
from lastlayer.analysis.significance import Verdict

from ..measure.subsets import SMALL, Subset
from ..rows.design import Role
from .document import Row, Term

P_VALUES = ("p_value", "holm_p_value")
ABOUT_P_VALUES = (
    "A p-value under 0.05 means that a difference is unlikely to be chance; the adjusted one "
    "allows for the number of tests (Holm's method)."
)
_PHOTOS = {
    Role.TRAIN: "training photos",
    Role.SHIFTED: "photos from elsewhere",
    Role.UNSEEN: "photos of unseen classes",
}


def percent(value: float, digits: int = 1) -> str:
    """Never rounds to 0% or 100% a share that is neither."""
    while digits < 4 and 0 < abs(value) < 1 and round(abs(100 * value), digits) in (0, 100):
        digits += 1
    return f"{100 * value:.{digits}f}%"


def asked_percent(value: float) -> str:
    """A setting, with the digits that it was given."""
    return f"{100 * value:g}%"


def points(difference: float) -> str:
    return f"{100 * difference:.1f} points"


def counted(number: int, one: str = "photo", many: str = "") -> str:
    return f"1 {one}" if number == 1 else f"{number:,} {many or one + 's'}"


def value_and_range(estimate: Estimate, plain: bool = False) -> tuple[str, str]:
    if plain:
        value = f"{estimate.value:.3f}"
        limits = f"{estimate.low:.3f} to {estimate.high:.3f}"
    else:
        digits = 2 if abs(estimate.value) < 0.1 else 1
        value = percent(estimate.value, digits)
        limits = f"{100 * estimate.low:.{digits}f} to {100 * estimate.high:.{digits}f}"
    small = f"{limits}, n = {estimate.n:,}"
    if isinstance(estimate, CalibrationError):
        small += f", {percent(estimate.floor, 2)} by chance"
    return value, small


def in_words(estimate: Estimate | None) -> str:
    return "not measured" if estimate is None else "{} ({})".format(*value_and_range(estimate))


def briefly(estimate: Estimate | None) -> str:
    return "none" if estimate is None else value_and_range(estimate)[0]


def listed(names: list[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def joined(parts: list[str]) -> str:
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def command(*words: object) -> str:
    return shlex.join(["lastlayer", *(str(word) for word in words if word != "")])


def marked(key: str, shown: str, served: bool) -> Term:
    return Term(f"{key} (served)", f"{shown} (served)") if served else Term(key, shown)


def subset_key(subset: Subset) -> str:
    role = "small" if subset.small else subset.role.word
    return role if subset.source is None else f"{role}: {subset.source}"


def photos_of(which: Subset | Role) -> str:
    if isinstance(which, Role):
        return _PHOTOS.get(which, f"{which.word} photos")
    if which == SMALL:
        return "test photos with a small subject"
    return photos_of(which.role) if which.source is None else f"photos from {which.source}"


def term(which: Subset | Role) -> Term:
    return Term(which.word if isinstance(which, Role) else subset_key(which), photos_of(which))


def cells(record: Any, *without: str, **given: Any) -> Row:
    """A record's fields as a table's row. Cells `given` replace those fields, or else lead."""
    kept = {name: cell for name, cell in record._asdict().items() if name not in without}
    row = {name: cell for name, cell in given.items() if name not in kept} | kept | given
    return {
        name: term(cell) if isinstance(cell, Subset | Role) else cell for name, cell in row.items()
    }


def verdict_word(test: Any, above: str, below: str) -> str:
    return {Verdict.ABOVE: above, Verdict.TIE: "tie", Verdict.BELOW: below}[test.verdict]


def test_cells(
    test: Any, above: str = "significant", below: str = "significant", **leading: Any
) -> Row:
    return cells(test, verdict=verdict_word(test, above, below), **leading)


def renamed(row: Row, **names: str) -> Row:
    return {names.get(name, name): cell for name, cell in row.items()}


def ties(tests: Iterable[Any]) -> int:
    return sum(test.verdict == Verdict.TIE for test in tests)
