"""Photos with captions that say what the model made of them."""

from collections.abc import Sequence

from lastlayer.analysis.arrays import Ints

from ..fit.fitted import Fitted
from ..rows.names import short_name
from .document import Gallery, Photo
from .words import percent

MOST_IN_GALLERY = 60


def label_of(fitted: Fitted, row: int) -> str:
    if (label := int(fitted.design.labels[row])) >= 0:
        return fitted.design.classes[label]
    return short_name(str(fitted.study.cache.rows["label"].iat[row]))


def answered(fitted: Fitted, row: int) -> Photo:
    judged, label = fitted.judged, label_of(fitted, row)
    answer = int(judged.predicted[row])
    said = f"{fitted.design.classes[answer]}, {percent(float(judged.confidence[row]), 0)} sure"
    if judged.correct[row]:
        return Photo(row, said)
    return Photo(
        row, f"Labelled {label}; taken for {said}" if label else f"Taken for {said}", answer
    )


def gallery(
    fitted: Fitted, title: str, rows: Ints | Sequence[int], most: int = MOST_IN_GALLERY
) -> Gallery:
    return Gallery(title, [answered(fitted, int(row)) for row in rows[:most]], len(rows))


def galleries(
    fitted: Fitted, title: str, rows: Ints | Sequence[int], most: int = MOST_IN_GALLERY
) -> list[Gallery]:
    """One, or none without rows."""
    return [gallery(fitted, title, rows, most)] if len(rows) else []
