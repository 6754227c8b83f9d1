"""What may be wrong with the data: leaks, labels and class order."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Floats, Ints, each_block, unit_rows
from lastlayer.analysis.class_order import find_wrong_order
from lastlayer.analysis.duplicates import Duplicates, find_duplicates
from lastlayer.analysis.intervals import Estimate, proportion
from lastlayer.analysis.probe import ABSENT_LOGIT
from lastlayer.analysis.suspects import fit_label_noise
from lastlayer.cache.matrices import subset, take

from ..fit.fitted import Fitted
from ..fit.heads import Guesses, Head, HeadKind
from ..rows.design import Design, Role
from ..rows.splits import places_by
from ..rows.study import Examples

MAX_NEAR_DUPLICATE_ROWS = 50_000
_NOISE_ROWS_TIMES_CLASSES = 600_000


def duplicate_pairs(examples: Examples, sources: Ints) -> Duplicates:
    """Copies in two sources or splits: those that the split knew of, and more among a sample."""
    design = examples.design
    sides = sources * len(Role) + np.minimum(design.roles, Role.SHIFTED)
    used = np.flatnonzero(~design.has(Role.IGNORED))
    rows = design.sample(used, MAX_NEAR_DUPLICATE_ROWS)
    near = find_duplicates(subset(examples.features, rows), sides[rows])
    table = pd.DataFrame({"content": design.copies[used], "side": sides[used], "row": used})
    table = table[table.duplicated("content", keep=False)]
    pairs = table.drop_duplicates(["content", "side"]).merge(table, on="content")
    pairs = pairs[pairs["side_x"] != pairs["side_y"]]
    linked = np.sort(pairs[["row_x", "row_y"]].to_numpy())
    centre = take(examples.features, rows[:: -(-len(rows) // 5000)]).mean(axis=0)
    ends = [unit_rows(take(examples.features, end) - centre) for end in linked.T]
    cosines = np.einsum("ij,ij->i", *ends).clip(max=1).tolist()
    found = dict(zip(map(tuple, linked.tolist()), cosines, strict=True))
    for a, b, cosine in zip(rows[near.first], rows[near.second], near.cosine.tolist(), strict=True):
        found.setdefault((min(a, b), max(a, b)), cosine)
    found = dict(sorted(found.items(), key=lambda pair: -pair[1]))
    first, second = np.array(list(found), np.intp).reshape(-1, 2).T
    complete = near.complete and len(rows) == len(used)
    return Duplicates(first, second, np.array(list(found.values())), complete)


class NearCopies(NamedTuple):
    """Clusters of copies among the labelled rows, largest first, each as its rows."""

    clusters: list[list[int]]
    rows: int


def near_copies(design: Design) -> NearCopies:
    rows = np.flatnonzero((design.labels >= 0) & (np.bincount(design.copies)[design.copies] > 1))
    clusters = [rows[places].tolist() for places in places_by(design.copies[rows])]
    return NearCopies(sorted(clusters, key=len, reverse=True), len(rows))


class Suspect(NamedTuple):
    row: int
    looks_like: int
    probability_of_label: float
    chance_wrong: float


def suspect_labels(fitted: Fitted) -> tuple[list[Suspect], int]:
    """Labels that are likelier wrong than right, the likeliest first, and how many were checked."""
    judged, study = fitted.judged, fitted.study
    rows = np.flatnonzero(fitted.head.can_judge & ~fitted.design.has(Role.LEAKED))
    disputed = rows[~judged.correct[rows]]
    chance = study.memo(_chance_wrong, fitted.head, rows, disputed)
    order = np.argsort(-chance, kind="stable")[: np.count_nonzero(chance > 0.5)]
    looked_at = set(study.decisions.corrections.rows if study.decisions.corrections else ())
    found = [
        Suspect(row, int(judged.predicted[row]), float(judged.label_probability[row]), wrong)
        for row, wrong in zip(disputed[order].tolist(), chance[order].tolist(), strict=True)
        if row not in looked_at
    ]
    return found, len(rows)


def _chance_wrong(head: Head, rows: Ints, asked: Ints) -> Floats:
    """For the rows `asked`, from the noise among all `rows`."""
    design, head = head.examples.design, head.at_home()
    sample = design.sample(
        rows, max(_NOISE_ROWS_TIMES_CLASSES // len(design.classes), 2 * len(design.classes))
    )

    def bounded(logits: Floats) -> Floats:
        """A class that a fold lacks must not set the logits' scale."""
        known: Floats = np.where(logits > ABSENT_LOGIT / 2, logits, np.inf).min(
            axis=1, keepdims=True
        )
        return np.maximum(logits, known)

    noise = fit_label_noise(
        bounded(head.logits(sample)[:]),
        design.labels[sample],
        design.labels[design.rows(Role.TRAIN)],
    )
    labels = design.labels[asked]
    return np.concatenate(
        each_block(lambda at, z: noise.chance_wrong(bounded(z), labels[at]), head.logits(asked))
    )


class WrongOrder(NamedTuple):
    """`swaps` holds an output, the class that it fits, and a row that shows it."""

    swaps: list[tuple[int, int, int]]
    accuracy_as_named: Estimate | None
    accuracy_reordered: Estimate | None


def wrong_orders(fitted: Fitted) -> dict[str, WrongOrder]:
    """By source, for the own head where there is one."""
    (kind, guesses), design = next(iter(fitted.guesses.items())), fitted.design
    sources, names = pd.factorize(fitted.study.cache.rows["source"])
    usable = (design.labels >= 0) & (
        ~design.has(Role.TRAIN, Role.LEAKED) | (kind == HeadKind.OWN) | bool(design.cross_validated)
    )
    found = fitted.study.memo(_orders, design, guesses, np.where(usable, sources, -1))
    return {names[source]: order for source, order in found.items()}


def _orders(design: Design, guesses: Guesses, sources: Ints) -> dict[int, WrongOrder]:
    found = {}
    for source in np.unique(sources[sources >= 0]).tolist():
        rows = np.flatnonzero(sources == source)
        predicted, labels = guesses.predicted[rows], design.labels[rows]
        if order := find_wrong_order(
            predicted, labels, len(design.classes), 1 * (design.fold_places[rows] < 0.5)
        ):
            pairs = zip(order.outputs.tolist(), order.means.tolist(), strict=True)
            swaps = [(a, b, int(rows[(predicted == a) & (labels == b)][0])) for a, b in pairs]
            rights = order.right_as_named, order.right_reordered
            found[source] = WrongOrder(swaps, *(proportion(right, order.n) for right in rights))
    return found
