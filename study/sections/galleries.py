"""Photos as gallery entries and as table rows."""

from collections.abc import Sequence

from lastlayer.analysis.core.arrays import Ints

from ..fitted import Fitted
from ..results.document import Gallery, Photo, Row
from ..results.words import percent
from ..rows.names import short_name
from ..rows.split import Role
from ..rows.study import Study
from .subsets import photos_of

MOST_IN_GALLERY = 60


def label_of(study: Study, row: int) -> str:
    if (label := int(study.split.labels[row])) >= 0:
        return study.split.classes[label]
    return short_name(str(study.cache.rows["label"].iat[row]))


def gallery(
    fitted: Fitted, title: str, rows: Ints | Sequence[int], most: int = MOST_IN_GALLERY
) -> Gallery:
    """Each photo's caption says what the model made of it."""
    photos = [_with_answer(fitted, int(row)) for row in rows[:most]]
    return Gallery(title, photos, len(rows))


def _with_answer(fitted: Fitted, row: int) -> Photo:
    held_out, label = fitted.held_out, label_of(fitted.study, row)
    answer = int(held_out.predicted[row])
    said = f"{fitted.split.classes[answer]}, {percent(float(held_out.confidence[row]), 0)} sure"
    if held_out.correct[row]:
        return Photo(row, said)
    caption = f"Labelled {label}; taken for {said}" if label else f"Taken for {said}"
    return Photo(row, caption)


def photo_rows(study: Study, rows: list[int]) -> list[Row]:
    listed = study.cache.rows.iloc[rows]
    photos = listed["source"], study.paths.iloc[rows], listed["label"], study.split.roles[rows]
    return [
        {"photo": f"{source}/{path}", "role": photos_of(Role(role)), "label": short_name(label)}
        for source, path, label, role in zip(*photos, strict=True)
    ]
