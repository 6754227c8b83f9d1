"""The user's corrections: what they change, and what accuracy would be if they counted."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lastlayer.analysis.core.arrays import Ints

from ..fitted import Fitted
from ..rows.corrections import Correction, class_number, read_corrections
from ..rows.names import ClassIndex, short_name
from ..rows.photo_names import label_names
from ..rows.study import Study
from .document import Gallery, Photo, Section
from .subsets import Subsets
from .words import briefly, counted

_NOTE = (
    "A correction teaches the model. It was made with the model's answer in view, so every figure "
    "keeps the original label, and the photos that you left out, unless its line says chosen = "
    "random. Scoring by the corrected labels flatters: wrong labels that it agrees with stay."
)


def lines_in_force(study: Study) -> dict[int, tuple[int, Correction]]:
    """By row, each line of the corrections file with its class number, or -1."""
    file, index = study.settings.corrections, ClassIndex(study.split.class_labels)
    lines = read_corrections(file, study.cache) if file else {}
    return {row: (class_number(line, index), line) for row, line in lines.items()}


def _corrected_labels(study: Study) -> Ints:
    labels, lines = study.split.labels.copy(), lines_in_force(study)
    labels[list(lines)] = [label for label, _ in lines.values()]
    return labels


def corrected_label_names(study: Study) -> NDArray[np.object_]:
    """Each row's class after aliases and corrections, or else its label as given."""
    return label_names(study.cache.rows, replace(study.split, labels=_corrected_labels(study)))


def section(fitted: Fitted) -> Section | None:
    study, split, held_out = fitted.study, fitted.split, fitted.held_out
    if not (changed := study.notes.corrected_rows):
        return None
    labels, dropped = _corrected_labels(study), int(split.dropped.sum())
    agreeing = np.count_nonzero(labels[changed] == held_out.predicted[changed])
    out = Section("corrections", "Your corrections", notes=[_NOTE])
    out.say(
        f"You relabelled {counted(len(changed) - dropped)}, {agreeing:,} of them to the model's "
        f"answer, and left out {dropped:,}."
    )
    table = out.add_table("corrections", "Accuracy under both sets of labels")
    for subset in Subsets(study).labelled:
        original = subset.rate(held_out.correct)
        corrected = subset.where(labels >= 0).rate(held_out.predicted == labels)
        table.add(rows=subset, corrected_labels=corrected, original_labels=original)
        if corrected != original:
            out.say(
                f"On {subset} it is right for {briefly(original)}; the corrected labels would "
                f"flatter that to {briefly(corrected)}."
            )
    photos = []
    for row in changed:
        before = short_name(str(study.cache.rows["label"].iat[row])) or "unlabelled"
        after = split.classes[labels[row]] if labels[row] >= 0 else "none of the classes"
        after = "left out" if split.dropped[row] else after
        photos.append(Photo(row, f"Was {before}, now {after}"))
    out.galleries = [Gallery("The corrected photos", photos, len(changed), study)]
    return out
