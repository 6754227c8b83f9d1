"""The limits that the study file sets on the headline's figures."""

from ..fitted import Fitted
from ..results.columns import TITLES
from ..results.document import Section, Step, Term
from ..results.words import briefly, joined, percent
from .headline import measure_headline


def section(fitted: Fitted) -> Section | None:
    if not (budgets := fitted.study.settings.budgets):
        return None
    out = Section("budgets", "Budgets", "Budgets are the limits that the study file sets.")
    table = out.add_table("budgets", "Each limit", unfolded=True)
    headline = measure_headline(fitted)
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
        figure = Term(name, TITLES[name])
        if result != "pass":
            step = "Add such photos, or take that budget out of the study file."
            if measured:
                step = f"Improve the model, or move that budget past {measured.value:.3g}."
            reason = f"Budget not met: “{figure}” ({name}) must be {asked}, and {found}."
            out.block(reason, Step(step))
        out.printed.append(f"Budget: {name} {asked}: {result}")
        table.add(
            figure=figure,
            budget=asked,
            measured=measured,
            result=result,
            whole_interval_within=within,
        )
    out.say(f"Met: {len(budgets) - len(out.blockers)} of {len(budgets)}.")
    return out
