"""The limits that the study file sets on the headline's figures."""

from ..fitted import Fitted
from .document import Row, Section, Table, Term
from .headline import TITLES, measure_study
from .words import briefly, joined, percent


def section(fitted: Fitted) -> Section | None:
    if not (budgets := fitted.study.settings.budgets):
        return None
    headline = measure_study(fitted).headline
    rows: list[Row] = []
    warnings, printed = [], []
    for name, budget in budgets.items():
        limits = {"at least": budget.min, "at most": budget.max}
        asked = joined([f"{word} {percent(at)}" for word, at in limits.items() if at is not None])
        least = -1 if budget.min is None else budget.min  # a source gap can be negative
        most = 1 if budget.max is None else budget.max
        result, within, found = "not measured", None, "no photos here can measure it"
        if measured := headline[name]:
            result = "pass" if least <= measured.value <= most else "fail"
            within = least <= measured.low and measured.high <= most
            found = f"is {briefly(measured)}"
        if measured is None or not least <= measured.value <= most:
            warnings.append(
                f"Budget not met: “{TITLES[name]}” ({name}) must be {asked}, and {found}."
            )
        printed.append(f"Budget: {name} {asked}: {result}")
        rows.append(
            {
                "figure": Term(name, TITLES[name]),
                "budget": asked,
                "measured": measured,
                "result": result,
                "whole_interval_within": within,
            }
        )
    met = len(rows) - len(warnings)
    headings = {"whole_interval_within": "Met over its whole 95% range"}
    return Section(
        "budgets",
        "Budgets",
        f"Budgets are the limits that the study file sets. Met: {met} of {len(rows)}.",
        tables=[Table("budgets", "Each limit", rows, headings=headings, unfolded=True)],
        warnings=warnings,
        printed=printed,
    )
