"""The sections on the photos that it got wrong, on suspect labels and on corrections."""

from ..measure.figures import Figures
from ..rows.design import Role
from ..rows.names import short_name
from ..rows.study import Study
from .document import ConfusionMatrix, Gallery, MatrixCell, Photo, Row, Section, Table
from .galleries import galleries, gallery
from .words import briefly, cells, counted, photos_of, term

MOST_CLASSES_IN_MATRIX = 15
_RIGHT_ANSWERS_SHOWN = 6
_SUSPECTS_SHOWN = 300


def describe_photos(study: Study, rows: list[int]) -> list[Row]:
    if not rows:
        return []
    paths = study.paths.iloc[rows]
    listed = study.cache.rows.iloc[rows]
    names, labels = listed["source"].astype(str) + "/" + paths, listed["label"]
    return [
        {"photo": name, "role": term(Role(role)), "label": short_name(label)}
        for name, label, role in zip(names, labels, study.design.roles[rows], strict=True)
    ]


def how_to_correct(study: Study) -> str:
    if study.settings.corrections is not None:
        return "Put it in place of your corrections file, and run the report again."
    if study.file_name.casefold().endswith(".toml"):
        return (
            f'Put it beside {study.file_name}, add corrections = "fixes.csv" as the first line '
            "there, and run the report again."
        )
    cache = study.file_name or "CACHE"
    return (
        f'Put it beside the cache, with a study.toml of the two lines cache = "{cache}" and '
        'corrections = "fixes.csv", and run: lastlayer report study.toml'
    )


def mistakes_section(figures: Figures) -> Section:
    title, mistakes, names = "Its mistakes", figures.mistakes, figures.fitted.design.classes
    if not mistakes.total:
        return Section("mistakes", title, "This needs test photos.")
    if not len(mistakes.wrong):
        return Section("mistakes", title, f"It got all {counted(mistakes.total)} right.")
    worst = mistakes.commonest[0]
    sentence = (
        f"It got {len(mistakes.wrong):,} of {counted(mistakes.total)} wrong. The commonest mistake "
        f"is {names[worst.label]} taken for {names[worst.taken_for]} "
        f"({counted(len(worst.rows))}). Click a count to see its photos and correct them."
    )
    rows = [
        cells(pair, label=names[pair.label], taken_for=names[pair.taken_for], rows=len(pair.rows))
        for pair in mistakes.commonest
    ]
    matrix, pairs = None, []
    if len(names) <= MOST_CLASSES_IN_MATRIX:
        filled = {
            pair: MatrixCell(share, _cell_gallery(figures, *pair))
            for pair, share in mistakes.shares.items()
        }
        matrix = ConfusionMatrix(names, filled)
    else:
        pairs = [_cell_gallery(figures, one.label, one.taken_for) for one in mistakes.commonest]
    return Section(
        "mistakes",
        title,
        sentence,
        matrix=matrix,
        closed_galleries=pairs,
        galleries=galleries(figures.fitted, "Wrong answers, surest first", mistakes.wrong),
        tables=[Table("confused", "The commonest mistakes, as a table", rows, folded=True)],
    )


def _cell_gallery(figures: Figures, label: int, answer: int) -> Gallery:
    fitted, rows = figures.fitted, figures.mistakes.cells[label, answer]
    names = fitted.design.classes
    if label == answer:
        title = f"{names[label]} answered rightly, least sure first"
        return gallery(fitted, title, rows, _RIGHT_ANSWERS_SHOWN)
    return gallery(fitted, f"{names[label]} taken for {names[answer]}", rows)


def labels_section(figures: Figures) -> Section:
    title, fitted = "Suspect labels", figures.fitted
    suspects, checked = figures.suspects
    caveat = ""
    if fitted.design.training_seen:
        caveat = (
            " Your model has probably learnt its training labels, wrong ones too; a cache from a "
            "pretrained backbone would check those."
        )
    if not suspects:
        return Section("labels", title, f"None of {checked:,} labels looks wrong.{caveat}")
    names, rows = fitted.design.classes, [one.row for one in suspects]
    listing = [
        photo
        | {"label": names[fitted.design.labels[one.row]]}
        | cells(one, "row", looks_like=names[one.looks_like])
        for one, photo in zip(suspects, describe_photos(fitted.study, rows), strict=True)
    ]
    note = (
        "Each is judged by a model that did not learn from that photo, and by how often labels "
        f"here seem wrong. A hard photo can be suspect too: look before relabelling.{caveat}"
    )
    return Section(
        "labels",
        title,
        f"Of {checked:,} labels, {len(suspects):,} seem likelier wrong than right. Choose the "
        "right label under a photo, or leave the photo out, and then save fixes.csv.",
        galleries=galleries(fitted, "Least believable first", rows, _SUSPECTS_SHOWN),
        tables=[Table("suspects", "The suspect labels, as a table", listing, folded=True)],
        notes=[note],
    )


def corrections_section(figures: Figures) -> Section:
    title, corrected, study = "Your corrections", figures.corrected, figures.fitted.study
    if corrected is None or study.decisions.corrections is None:
        return Section("corrections", title, "None are in force. Any photo here can be corrected.")
    sentence = (
        f"You relabelled {counted(corrected.relabelled)}, {corrected.towards_model:,} of them to "
        f"the model's answer, and left out {corrected.left_out:,}."
    )
    for one in corrected.accuracy:
        sentence += (
            f" On {photos_of(one.rows)} it is right for {briefly(one.corrected_labels)} by the "
            f"corrected labels, and {briefly(one.original_labels)} by the original ones."
        )
    note = (
        "Correcting only where the model disagreed flatters it, since wrong labels that it agreed "
        "with stay. Both figures score the same answers; the original one includes the photos "
        "that you left out."
    )
    rows = study.decisions.corrections.rows.tolist()
    photos = [_corrected_photo(study, row) for row in rows[:_SUSPECTS_SHOWN]]
    table = Table(
        "corrections", "Accuracy under both sets of labels", [*map(cells, corrected.accuracy)]
    )
    return Section(
        "corrections",
        title,
        sentence,
        galleries=[Gallery("The corrected photos", photos, len(rows))],
        tables=[table],
        notes=[note],
    )


def _corrected_photo(study: Study, row: int) -> Photo:
    before, label = short_name(str(study.cache.rows["label"].iat[row])), study.design.labels[row]
    now = study.design.classes[label] if label >= 0 else "left out"
    return Photo(row, f"Was {before or 'unlabelled'}, now {now}")
