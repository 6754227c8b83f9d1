"""The same answers, scored against the labels before and after the user's corrections."""

from dataclasses import replace

import numpy as np

from lastlayer.analysis.cross_fitting import CrossFit
from lastlayer.analysis.intervals import Estimate

from ..fitted import Fitted
from ..rows.names import short_name
from ..rows.split import Role
from .document import Gallery, Photo, Row, Section, Table
from .subsets import SHIFTED, TEST, Subset
from .words import briefly, counted, term


def section(fitted: Fitted) -> Section | None:
    study, split, changes = fitted.study, fitted.split, fitted.study.notes.corrections
    if changes is None or not len(changes.rows):
        return None
    relabelled = changes.rows[split.labels[changes.rows] >= 0]
    sentence = (
        f"You relabelled {counted(len(relabelled))}, {fitted.held_out.correct[relabelled].sum():,} "
        f"of them to the model's answer, and left out {len(changes.rows) - len(relabelled):,}."
    )
    rows: list[Row] = []
    for subset, original in accuracy_by_original_labels(fitted).items():
        now = split.rate(fitted.held_out.correct, split.has(subset.role))
        rows.append({"rows": term(subset), "corrected_labels": now, "original_labels": original})
        sentence += (
            f" On {subset.photos} it is right for {briefly(now)} by the corrected labels, and "
            f"{briefly(original)} by the original ones."
        )
    photos = []
    for row in changes.rows.tolist():
        before = short_name(str(study.cache.rows["label"].iat[row])) or "unlabelled"
        after = split.classes[split.labels[row]] if split.labels[row] >= 0 else "left out"
        photos.append(Photo(row, f"Was {before}, now {after}"))
    note = (
        "Correcting only where the model disagreed flatters it, since wrong labels that it agreed "
        "with stay. Both figures score the same answers; the original one includes the photos "
        "that you left out."
    )
    return Section(
        "corrections",
        "Your corrections",
        sentence,
        galleries=[Gallery("The corrected photos", photos, len(changes.rows), study)],
        tables=[Table("corrections", "Accuracy under both sets of labels", rows)],
        notes=[note],
    )


def accuracy_by_original_labels(fitted: Fitted) -> dict[Subset, Estimate | None]:
    """On the test and shifted rows as they were before the corrections, if there are any."""
    split, changes = fitted.split, fitted.study.notes.corrections
    if changes is None or not len(changes.rows):
        return {}
    labels, roles = split.labels.copy(), split.roles.copy()
    labels[changes.rows], roles[changes.rows] = changes.labels, changes.roles
    original, predicted = (
        replace(split, labels=labels, roles=roles),
        fitted.held_out.predicted.copy(),
    )
    dropped = np.flatnonzero((roles == Role.TRAIN) & (split.labels < 0))
    # The final fit has not seen a dropped photo, but it has seen that photo's group.
    if len(dropped):
        folds = (original.positions * fitted.data.n_folds).astype(np.int16)
        by_fold = CrossFit(fitted.head.fits.fits, np.minimum(folds, len(fitted.head.fits.fits) - 1))
        predicted[dropped] = replace(fitted.head, fits=by_fold).logits(dropped)[:].argmax(axis=1)
    return {
        subset: original.rate(predicted == labels, original.has(subset.role))
        for subset in (TEST, SHIFTED)
        if original.has(subset.role).any()
    }
