"""Whether a model keeps its error target in use, from answers that a person has checked."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import pandas as pd

from lastlayer.analysis.statistics.confidence_sequence import confidence_sequence
from lastlayer.cache.errors import InputError
from lastlayer.cache.tables import read_cells
from lastlayer.study.rows.names import ClassIndex, key, placeholders

NEXT_COUNT = 50
_NEEDED_COLUMNS = ("path", "decision", "label", "model")
_NUMBER_COLUMNS = ("gate_score", "top_probability")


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
class Audit:
    """The error among a model's `automatic` answers.

    checked, wrong: counts in the unbroken start of the order of checking.
    low, high: bounds on the error.
    out_of_turn: checked answers after that start, which do not count yet.
    unknown_labels: the true labels in that start that are not classes.
    next: the rows to check next, in order.
    """

    verdict: Verdict
    target: float | None
    automatic: int
    checked: int
    wrong: int
    low: float
    high: float
    out_of_turn: int
    unknown_labels: list[str]
    next: pd.DataFrame


def read_answers(files: Sequence[Path]) -> pd.DataFrame:
    """The answered rows of `predict`'s CSV files or a server's logs, with their `place` in them."""
    tables = []
    for file in files:
        table = read_cells(file, "path", {}, say=lambda note: None).rename(columns=str.casefold)
        table = table.loc[:, ~table.columns.duplicated()]
        if missing := [name for name in _NEEDED_COLUMNS if name not in table]:
            raise InputError(
                f"{file} has no column {missing[0]!r}. Give a CSV that this version's "
                "`predict --csv` or `serve --log` wrote, with a true_label column added"
            )
        tables.append(table.assign(place=[f"{file}, line {line}" for line in table.index]))
    rows = pd.concat(tables, ignore_index=True).fillna("")
    rows = rows.assign(**{name: rows.get(name, "") for name in ("true_label", *_NUMBER_COLUMNS)})
    for name in _NUMBER_COLUMNS:  # as a spreadsheet saves them in much of the world
        rows[name] = rows[name].str.replace(",", ".")
    return rows[rows["decision"] != ""]


def distinct_answers(rows: pd.DataFrame, model_id: str, classes: Sequence[str]) -> pd.DataFrame:
    """This model's answers, each once, whichever of its rows has the true label.

    A photo may be listed again, as in a log and a copy of it. Rows with one path and different
    gate scores are different photos.
    """
    if (own := rows[rows["model"] == model_id]).empty:
        found = ", ".join(rows["model"].unique()[:3]) or "none"
        raise InputError(f"no answer is from this model, {model_id}. The files have: {found}")
    index, labels = ClassIndex(classes), own["true_label"].str.removeprefix("'")
    no_label = [one for one in placeholders({*labels, *classes}) if index.find(one) is None]
    scores = pd.to_numeric(own["gate_score"], errors="coerce")
    own = own.assign(
        true_label=labels.mask(labels.isin(no_label), ""),
        rounded_score=scores.map("{:.3g}".format),  # a spreadsheet drops digits when it saves
    )
    photo = ["path", "rounded_score"]
    checked = own[own["true_label"] != ""]
    opinions = checked.assign(meaning=_meanings(checked["true_label"], index))
    opinions = opinions.drop_duplicates([*photo, "meaning"]).sort_values(photo)
    if len(twice := opinions[opinions.duplicated(photo, keep=False)]):
        raise InputError(
            f"{twice['path'].iloc[0]} has two true labels: see {' and '.join(twice['place'][:2])}"
        )
    return pd.concat([checked, own]).drop_duplicates(photo).sort_values(photo)


def _meanings(labels: pd.Series, classes: ClassIndex) -> pd.Series:
    """Equal for the spellings of one class."""

    def meaning(label: str) -> str:
        number = classes.find(label := label.removeprefix("'"))
        return key(label if number is None else classes.names[number])

    return labels.map({label: meaning(label) for label in labels.unique()})


def in_checking_order(answers: pd.DataFrame) -> pd.DataFrame:
    """Shuffled by a hash of the model and the path.

    So no label, no order of rows or files and no other row can move an answer, and any start of
    the order is a random sample of all the answers, old and new.
    """
    repeat = answers.groupby("path").cumcount().astype(str)
    names = answers["model"] + "\n" + answers["path"] + "\n" + repeat
    hashes = [hashlib.sha256(name.encode()).hexdigest() for name in names]
    return answers.assign(hash=hashes).sort_values("hash")


def audit_answers(answers: pd.DataFrame, classes: Sequence[str], target: float | None) -> Audit:
    """answers: as `distinct_answers` gives them."""
    order, index = in_checking_order(answers), ClassIndex(classes)
    automatic = order[order["decision"] == "answer"]
    is_checked = automatic["true_label"] != ""
    counted = automatic[is_checked.cummin()]
    wrong = counted[_meanings(counted["true_label"], index) != _meanings(counted["label"], index)]
    low, high = confidence_sequence(len(wrong), len(counted))
    return Audit(
        verdict=Verdict.of(low, high, target),
        target=target,
        automatic=len(automatic),
        checked=len(counted),
        wrong=len(wrong),
        low=low,
        high=high,
        out_of_turn=int(is_checked.sum()) - len(counted),
        unknown_labels=sorted({one for one in wrong["true_label"] if index.find(one) is None}),
        next=automatic[~is_checked].head(NEXT_COUNT),
    )
