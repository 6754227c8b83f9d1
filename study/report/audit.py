"""The sections on what may be wrong with the data: copies, class order and offsets."""

from ..measure.audit import MAX_NEAR_DUPLICATE_ROWS
from ..measure.figures import Figures
from ..measure.offsets import Errors
from ..measure.subsets import Subset, deciding
from ..rows.design import Role
from .document import Gallery, Panel, Photo, Row, Section, Series, Table
from .galleries import galleries, label_of
from .headline import TITLES
from .mistakes import describe_photos
from .words import briefly, cells, counted, photos_of, term

_SETS_OF_COPIES_SHOWN = 12


def duplicates_section(figures: Figures) -> Section:
    fitted, pairs, copies = figures.fitted, figures.duplicates, figures.near_copies
    sentence = "No near copies were found within a class."
    if copies.rows:
        sentence = (
            f"{copies.rows:,} photos are near copies of others, in "
            f"{counted(len(copies.clusters), 'cluster')}."
        )
    firsts = describe_photos(fitted.study, [cluster[0] for cluster in copies.clusters])
    clusters = [
        first | {"photos": len(cluster)}
        for first, cluster in zip(firsts, copies.clusters, strict=True)
    ]
    caption = "Clusters of near copies, each by its first photo"
    tables = [Table("near_copies", caption, clusters, folded=True)]
    shown = [cluster[:2] for cluster in copies.clusters]
    if len(pairs.first):
        sentence += f" {_pairs_in_words(figures)}"
        tables += _pair_tables(figures)
        shown = [[a, b] for a, b in zip(pairs.first.tolist(), pairs.second.tolist(), strict=True)]
    if not pairs.complete:
        sentence += (
            " There may be more: identical files were sought among all photos, but near copies "
            f"among at most {MAX_NEAR_DUPLICATE_ROWS:,}."
        )
    title = "The same photo twice"
    return Section("duplicates", title, sentence, galleries=_copies(figures, shown), tables=tables)


def _copies(figures: Figures, pairs: list[list[int]]) -> list[Gallery]:
    """An even sample, so that it shows the least alike as well."""
    fitted, photos = figures.fitted, []
    for number, rows in enumerate(pairs[:: len(pairs) // _SETS_OF_COPIES_SHOWN + 1], 1):
        for row in rows:
            role = Role(fitted.design.roles[row]).word
            photos.append(Photo(row, f"Pair {number}: {label_of(fitted, row)} ({role})"))
    return [Gallery("Some of them", photos, len(photos))] if photos else []


def _pairs_in_words(figures: Figures) -> str:
    study, first, second = figures.fitted.study, figures.duplicates.first, figures.duplicates.second
    sources, labels = study.cache.rows["source"].to_numpy(), study.design.labels
    return (
        f"Across splits or sources, {counted(len(first), 'pair looks', 'pairs look')} like one "
        f"photo ({(sources[first] != sources[second]).sum():,} across sources, "
        f"{(labels[first] != labels[second]).sum():,} under two labels). Test accuracy is "
        f"{briefly(figures.headline['test_accuracy'])} as reported, and "
        f"{briefly(figures.without_duplicates['test_accuracy'])} without any of them."
    )


def _pair_tables(figures: Figures) -> list[Table]:
    study, pairs = figures.fitted.study, figures.duplicates
    firsts = describe_photos(study, pairs.first.tolist())
    seconds = describe_photos(study, pairs.second.tolist())
    rows = [
        first | {f"other_{name}": cell for name, cell in second.items()} | {"cosine": cosine}
        for first, second, cosine in zip(firsts, seconds, pairs.cosine.tolist(), strict=True)
    ]
    after = figures.without_duplicates
    without: list[Row] = [
        {"figure": TITLES[name], "all_rows": rate, "without_duplicates": after[name]}
        for name, rate in figures.headline.items()
        if rate
    ]
    headings = {"cosine": "Likeness", "all_rows": "As reported"}
    caption = "Every figure with those pairs left out, nothing refitted"
    return [
        Table("duplicates", "The pairs, closest first", rows, folded=True, headings=headings),
        Table("without_duplicates", caption, without, folded=True, headings=headings),
    ]


def order_section(figures: Figures) -> Section:
    names, examples = figures.fitted.design.classes, []
    rows: list[Row] = []
    for source, order in figures.wrong_orders.items():
        for output, meant, row in order.swaps:
            swap: Row = {"output_named": names[output], "fits_rows_labelled": names[meant]}
            rows.append({"source": source} | swap | cells(order, "swaps"))
            examples.append(Photo(row, f"Labelled {names[meant]}; called {names[output]}"))
    if not rows:
        return Section("class_order", "Class order", "The class list shows no sign of a mix-up.")
    return Section(
        "class_order",
        "Class order",
        f"{len(rows)} of the model's outputs fit another class's photos far better than their own.",
        galleries=[Gallery("One photo for each", examples[:60], len(examples))],
        tables=[
            Table(
                "class_order",
                "The best order, scored on photos that did not choose it",
                rows,
                headings={"fits_rows_labelled": "Fits photos labelled"},
            )
        ],
    )


def offsets_section(figures: Figures) -> Section:
    title, where, axis = "How far off", deciding(figures.fitted.design), figures.axis
    if axis is None or not figures.offsets:
        needs = "This needs classes that are clock times, or numbers and a [scale] setting."
        return Section("offsets", title, needs)
    rows: list[Row] = []
    spikes: list[Row] = []
    examples: list[int] = []
    for subset, errors in figures.offsets.items():
        rows.append({"rows": term(subset)} | cells(errors, "shares", "spikes"))
        for offset, (share, some) in errors.spikes.items():
            spikes.append({"rows": term(subset), "offset": offset, "share": share})
            examples += some
    error, unit = figures.offsets[where].mean_absolute_error, " minutes" if axis.in_minutes else ""
    sentence = (
        f"On {photos_of(where)} an answer is {error.value if error else 0:.3g}{unit} off on "
        f"average{', the short way round' if axis.period else ''}, and "
        f"{'some' if spikes else 'no'} offsets stand out."
    )
    return Section(
        "offsets",
        title,
        sentence,
        panels=[_offsets_panel(*pair, axis.in_minutes) for pair in figures.offsets.items()],
        galleries=galleries(figures.fitted, "Photos with an offset that stands out", examples),
        tables=[
            Table("offsets", "Errors", rows, plain=tuple(rows[0])),
            Table("spikes", "Offsets that stand out", spikes, plain=("offset",)),
        ],
    )


def _offsets_panel(subset: Subset, errors: Errors, in_minutes: bool) -> Panel:
    return Panel(
        f"Errors on {photos_of(subset)}",
        [Series("", [*errors.shares], [*errors.shares.values()], style="bars")],
        x_label="answer less label, in minutes" if in_minutes else "answer less label",
        y_label="share of photos",
    )
