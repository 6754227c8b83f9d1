"""What may be wrong with the data: leaks, labels and class order."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Ints
from lastlayer.analysis.class_order import find_wrong_order
from lastlayer.analysis.duplicates import Duplicates, find_duplicates
from lastlayer.analysis.intervals import Estimate, proportion
from lastlayer.analysis.suspects import rank_suspects
from lastlayer.cache.matrices import take

from ..fit.fitted import Fitted
from ..fit.heads import Guesses, HeadKind
from ..rows.design import Design, Role
from ..rows.study import Examples

MAX_NEAR_DUPLICATE_ROWS = 50_000


def duplicate_pairs(examples: Examples, sources: Ints) -> Duplicates:
    """Copies in two sources or splits: all identical files, and near ones among a sample."""
    design = examples.design
    sides = sources * len(Role) + np.minimum(design.roles, Role.SHIFTED)
    used = np.flatnonzero(~design.has(Role.IGNORED))
    rows = design.sample(used, MAX_NEAR_DUPLICATE_ROWS)
    near = find_duplicates(take(examples.features, rows), sides[rows])
    table = pd.DataFrame({"content": design.random_keys[used], "side": sides[used], "row": used})
    table = table[table.duplicated("content", keep=False)]
    pairs = table.drop_duplicates(["content", "side"]).merge(table, on="content")
    pairs = pairs[pairs["side_x"] != pairs["side_y"]]
    found = dict.fromkeys(map(tuple, np.sort(pairs[["row_x", "row_y"]].to_numpy()).tolist()), 1.0)
    for a, b, cosine in zip(rows[near.first], rows[near.second], near.cosine.tolist(), strict=True):
        found.setdefault((min(a, b), max(a, b)), cosine)
    first, second = np.array(list(found), np.intp).reshape(-1, 2).T
    complete = near.complete and len(rows) == len(used)
    return Duplicates(first, second, np.array(list(found.values())), complete)


class Suspect(NamedTuple):
    row: int
    looks_like: int
    probability_of_label: float


def suspect_labels(fitted: Fitted) -> tuple[list[Suspect], int]:
    """Least believable first, and how many labels were checked."""
    design, judged = fitted.design, fitted.judged
    rows = np.flatnonzero((design.labels >= 0) & fitted.head.learnt[design.labels])
    learnt_from = design.has(Role.TRAIN) & (fitted.head.kind == HeadKind.PROBE)
    p = np.where(learnt_from, judged.label_probability, fitted.served.label_probability)
    ranked = rows[rank_suspects(p[rows], len(design.classes))].tolist()
    return [Suspect(row, int(judged.predicted[row]), float(p[row])) for row in ranked], len(rows)


class Confusion(NamedTuple):
    label: int
    taken_for: int
    rows: list[int]
    share_of_class: Estimate | None


def commonest_confusions(fitted: Fitted, most: int = 10) -> list[Confusion]:
    reported = fitted.design.rows(Role.TEST, Role.SHIFTED)
    labels, predicted = fitted.design.labels[reported], fitted.judged.predicted[reported]
    pairs = Counter(
        (a, b) for a, b in zip(labels.tolist(), predicted.tolist(), strict=True) if a != b
    )
    found = []
    for a, b in sorted(pairs, key=lambda pair: (-pairs[pair], pair))[:most]:
        rows = reported[(labels == a) & (predicted == b)].tolist()
        found.append(Confusion(a, b, rows, proportion(len(rows), (labels == a).sum())))
    return found


class WrongOrder(NamedTuple):
    """`swaps` holds an output, the class that it fits, and a row that shows it."""

    swaps: list[tuple[int, int, int]]
    accuracy_as_named: Estimate | None
    accuracy_reordered: Estimate | None


def wrong_orders(fitted: Fitted) -> dict[str, WrongOrder]:
    """By source, for the own head where there is one."""
    (kind, guesses), design = next(iter(fitted.guesses.items())), fitted.design
    sources, names = pd.factorize(fitted.study.cache.rows["source"])
    usable = (design.labels >= 0) & (~design.has(Role.TRAIN) | (kind == HeadKind.OWN))
    found = fitted.study.memo(_orders, design, guesses, np.where(usable, sources, -1))
    return {names[source]: order for source, order in found.items()}


def _orders(design: Design, guesses: Guesses, sources: Ints) -> dict[int, WrongOrder]:
    found = {}
    for source in np.unique(sources[sources >= 0]).tolist():
        rows = np.flatnonzero(sources == source)
        predicted, labels = guesses.predicted[rows], design.labels[rows]
        if order := find_wrong_order(
            predicted, labels, len(design.classes), design.fold_order[rows] % 2
        ):
            pairs = zip(order.outputs.tolist(), order.means.tolist(), strict=True)
            swaps = [(a, b, int(rows[(predicted == a) & (labels == b)][0])) for a, b in pairs]
            rights = order.right_as_named, order.right_reordered
            found[source] = WrongOrder(swaps, *(proportion(right, order.n) for right in rights))
    return found
