"""Recall, precision, acceptance and set coverage, class by class."""

from dataclasses import replace

from lastlayer.analysis.intervals import Estimate

from ..fitted import Fitted
from ..rows.split import Role
from .document import Plot, Row, Section, Table, series
from .galleries import gallery
from .mistakes import MOST_CLASSES_IN_MATRIX, wrong_answers
from .subsets import labelled_subsets
from .weak_classes import small_class_notes
from .words import briefly, counted

_HARDEST_SHOWN = 15
_ABOUT = (
    "Recall is the share of a class's test photos that it gets right. Precision is the share of "
    "answers naming that class that are right; their mean confidence should match it."
)
_HEADINGS = {
    "train_rows": "Training photos",
    "test_rows": "Test photos",
    "test_accuracy": "Recall",
    "shifted_accuracy": "Recall elsewhere",
    "set_coverage": "In the shortlist",
}


def section(fitted: Fitted) -> Section | None:
    split, held_out, names = fitted.split, fitted.held_out, fitted.split.classes
    if not labelled_subsets(fitted.study):
        return None
    by_role = [split.rows(role) for role in (Role.TRAIN, Role.TEST, Role.SHIFTED)]
    labels, predicted = [split.labels[rows] for rows in by_role], held_out.predicted[by_role[1]]
    table: list[Row] = []
    recalls: dict[int, Estimate] = {}
    for label, name in enumerate(names):
        train, test, shifted = (
            rows[own == label] for rows, own in zip(by_role, labels, strict=True)
        )
        answered = by_role[1][predicted == label]
        confidence = split.mean(held_out.confidence, answered)
        if recall := split.rate(held_out.correct, test):
            recalls[label] = recall
        table.append(
            {
                "class": name,
                "train_rows": len(train),
                "test_rows": len(test),
                "test_accuracy": recall,
                "shifted_accuracy": split.rate(held_out.correct, shifted),
                "precision": split.rate(held_out.correct, answered),
                "confidence": confidence and replace(confidence, high=min(confidence.high, 1.0)),
                "accepted": split.rate(held_out.accepted, test) if fitted.source else None,
                "set_coverage": split.rate(held_out.covered, test) if fitted.source else None,
            }
        )
    ranked = sorted(recalls, key=lambda label: recalls[label].value)
    hardest, sentence, plots = ranked[:_HARDEST_SHOWN], "No class has test photos.", []
    finding = ""
    if ranked:
        worst, best = recalls[ranked[0]], recalls[ranked[-1]]
        sentence = f"Every class is right for {briefly(worst)} of its test photos."
        if briefly(worst) != briefly(best):
            finding = (
                f"The hardest class is {names[ranked[0]]}, right for {briefly(worst)} of its "
                f"{counted(worst.n, 'test photo')}."
            )
            sentence = f"{finding} The easiest, {names[ranked[-1]]}, is right for {briefly(best)}."
        plots.append(
            Plot(
                "Each class" if hardest == ranked else f"The {len(hardest)} hardest classes",
                [series("", range(len(hardest)), [recalls[n] for n in hardest], "points")],
                x_label="test photos answered rightly, with the 95% range",
                entries=[names[label] for label in hardest],
            )
        )
    wrong = wrong_answers(fitted)
    mistakes = [
        gallery(fitted, f"mistakes on {names[label]}", wrong[split.labels[wrong] == label])
        for label in hardest
        if len(names) > MOST_CLASSES_IN_MATRIX
    ]
    every_class = Table(
        "classes",
        "Every class, worst first",
        table,
        about=_ABOUT,
        headings=_HEADINGS,
        sorted_by="test_accuracy",
        most_in_page=2000,
    )
    return Section(
        "accuracy",
        "Class by class",
        sentence,
        finding=finding,
        plots=plots,
        closed_galleries=mistakes,
        tables=[every_class],
        notes=small_class_notes(fitted),
    )
