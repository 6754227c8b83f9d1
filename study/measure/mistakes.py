"""Which photos it gets wrong: by class, and at the gate."""

from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Ints, Mask
from lastlayer.analysis.intervals import Estimate

from ..fit.fitted import Fitted
from ..rows.design import Role
from ..rows.splits import places_by

_COMMONEST = 30


class Confusion(NamedTuple):
    label: int
    taken_for: int
    rows: list[int]
    share_of_class: Estimate | None


class Mistakes(NamedTuple):
    """Over the test and shifted rows. Every list of rows starts with the most telling.

    `cells` is the confusion matrix, by label and answer, and `shares` is each cell's part of its
    label's rows. `let_in` holds accepted outside rows, and `refused` rows of a known class.
    """

    cells: dict[tuple[int, int], Ints]
    shares: dict[tuple[int, int], float]
    commonest: list[Confusion]
    wrong: Ints
    total: int
    let_in: Ints
    refused: Ints


def find_mistakes(fitted: Fitted) -> Mistakes:
    design, judged = fitted.design, fitted.judged
    reported = design.has(Role.TEST, Role.SHIFTED)
    cells = _confusion_matrix(fitted, np.flatnonzero(reported))
    sizes = np.bincount(design.labels[reported], minlength=len(design.classes))
    pairs = sorted((pair for pair in cells if pair[0] != pair[1]), key=lambda p: -len(cells[p]))
    commonest = []
    for label, answer in pairs[:_COMMONEST]:
        share = design.rate(judged.predicted == answer, reported & (design.labels == label))
        commonest.append(Confusion(label, answer, cells[label, answer].tolist(), share))
    gated, wrong = fitted.gate is not None, np.flatnonzero(reported & ~judged.correct)
    return Mistakes(
        cells=cells,
        shares={pair: len(rows) / int(sizes[pair[0]]) for pair, rows in cells.items()},
        commonest=commonest,
        wrong=wrong[np.argsort(-judged.confidence[wrong], kind="stable")],
        total=int(sizes.sum()),
        let_in=_by_gate_score(fitted, design.has(Role.OUTSIDE) & judged.accepted & gated),
        refused=_by_gate_score(fitted, reported & ~judged.accepted)[::-1],
    )


def _confusion_matrix(fitted: Fitted, rows: Ints) -> dict[tuple[int, int], Ints]:
    """Wrong answers come surest first, and right ones least sure first."""
    judged, classes = fitted.judged, len(fitted.design.classes)
    order = np.where(judged.correct, judged.confidence, -judged.confidence)
    rows = rows[np.argsort(order[rows], kind="stable")]
    codes = fitted.design.labels[rows] * classes + judged.predicted[rows]
    return {divmod(int(codes[places[0]]), classes): rows[places] for places in places_by(codes)}


def _by_gate_score(fitted: Fitted, mask: Mask) -> Ints:
    rows = np.flatnonzero(mask)
    return rows[np.argsort(fitted.judged.gate_score[rows], kind="stable")]
