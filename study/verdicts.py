"""Table rows for tests between two sets of answers, and what each test finds."""

from typing import cast

from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.significance import (
    ALPHA,
    detectable_paired,
    discordant_counts,
    holm,
    mcnemar_exact,
)

from .document import Row, percent

TIE = "tie"
P_VALUES = ("p_value", "holm_p_value")
DETECTABLE_NOTE = (
    "Detectable is the smallest difference that these rows would find 80% of the time, "
    f"at {percent(ALPHA, 0)} before correction. "
    "It is empty where the two disagree too rarely to find any."
)


def paired_test(a: Mask, b: Mask, counts: tuple[str, str] = ("rows_won", "rows_lost")) -> Row:
    """McNemar's exact test of `a` against `b`. `counts` names the rows that only each has."""
    only_a, only_b = discordant_counts(a, b)
    return {
        counts[0]: only_a,
        counts[1]: only_b,
        "difference": (only_a - only_b) / len(a),
        "detectable": detectable_paired(only_a + only_b, len(a)),
        "p_value": mcnemar_exact(only_a, only_b),
    }


def with_verdicts(
    tests: list[Row], above: str = "significant", below: str = "significant"
) -> list[Row]:
    """Holm-correct one table's tests, and call each a tie or name the way that it goes."""
    adjusted = holm([cast(float, row["p_value"]) for row in tests]).tolist()
    judged = []
    for row, p_value in zip(tests, adjusted, strict=True):
        way = below if cast(float, row.get("difference", 0)) < 0 else above
        judged.append(row | {"holm_p_value": p_value, "verdict": way if p_value < ALPHA else TIE})
    return judged
