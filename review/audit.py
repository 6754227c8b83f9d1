"""Whether a model keeps its promises in use, from answers that a person has checked."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import pandas as pd

from lastlayer.analysis.core.arrays import Mask
from lastlayer.analysis.statistics.confidence_sequence import confidence_sequence
from lastlayer.cache.errors import InputError
from lastlayer.cache.label_history import NO_CLASS, labels_in_force
from lastlayer.cache.label_store import Kind, Record
from lastlayer.study.rows.label_cells import read_label
from lastlayer.study.rows.names import ClassIndex

from .answer_files import AnswerFiles
from .checks import checks_in_cells, in_order, with_photos
from .exports import Exported, photo_numbers

NEXT_COUNT = 50


class Verdict(StrEnum):
    KEPT = "kept"
    BROKEN = "broken"
    UNDECIDED = "undecided"

    @classmethod
    def of(cls, low: float, high: float, target: float | None) -> "Verdict":
        if target is None or low <= target < high:
            return cls.UNDECIDED
        return cls.BROKEN if low > target else cls.KEPT


@dataclass(frozen=True)
class ModelAnswers:
    """One model's answers.

    rows: all of them, with labels spelt as the model's classes.
    order: each photo that can vouch for the model, once, in the order of checking.
    checks: those in the rows' `true_label` cells.
    repeats: answers on a photo that had one already.
    learnt, not_kept: photos that are left out of `order`, by cause.
    is_recorded: False if the model's promises are lost, and `exported` has its successor's.
    """

    exported: Exported
    rows: pd.DataFrame
    order: pd.DataFrame
    checks: list[Record]
    repeats: int
    learnt: int
    not_kept: int
    is_recorded: bool = True


@dataclass(frozen=True)
class Rate:
    """How often one promise fails.

    checked, wrong: counts in the start of the order that has no gap.
    low, high: bounds on the rate among these answers.
    future: bounds on the rate among further answers on such photos.
    """

    verdict: Verdict
    target: float | None
    checked: int
    wrong: int
    low: float
    high: float
    future: tuple[float, float]


@dataclass(frozen=True)
class Audit:
    """error: among the `automatic` answers. missed: for each class that has a `max_missed`.

    out_of_turn: checked automatic answers after a gap in the order.
    skipped: automatic answers that nobody could check, which the bounds allow to be right or wrong.
    unknown_labels: the true labels of automatic answers that are not classes.
    next: the rows to check next, in order.
    """

    error: Rate
    missed: dict[str, Rate]
    automatic: int
    out_of_turn: int
    skipped: int
    unknown_labels: list[str]
    next: pd.DataFrame

    @property
    def promises(self) -> list[Rate]:
        return [rate for rate in (self.error, *self.missed.values()) if rate.target is not None]

    @property
    def verdict(self) -> Verdict:
        verdicts = {rate.verdict for rate in self.promises}
        if Verdict.BROKEN in verdicts:
            return Verdict.BROKEN
        return Verdict.KEPT if verdicts == {Verdict.KEPT} else Verdict.UNDECIDED


def answers_by_model(answers: AnswerFiles, exports: Sequence[Exported]) -> list[ModelAnswers]:
    """For each of `exports` that has answers, the latest first. exports: with the present last."""
    rows, present = answers.rows, exports[-1]
    last_used = rows.groupby("model", sort=False)["time"].max()
    ids = last_used.sort_values(kind="stable", na_position="first").index[::-1].tolist()
    known = {exported.id: exported for exported in exports}
    if own := sorted((one for one in ids if one in known), key=lambda one: one != present.id):
        return [_model_answers(answers, known[one]) for one in own]

    # Version 0.4 kept no record of a model that it replaced.
    metadata = present.metadata | {"reference": None}
    assumed = _model_answers(answers, Exported(ids[0], metadata, photo_numbers([])))
    if rows["has_digest"].any() or not set(assumed.rows["label"]) <= {"", *present.classes}:
        raise InputError(
            f"no answer is from this model, {present.id}, or from an earlier one in its folder. "
            f"The files have: {', '.join(ids[:3])}"
        )
    return [replace(assumed, is_recorded=False)]


def _model_answers(answers: AnswerFiles, exported: Exported) -> ModelAnswers:
    rows, classes = answers.rows[answers.rows["model"] == exported.id], ClassIndex(exported.classes)
    for name in ("label", "top_label"):
        spelling = {cell: read_label(cell, classes)[1] for cell in rows[name].unique()}
        rows = rows.assign(**{name: pd.Series(map(spelling.get, rows[name]), rows.index, object)})
    # A row with the same time is the same answer, as in a log and a checked copy of it.
    again = rows[rows["draw"].duplicated(keep=False)].drop_duplicates(["draw", "time", "path"])
    order = in_order(with_photos(rows))
    is_learnt = np.isin(photo_numbers(order["digest"]), exported.learnt)
    return ModelAnswers(
        exported,
        rows,
        order[~is_learnt] if is_learnt.any() else order,
        checks_in_cells(answers, rows, classes),
        repeats=int(again["draw"].duplicated().sum()),
        learnt=int(is_learnt.sum()),
        not_kept=rows["draw"].nunique() - len(order),
    )


def true_labels(records: Iterable[Record], classes: ClassIndex) -> dict[str, str]:
    """By digest, the class that a person gave last, or NO_CLASS. A dropped photo has none."""
    said = {d: one for d, one in labels_in_force(records).items() if one.kind != Kind.DROP}
    spelling = {label: read_label(label, classes)[1] for label in {r.label for r in said.values()}}
    return {digest: spelling[one.label] or NO_CLASS for digest, one in said.items()}


def audit_answers(answers: ModelAnswers, stored: Sequence[Record]) -> Audit:
    """stored: the records of the label stores, whose word is later than that of the files."""
    order, exported, records = answers.order, answers.exported, [*answers.checks, *stored]
    labels = true_labels(records, ClassIndex(exported.classes))
    truth = np.array([labels.get(digest, "") for digest in order["digest"]], object)
    label, automatic = order["label"].to_numpy(), (order["decision"] == "answer").to_numpy()
    known, wrong = truth != "", automatic & (truth != "") & (truth != label)
    waiting = ~order["digest"].isin({record.digest for record in records}).to_numpy()
    in_turn = np.logical_and.accumulate(~(automatic & waiting))

    unknown = automatic & ~known
    error = failure_rate(wrong, automatic & known & ~wrong, unknown, unknown, in_turn)
    missed = {}
    for name, target in exported.max_missed.items():
        own, may_be_missed = truth == name, automatic & (label != name)
        rate = failure_rate(
            own & wrong, own & ~wrong, may_be_missed & ~known, ~may_be_missed & ~known, in_turn
        )
        if len(order) and not (may_be_missed & (own | ~known)).any():  # even if it never occurs
            rate = replace(rate, high=0.0)
        missed[name] = _against(rate, target)
    needs_every_decision = any(rate.verdict is Verdict.UNDECIDED for rate in missed.values())
    return Audit(
        error=_against(error, exported.max_error),
        missed=missed,
        automatic=int(automatic.sum()),
        out_of_turn=int((automatic & known & ~in_turn).sum()),
        skipped=int((unknown & ~waiting).sum()),
        unknown_labels=sorted(set(truth[wrong]) - {NO_CLASS, *exported.classes}),
        next=order.iloc[np.flatnonzero(waiting & (automatic | needs_every_decision))[:NEXT_COUNT]],
    )


def _against(rate: Rate, target: float | None) -> Rate:
    return replace(rate, target=target, verdict=Verdict.of(rate.low, rate.high, target))


def failure_rate(failed: Mask, passed: Mask, may_fail: Mask, may_pass: Mask, in_turn: Mask) -> Rate:
    """Bounds on failed / (failed + passed), for photos in random order of which some are unchecked.

    may_fail, may_pass: what an unchecked photo could turn out to be. Each bound assumes the worst.
    in_turn: a start of the order, which is the sample. Checks after it only limit what is possible.
    """

    def bounds(among: Mask, unseen: float) -> tuple[float, float]:
        fails, passes = int((failed & among).sum()), int((passed & among).sum())
        most_fails = fails + int((may_fail & among).sum())
        most_passes = passes + int((may_pass & among).sum())
        low, _ = confidence_sequence(fails, fails + most_passes, unseen)
        _, high = confidence_sequence(most_fails, most_fails + passes, unseen)
        return low, high

    possible = failed | passed | may_fail | may_pass
    low, high = bounds(in_turn, unseen=int((possible & ~in_turn).sum()))
    if np.array_equal(may_fail, may_pass) and (total := int(possible.sum())):
        # The total is known, and a whole number of it fails.
        low, high = math.ceil(low * total - 1e-6) / total, math.floor(high * total + 1e-6) / total
    low, high = np.clip([low, high], *bounds(possible, unseen=0)).tolist()
    checked, wrong = int(((failed | passed) & in_turn).sum()), int((failed & in_turn).sum())
    return Rate(Verdict.UNDECIDED, None, checked, wrong, low, high, bounds(in_turn, math.inf))
