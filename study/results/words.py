"""Figures as words and as table cells."""

import math

from lastlayer.analysis.statistics.calibration_error import CalibrationError
from lastlayer.analysis.statistics.intervals import Estimate
from lastlayer.analysis.statistics.significance import PairedTest, Verdict

from .document import Row, Term


def percent(value: float, digits: int = 1) -> str:
    """Never rounds to 0% or 100% a share that is neither."""
    while digits < 4 and 0 < abs(value) < 1 and round(abs(100 * value), digits) in (0, 100):
        digits += 1
    return f"{100 * value:.{digits}f}%"


def asked_percent(value: float) -> str:
    """A setting, with the digits that it was given."""
    return f"{100 * value:g}%"


def at_least(promised: float) -> str:
    """Rounded down, so that a level that falls short never reads as the one that was asked for."""
    return percent(math.floor(round(1000 * promised, 6)) / 1000)


def short_of(promised: float, asked: float) -> str:
    return f"{at_least(promised)}, not the {asked_percent(asked)} asked for"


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
    """The value without its interval."""
    return "none" if estimate is None else value_and_range(estimate)[0]


def listed(names: list[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def joined(parts: list[str]) -> str:
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def marked(key: str, shown: str, served: bool) -> Term:
    return Term(f"{key} (served)", f"{shown} (served)") if served else Term(key, shown)


def paired_cells(test: PairedTest, above: str = "better", below: str = "worse") -> Row:
    words = {Verdict.ABOVE: above, Verdict.TIE: "tie", Verdict.BELOW: below}
    return test._asdict() | {"verdict": words[test.verdict]}
