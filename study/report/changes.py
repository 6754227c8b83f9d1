"""A comparison's sections on what differs in the photos, and on the answers that changed."""

from lastlayer.analysis.significance import Verdict
from lastlayer.cache import Cache

from ..measure.changes import AnswerChanges, ChangedAnswer, DataChanges
from ..measure.comparison import Revision
from ..rows.photo_names import with_source
from .document import Gallery, Photo, Row, Section, Table
from .galleries import MOST_IN_GALLERY
from .headline import leading_rates
from .words import briefly, counted, joined, listed

_REFUSED = "(refused)"


def data_section(first: Cache, first_name: str, changes: list[DataChanges]) -> Section:
    changes = [one for one in changes if one]
    rows = [row for one in changes for row in _data_rows(first, one)]
    headings = {"other_photo": "There", "other_label": "Label there"}
    return Section(
        "data_changes",
        "What differs in the photos",
        " ".join(_data_in_words(first_name, one) for one in changes),
        tables=[Table("data_changes", "Photo by photo", rows, folded=True, headings=headings)],
    )


def _data_in_words(first_name: str, changes: DataChanges) -> str:
    photos = {
        "added": changes.added,
        "removed": changes.removed,
        "moved": changes.moved,
        "relabelled": changes.relabelled,
    }
    parts = [f"{counted(len(rows))} {word}" for word, rows in photos.items() if len(rows)]
    text = f"Against {first_name}, {changes.other.name} has {joined(parts)}."
    if changes.new_classes:
        text += f" New classes: {listed(changes.new_classes)}."
    if changes.lost_classes:
        text += f" Classes that are gone: {listed(changes.lost_classes)}."
    return text


def _data_rows(first: Cache, changes: DataChanges) -> list[Row]:
    other = changes.other
    ours, theirs = (with_source(cache.rows).to_numpy() for cache in (first, other.cache))

    def described(change: str, here: int, there: int) -> Row:
        row: Row = {"file": other.name, "change": change}
        if here >= 0:
            row |= {"photo": ours[here], "label": changes.labels[here]}
        if there >= 0:
            row |= {"other_photo": theirs[there], "other_label": changes.other_labels[there]}
        return row

    kinds = {"relabelled": changes.relabelled, "moved": changes.moved, "removed": changes.removed}
    rows = [described(word, row, other.places[row]) for word, some in kinds.items() for row in some]
    return rows + [described("added", -1, row) for row in changes.added]


def answers_section(first_name: str, changes: list[AnswerChanges]) -> Section:
    rows: list[Row] = []
    sentences, galleries = [], []
    for one in changes:
        cache = one.other.study.cache
        paths = with_source(cache.rows).to_numpy()
        sentences.append(
            f"{one.name} answers {len(one.changed):,} of {counted(one.shared, 'shared photo')} "
            f"differently from {first_name}."
        )
        rows += [
            {
                "file": one.name,
                "photo": paths[answer.row],
                "label": answer.label,
                "before": answer.before or _REFUSED,
                "after": answer.after or _REFUSED,
            }
            for answer in one.changed
        ]
        if photos := [*map(_photo, one.changed[:MOST_IN_GALLERY])]:
            title = f"From {first_name} to {one.name}, new mistakes first"
            galleries.append(Gallery(title, photos, len(one.changed), cache))
    table = Table("changed_answers", "As a table", rows, folded=True)
    title, sentence = "Answers that changed", " ".join(sentences)
    return Section("changed_answers", title, sentence, galleries=galleries, tables=[table])


def _photo(answer: ChangedAnswer) -> Photo:
    change = f"{answer.before or _REFUSED} → {answer.after or _REFUSED}"
    return Photo(answer.row, f"Labelled {answer.label}: {change}" if answer.label else change)


def revisions_section(first_name: str, revisions: list[Revision]) -> Section:
    by_file = [(first_name, revisions[0].rates_before)]
    by_file += [(one.answers.name, one.rates_after) for one in revisions]
    rows: list[Row] = [
        {"figure": title, "file": name, "value": rate}
        for name, rates in by_file
        for title, rate in leading_rates(rates).items()
    ]
    order = list(dict.fromkeys(row["figure"] for row in rows))
    rows.sort(key=lambda row: order.index(row["figure"]))
    sentences = [_verdict(first_name, one) for one in revisions]
    return Section(
        "revisions",
        "Before and after",
        " ".join([*sentences, "They share a backbone, so speed and size hardly differ."]),
        tables=[Table("revisions", "Each fitted and measured on its own photos", rows)],
    )


def _verdict(first_name: str, revision: Revision) -> str:
    answers, test = revision.answers, revision.answers.test
    if test is None or answers.accuracy_after is None:
        return f"{answers.name} and {first_name} share no test photo, so neither is shown better."
    advice = {
        Verdict.ABOVE: f"Use {answers.name}: it is significantly better",
        Verdict.TIE: f"Use whichever has the photos and classes that you want: {answers.name} is "
        "not clearly better or worse",
        Verdict.BELOW: f"Keep {first_name}, unless you need what has changed: {answers.name} is "
        "significantly worse",
    }[test.verdict]
    return (
        f"{advice} on the {counted(answers.accuracy_after.n)} that both were tested on under one "
        f"label ({briefly(answers.accuracy_after)} against {briefly(answers.accuracy_before)}; "
        f"{test.rows_won:,} won, {test.rows_lost:,} lost, p = {test.p_value:.2g})."
    )
