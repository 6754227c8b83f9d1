"""What differs between two caches: their photos and labels, and their models' answers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lastlayer.analysis.core.arrays import Ints, Mask, Rows
from lastlayer.analysis.statistics.significance import Verdict, paired_tests
from lastlayer.cache import Cache

from ..fitted import Fitted
from ..results.document import Gallery, Photo, Row, Section
from ..results.words import counted, joined, listed, percent
from ..rows.joining import Joined
from ..rows.photo_names import label_names, with_source
from ..rows.split import Role
from ..sections.galleries import MOST_IN_GALLERY
from ..sections.headline import leading_rates, measure_headline
from ..sections.subsets import ENOUGH_PHOTOS, Subset

Names = NDArray[np.object_]
_FINDINGS = {
    Verdict.ABOVE: "significantly better",
    Verdict.TIE: "not clearly better or worse",
    Verdict.BELOW: "significantly worse",
}


class Pairing(NamedTuple):
    """Two fits. `places` gives each row of the `first` its row in the `other`, or -1."""

    file: str
    first: Fitted
    other: Fitted
    places: Ints

    def shared_rows(self) -> tuple[Ints, Ints]:
        ours = np.flatnonzero(self.places >= 0)
        return ours, self.places[ours]


def _labels(fitted: Fitted, corrected: bool = False) -> Names:
    return label_names(fitted.study.cache.rows, fitted.split, corrected=corrected)


def data_section(
    first: Cache, first_file: str, backbones: list[Joined], revisions: list[Pairing]
) -> Section | None:
    """Backbones are compared by their labels as given, and revisions after their corrections."""
    out, rows = Section("data_changes", "What differs in the photos"), []
    given = first.rows["label"].to_numpy(object)
    others = [(one, given, one.cache.rows["label"].to_numpy(object)) for one in backbones]
    for one in revisions:
        before, after = (_labels(fit, corrected=True) for fit in (one.first, one.other))
        others.append((Joined(one.file, one.other.study.cache, one.places), before, after))
    for other in others:
        text, changes = _data_changes(first, *other)
        if changes:
            out.say(f"Against {first_file}, {text}")
            rows += changes
    out.add_table("data_changes", "Photo by photo", rows)
    return out if rows else None


def _data_changes(
    first: Cache, other: Joined, labels: Names, other_labels: Names
) -> tuple[str, list[Row]]:
    ours = np.flatnonzero(other.places >= 0)
    theirs = other.places[ours]
    before = first.rows[["source", "path"]].to_numpy()[ours]
    after = other.cache.rows[["source", "path"]].to_numpy()[theirs]
    added = np.setdiff1d(range(len(other_labels)), theirs)
    changed = {
        "removed": np.flatnonzero(other.places < 0),
        "moved": ours[(before != after).any(axis=1)],
        "relabelled": ours[labels[ours] != other_labels[theirs]],
    }
    every = {"added": added, **changed}.items()
    counts = [f"{counted(len(rows))} {word}" for word, rows in every if len(rows)]
    text = f"{other.name} has {joined(counts)}."
    if new := sorted(set(other_labels) - set(labels) - {""}):
        text += f" New classes: {listed(new)}."
    if lost := sorted(set(labels) - set(other_labels) - {""}):
        text += f" Classes that are gone: {listed(lost)}."
    paths, other_paths = (with_source(cache.rows).to_numpy() for cache in (first, other.cache))

    def described(change: str, here: int, there: int) -> Row:
        row: Row = {"file": other.name, "change": change}
        if here >= 0:
            row |= {"photo": paths[here], "label": labels[here]}
        if there >= 0:
            row |= {"other_photo": other_paths[there], "other_label": other_labels[there]}
        return row

    rows = [
        described(word, row, other.places[row])
        for word in reversed(changed)
        for row in changed[word]
    ]
    return text, rows + [described("added", -1, row) for row in added]


def answers_section(first_file: str, pairings: list[Pairing]) -> Section:
    out = Section("changed_answers", "Answers that changed")
    table = out.add_table("changed_answers", "As a table")
    for number, one in enumerate(pairings):
        ours, theirs = one.shared_rows()
        # A training row may have no held-out gate score, and then no refusal can be compared.
        gated = ~np.isnan(one.first.held_out.gate_score[ours])
        gated &= ~np.isnan(one.other.held_out.gate_score[theirs])
        before, after = _answers(one.first, ours, gated), _answers(one.other, theirs, gated)
        labels = _labels(one.other)[theirs]
        paths = with_source(one.other.study.cache.rows).to_numpy()
        changed = np.flatnonzero(before != after).tolist()
        changed.sort(key=lambda at: (before[at] != labels[at], after[at] != labels[at]))
        out.say(
            f"{one.file} answers {len(changed):,} of {counted(len(ours), 'shared photo')} "
            f"differently from {first_file}."
        )
        photos = []
        for at in changed:
            answers: Row = {"label": labels[at], "before": before[at], "after": after[at]}
            table.add(file=one.file, photo=paths[theirs[at]], **answers)
            labelled = f"Labelled {labels[at]}: " if labels[at] else ""
            photos.append(Photo(int(theirs[at]), f"{labelled}{before[at]} → {after[at]}"))
        title = f"From {first_file} to {one.file}, new mistakes first"
        out.galleries.append(Gallery(title, photos[:MOST_IN_GALLERY], len(photos), number))
    return out


def _answers(fitted: Fitted, rows: Ints, gated: Mask) -> Names:
    classes = np.array(fitted.split.classes, object)[fitted.held_out.predicted[rows]]
    return np.where(gated & ~fitted.held_out.accepted[rows], "(refused)", classes)


def revisions_section(first_file: str, revisions: list[Pairing]) -> Section:
    fits = [(first_file, revisions[0].first), *((one.file, one.other) for one in revisions)]
    by_figure: dict[str, list[Row]] = {}
    for file, fitted in fits:
        for title, rate in leading_rates(fitted.study, measure_headline(fitted)).items():
            by_figure.setdefault(title, []).append({"figure": title, "file": file, "value": rate})
    rows = [row for same_figure in by_figure.values() for row in same_figure]
    out = Section("revisions", "Before and after")
    out.add_table("revisions", "Each fitted and measured on its own photos", rows, unfolded=True)
    for revision in revisions:
        out.say(_which_is_better(first_file, revision))
    out.say("They share a backbone, so speed and size hardly differ.")
    return out


def _which_is_better(first_file: str, revision: Pairing) -> str:
    """On the source that is in use, which is the last one with labels, and then on all photos."""
    first, other, file = revision.first, revision.other, revision.file
    ours, theirs = revision.shared_rows()
    later, trials = Subset.of(other.study, Role.SHIFTED).by_source(), {}
    if names := [one.name for one in other.study.cache.sources if one.name in later]:
        rows = later[names[-1]].rows
        if len(rows) >= ENOUGH_PHOTOS and first.takes_features:
            # The first model may never have met these photos, but it shares their backbone.
            answers = np.empty(len(other.data), object)
            answers[rows] = first.layer.answer(Rows(other.study.features, rows)).label
            answers[theirs] = first.held_out.label[ours]
            trials[f"of {names[-1]}"] = rows, answers[rows] == _labels(other)[rows]
    scored = _labels(first)[ours] == _labels(other)[theirs]
    scored &= first.split.has(Role.TEST, Role.SHIFTED)[ours]
    scored &= other.split.has(Role.TEST, Role.SHIFTED)[theirs]
    if scored.any():
        which = "that both were tested on under one label"
        trials[which] = theirs[scored], first.held_out.correct[ours[scored]]
    if not trials:
        return f"{file} and {first_file} share no test photo, so neither is shown better."
    advice = {
        Verdict.ABOVE: f"Use {file}.",
        Verdict.TIE: "Use whichever has the photos and classes that you want.",
        Verdict.BELOW: f"Keep {first_file}, unless you need what has changed.",
    }
    sentences: list[str] = []
    for which, (rows, right_before) in trials.items():
        right_after = other.held_out.correct[rows]
        (test,) = paired_tests([(right_after, right_before, other.split.groups[rows])])
        if not sentences:
            sentences.append(advice[test.verdict])
        sentences.append(
            f"On the {counted(len(rows))} {which}, {file} is {_FINDINGS[test.verdict]} "
            f"({percent(right_after.mean())} against {percent(right_before.mean())}; "
            f"{test.rows_won:,} won, {test.rows_lost:,} lost, p = {test.p_value:.2g})."
        )
    return " ".join(sentences)
