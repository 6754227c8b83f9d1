"""The test and shifted photos that it gets wrong, by label and answer."""

import numpy as np

from lastlayer.analysis.core.arrays import Ints, rows_by_value

from ..fitted import Fitted
from ..results.document import ConfusionMatrix, Gallery, Section
from ..results.words import counted, percent
from ..rows.split import Role
from .galleries import gallery
from .subsets import Subset

_MOST_CLASSES_IN_MATRIX = 15
_COMMONEST, _COMMONEST_WITH_PHOTOS = 30, 12
_RIGHT_ANSWERS_SHOWN = 6
Cells = dict[tuple[int, int], Ints]


def section(fitted: Fitted) -> Section | None:
    split, names = fitted.split, fitted.split.classes
    if not (reported := Subset.of(fitted.study, Role.TEST, Role.SHIFTED)):
        return None
    out = Section("mistakes", "Its mistakes", leading=True)
    if not len(wrong := wrong_answers(fitted)):
        out.say(f"It made no mistake on {counted(len(reported))}.")
        return out
    out.say(f"It got {len(wrong):,} of {counted(len(reported))} wrong.")
    out.say("Click a count to see its photos.")
    out.galleries = [gallery(fitted, "Wrong answers, surest first", wrong)]

    cells = _confusion_matrix(fitted, reported.rows)
    pairs = sorted((pair for pair in cells if pair[0] != pair[1]), key=lambda p: -len(cells[p]))
    table = out.add_table("confused", "The commonest mistakes, as a table")
    for label, answer in pairs[:_COMMONEST]:
        share = reported.where(split.labels == label).rate(fitted.held_out.predicted == answer)
        count = len(cells[label, answer])
        table.add(label=names[label], taken_for=names[answer], rows=count, share_of_class=share)
    commonest = [_cell_gallery(fitted, cells, *pair) for pair in pairs[:_COMMONEST_WITH_PHOTOS]]
    out.finding = f"The commonest mistake is {commonest[0].title} ({counted(commonest[0].total)})."
    if len(names) > _MOST_CLASSES_IN_MATRIX:
        out.closed_galleries = commonest
    else:
        galleries = {pair: _cell_gallery(fitted, cells, *pair) for pair in cells}
        out.matrix = ConfusionMatrix(names, np.bincount(reported.labels).tolist(), galleries)

    both_ways = {(a, b): len(cells[a, b]) + len(cells.get((b, a), ())) for a, b in sorted(pairs)}
    (first, second), photos = max(both_ways.items(), key=lambda item: item[1])
    if len(names) > 2 and photos > 2:  # with two classes, every mistake is between them
        reason = (
            f"They are mixed up in {photos:,} photos, {percent(photos / len(wrong), 0)} of all "
            "mistakes. Add photos that tell them apart, or make them one class."
        )
        out.advise(f"Look at {names[first]} and {names[second]}.", reason)
    return out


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
