"""Recall, precision, acceptance and set coverage, class by class."""

from collections import Counter
from dataclasses import replace

from ..fitted import Fitted
from ..results.document import Plot, Section, Series
from ..results.words import briefly, counted
from ..rows.split import Role
from .galleries import gallery
from .mistakes import wrong_answers
from .weak_classes import small_class_notes

_HARDEST_SHOWN = 15
_ABOUT = (
    "The share of a class's test photos that it gets right is its recall. Precision is the share "
    "of answers naming that class that are right; their mean confidence should match it."
)


def section(fitted: Fitted) -> Section | None:
    split, held_out, names = fitted.split, fitted.held_out, fitted.split.classes
    if not split.has(Role.TEST, Role.SHIFTED).any():
        return None
    out = Section("accuracy", "Class by class", small_print=small_class_notes(fitted))
    table = out.add_table("classes", "Every class, worst first", about=_ABOUT)
    table.sorted_by, table.most_in_page = "test_accuracy", 2000
    tests, shifted = split.rows(Role.TEST), split.rows(Role.SHIFTED)
    labels, shifted_labels = split.labels[tests], split.labels[shifted]
    train_sizes = Counter(split.labels[split.rows(Role.TRAIN)].tolist())
    predicted, recalls = held_out.predicted[tests], {}
    for label, name in enumerate(names):
        test, answered = tests[labels == label], tests[predicted == label]
        confidence = split.mean(held_out.confidence, answered)
        if recall := split.rate(held_out.correct, test):
            recalls[label] = recall
        table.add(
            **{"class": name},
            train_rows=train_sizes[label],
            test_rows=len(test),
            test_accuracy=recall,
            shifted_accuracy=split.rate(held_out.correct, shifted[shifted_labels == label]),
            precision=split.rate(held_out.correct, answered),
            confidence=confidence and replace(confidence, high=min(confidence.high, 1.0)),
            accepted=split.rate(held_out.accepted, test) if fitted.calibrated else None,
            set_coverage=split.rate(held_out.covered, test) if fitted.calibrated else None,
        )
    if not (ranked := sorted(recalls, key=lambda label: recalls[label].value)):
        return replace(out, sentence="No class has test photos.")

    hardest, worst, best = ranked[:_HARDEST_SHOWN], recalls[ranked[0]], recalls[ranked[-1]]
    if briefly(worst) == briefly(best):
        out.say(f"Every class is right for {briefly(worst)} of its test photos.")
    else:
        out.finding = (
            f"The hardest class is {names[ranked[0]]}, right for {briefly(worst)} of its "
            f"{counted(worst.n, 'test photo')}."
        )
        out.say(f"{out.finding} The easiest, {names[ranked[-1]]}, is right for {briefly(best)}.")
    title = "Each class" if hardest == ranked else f"The {len(hardest)} hardest classes"
    dots = Series(range(len(hardest)), [recalls[label] for label in hardest], "points")
    x_label = "test photos answered rightly, with the 95% range"
    out.plots = [Plot(title, [dots], x_label, entries=[names[label] for label in hardest])]
    wrong = wrong_answers(fitted)
    galleries = [
        gallery(
            fitted, f"{names[label]} taken for another class", wrong[split.labels[wrong] == label]
        )
        for label in hardest
    ]
    out.galleries, out.closed_galleries = galleries[:1], galleries[1:]
    return out
