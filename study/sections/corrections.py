"""The user's corrections: what they change, and what accuracy would be if they counted."""

import numpy as np

from ..fitted import Fitted
from ..results.document import Gallery, Photo, Section
from ..results.words import briefly, counted
from ..rows.names import short_name
from .subsets import Subsets

_NOTE = (
    "A correction teaches the model. It was made with the model's answer in view, so every figure "
    "keeps the original label, and the photos that you left out, unless two blind looks agree on "
    "another. Scoring by the corrected labels flatters: wrong labels that it agrees with stay."
)


def section(fitted: Fitted) -> Section | None:
    study, split, held_out = fitted.study, fitted.split, fitted.held_out
    if not (changed := study.notes.corrected_rows):
        return None
    labels, dropped = split.corrected_labels, int(split.dropped.sum())
    agreeing = np.count_nonzero(labels[changed] == held_out.predicted[changed])
    out = Section("corrections", "Your corrections", small_print=[_NOTE])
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
        looks = study.notes.standings[row].looks
        before = short_name(study.cache.rows["label"].iat[row] or (looks[0] if looks else ""))
        after = split.classes[labels[row]] if labels[row] >= 0 else "none of the classes"
        after = "left out" if split.dropped[row] else after
        photos.append(Photo(row, f"Was {before or 'unlabelled'}, now {after}"))
    out.galleries = [Gallery("The corrected photos", photos, len(changed))]
    return out
