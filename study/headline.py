"""The figures that lead the report, and the budgets that they are held to."""

from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.calibration import calibration_error
from lastlayer.analysis.gates import METHODS
from lastlayer.analysis.intervals import Estimate, difference, rate

from .accuracy_sections import HEAD_TITLES, shared_with
from .confidence import Answers
from .document import Row, percent
from .gate_sections import groups, threshold_rule
from .roles import Role
from .settings import HEADLINE_RATES
from .study import Study


def headline_rates(study: Study, kept: Mask | bool = True) -> dict[str, Estimate | None]:
    """The headline's rates over the rows `kept`; None where the rows are absent."""
    design, correct = study.design, study.served.correct
    test, shifted = design.has(Role.TEST) & kept, design.has(Role.SHIFTED) & kept

    def ece(answers: Answers, mask: Mask) -> Estimate | None:
        return calibration_error(
            answers.confidence[mask], correct[mask], study.settings.confidence.bins
        )

    shared = rate(correct[shared_with(study, shifted) & kept])
    rates = {
        "test_accuracy": rate(correct[test]),
        "shared_accuracy": shared,
        "shifted_accuracy": rate(correct[shifted]),
        "source_gap": difference(shared, rate(correct[shifted])),
        "test_ece_raw": ece(study.raw, test),
        "test_ece": ece(study.scalings["validation"].answers, test) if study.bases else None,
        "test_ece_served": ece(study.answers, test),
        "shifted_ece": ece(study.answers, shifted),
    }
    if study.cut is not None:
        for name, mask in groups(study).items():
            rates[f"{name}_accepted"] = rate(study.cut.accepted[mask & kept])
    return {name: rates.get(name) for name in HEADLINE_RATES}


def served_in_words(study: Study) -> str:
    text = f"Served: {HEAD_TITLES[study.choice.head]}"
    if study.basis is None:
        return f"{text}, with no temperature or gate, which need validation rows."
    text += f" at temperature {study.temperature:.3f}, set on {study.basis.word} rows"
    if study.cut is None:
        return f"{text}."
    return f"{text}; the {METHODS[study.gate_method].title} gate with {threshold_rule(study)}."


def check_budgets(study: Study, rates: dict[str, Estimate | None]) -> list[Row]:
    rows: list[Row] = []
    for name, budget in study.settings.budgets.items():
        one = rates[name]
        least, most = (
            -1 if budget.min is None else budget.min,
            1 if budget.max is None else budget.max,
        )
        limits = [
            f"{word} {percent(limit)}"
            for word, limit in (("at least", budget.min), ("at most", budget.max))
            if limit is not None
        ]
        rows.append(
            {
                "figure": name,
                "budget": " and ".join(limits),
                "measured": one,
                "result": "not measured"
                if one is None
                else "pass"
                if least <= one.value <= most
                else "fail",
                "whole_interval_within": one and least <= one.low and one.high <= most,
            }
        )
    return rows
