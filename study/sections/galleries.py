"""Photos as gallery entries and as table rows."""

from collections.abc import Sequence

from lastlayer.analysis.arrays import Ints

from ..fit.fitted import Fitted
from ..rows.design import Role
from ..rows.names import short_name
from ..rows.study import Study
from .document import Gallery, Photo, Row
from .words import percent, term

MOST_IN_GALLERY = 60


def label_of(study: Study, row: int) -> str:
    if (label := int(study.design.labels[row])) >= 0:
        return study.design.classes[label]
    return short_name(str(study.cache.rows["label"].iat[row]))


def gallery(
    fitted: Fitted, title: str, rows: Ints | Sequence[int], most: int = MOST_IN_GALLERY
) -> Gallery:
    """Each photo's caption says what the model made of it."""
    photos = [_with_answer(fitted, int(row)) for row in rows[:most]]
    return Gallery(title, photos, len(rows), fitted.study)


def _with_answer(fitted: Fitted, row: int) -> Photo:
    judged, label = fitted.judged, label_of(fitted.study, row)
    answer = int(judged.predicted[row])
    said = f"{fitted.design.classes[answer]}, {percent(float(judged.confidence[row]), 0)} sure"
    if judged.correct[row]:
        return Photo(row, said)
    caption = f"Labelled {label}; taken for {said}" if label else f"Taken for {said}"
    return Photo(row, caption, answer)


def photo_rows(study: Study, rows: list[int]) -> list[Row]:
    listed = study.cache.rows.iloc[rows]
    photos = listed["source"], study.paths.iloc[rows], listed["label"], study.design.roles[rows]
    return [
        {"photo": f"{source}/{path}", "role": term(Role(role)), "label": short_name(label)}
        for source, path, label, role in zip(*photos, strict=True)
    ]
