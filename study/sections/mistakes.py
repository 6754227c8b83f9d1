"""The test and shifted photos that it gets wrong, by label and answer."""

import numpy as np

from lastlayer.analysis.arrays import Ints, rows_by_value

from ..fitted import Fitted
from ..rows.split import Role
from .document import ConfusionMatrix, Gallery, MatrixCell, NextStep, Row, Section, Table
from .galleries import gallery
from .words import counted, percent

MOST_CLASSES_IN_MATRIX = 15
_COMMONEST, _COMMONEST_WITH_PHOTOS = 30, 12
_RIGHT_ANSWERS_SHOWN = 6
Cells = dict[tuple[int, int], Ints]


def section(fitted: Fitted) -> Section | None:
    split, held_out, names = fitted.split, fitted.held_out, fitted.split.classes
    if not (reported := split.has(Role.TEST, Role.SHIFTED)).any():
        return None
    photos = counted(int(reported.sum()))
    if not len(wrong := wrong_answers(fitted)):
        return Section("mistakes", "Its mistakes", f"It got all {photos} right.")
    cells = _confusion_matrix(fitted, np.flatnonzero(reported))
    pairs = sorted((pair for pair in cells if pair[0] != pair[1]), key=lambda p: -len(cells[p]))
    rows: list[Row] = [
        {
            "label": names[label],
            "taken_for": names[answer],
            "rows": len(cells[label, answer]),
            "share_of_class": split.rate(
                held_out.predicted == answer, reported & (split.labels == label)
            ),
        }
        for label, answer in pairs[:_COMMONEST]
    ]
    matrix, commonest = None, []
    if len(names) <= MOST_CLASSES_IN_MATRIX:
        sizes = np.bincount(split.labels[reported]).tolist()
        filled = {
            pair: MatrixCell(len(cells[pair]) / sizes[pair[0]], _cell_gallery(fitted, cells, *pair))
            for pair in cells
        }
        matrix = ConfusionMatrix(names, filled)
    else:
        commonest = [_cell_gallery(fitted, cells, *pair) for pair in pairs[:_COMMONEST_WITH_PHOTOS]]
    label, answer = pairs[0]
    return Section(
        "mistakes",
        "Its mistakes",
        f"It got {len(wrong):,} of {photos} wrong. Click a count to see its photos.",
        unfolded=True,
        finding=(
            f"The commonest mistake is {names[label]} taken for {names[answer]} "
            f"({counted(len(cells[label, answer]))})."
        ),
        matrix=matrix,
        closed_galleries=commonest,
        galleries=[gallery(fitted, "Wrong answers, surest first", wrong)],
        tables=[Table("confused", "The commonest mistakes, as a table", rows)],
        next_steps=_look_at_worst_pair(names, cells, len(wrong)),
    )


def wrong_answers(fitted: Fitted) -> Ints:
    """The test and shifted rows that it gets wrong, surest first."""
    wrong = np.flatnonzero(fitted.split.has(Role.TEST, Role.SHIFTED) & ~fitted.held_out.correct)
    return wrong[np.argsort(-fitted.held_out.confidence[wrong], kind="stable")]


def _confusion_matrix(fitted: Fitted, rows: Ints) -> Cells:
    """Rows by (label, answer). Wrong answers come surest first, and right ones least sure first."""
    held_out, classes = fitted.held_out, len(fitted.split.classes)
    order = np.where(held_out.correct, held_out.confidence, -held_out.confidence)
    rows = rows[np.argsort(order[rows], kind="stable")]
    codes = fitted.split.labels[rows] * classes + held_out.predicted[rows]
    return {divmod(int(codes[places[0]]), classes): rows[places] for places in rows_by_value(codes)}


def _cell_gallery(fitted: Fitted, cells: Cells, label: int, answer: int) -> Gallery:
    names, rows = fitted.split.classes, cells[label, answer]
    if label == answer:
        title = f"{names[label]} answered rightly, least sure first"
        return gallery(fitted, title, rows, _RIGHT_ANSWERS_SHOWN)
    return gallery(fitted, f"{names[label]} taken for {names[answer]}", rows)


def _look_at_worst_pair(names: list[str], cells: Cells, mistakes: int) -> list[NextStep]:
    both_ways = {
        (a, b): len(rows) + len(cells.get((b, a), ())) for (a, b), rows in cells.items() if a != b
    }
    (first, second), photos = max(both_ways.items(), key=lambda pair: pair[1])
    if len(names) < 3 or photos < 3:  # with two classes, every mistake is between them
        return []
    reason = (
        f"They are mixed up in {photos:,} photos, {percent(photos / mistakes, 0)} of all mistakes. "
        "Add photos that tell them apart, or make them one class."
    )
    return [NextStep(f"Look at {names[first]} and {names[second]}.", reason)]
