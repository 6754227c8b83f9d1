"""The sections on what may be wrong with the data: leaks, labels, class order and offsets."""

from ..measure.audit import MAX_NEAR_DUPLICATE_ROWS
from ..measure.figures import Figures
from ..measure.subsets import deciding
from ..rows.design import Role
from ..rows.names import short_name
from ..rows.study import Study
from .document import Illustration, Panel, Row, Section, Series, Table
from .publishing import public_paths
from .summary import TITLES
from .words import briefly, cells, named

_ILLUSTRATED = 12


def _describe(study: Study, rows: list[int]) -> list[Row]:
    table = study.cache.rows.assign(path=public_paths(study.cache.rows))
    listed = table.iloc[rows][["source", "path", "label"]].to_numpy()
    return [
        {"photo": f"{source}/{path}", "role": Role(role).word, "label": short_name(label)}
        for (source, path, label), role in zip(listed, study.design.roles[rows], strict=True)
    ]


def duplicates_section(figures: Figures) -> Section:
    title, study, pairs, notes = (
        "The same photo twice",
        figures.fitted.study,
        figures.duplicates,
        [],
    )
    if not pairs.complete:
        notes.append(
            f"Identical files were sought among all rows, but near copies among at most "
            f"{MAX_NEAR_DUPLICATE_ROWS:,} rows and their closest pairs, so there may be more."
        )
    clusters, copied = figures.near_copies
    kept_together = (
        f"{copied:,} photos are near copies of others, in {len(clusters):,} clusters."
        if copied
        else "No near copies were found within a class."
    )
    described = _describe(study, [cluster[0] for cluster in clusters])
    listing = [
        row | {"photos": len(cluster)} for row, cluster in zip(described, clusters, strict=True)
    ]
    together = Table(
        "near_copies", "Clusters of near copies, each by its first photo", listing, folded=True
    )
    if not len(pairs.first):
        shown = [Illustration(f"{len(c):,} near copies", c[:3]) for c in clusters[:_ILLUSTRATED]]
        sentence = (
            f"{kept_together} None lies in two splits or sources." if copied else kept_together
        )
        return Section("duplicates", title, sentence, [], [together], notes, photos=shown)
    first, second, rows, photos = pairs.first.tolist(), pairs.second.tolist(), [], []
    for n, (a, b) in enumerate(zip(_describe(study, first), _describe(study, second), strict=True)):
        rows.append(
            a | {f"other_{k}": v for k, v in b.items()} | {"cosine": float(pairs.cosine[n])}
        )
        caption = f"{a['role']} {a['label']} and {b['role']} {b['label']}"
        photos.append(Illustration(caption, [first[n], second[n]]))
    before, after = figures.headline, figures.without_duplicates
    without: list[Row] = [
        {"figure": TITLES[name], "all_rows": rate, "without_duplicates": after[name]}
        for name, rate in before.items()
        if rate
    ]
    columns = study.cache.rows["source"].to_numpy(), study.design.labels
    across, relabelled = ((column[first] != column[second]).sum() for column in columns)
    sentence = (
        f"{kept_together} {len(rows):,} pairs look like one photo in two splits or sources "
        f"({across:,} across sources, {relabelled:,} under two labels); without them test accuracy "
        f"goes from {briefly(before['test_accuracy'])} to {briefly(after['test_accuracy'])}."
    )
    caption = "The headline with those rows left out, nothing refitted"
    tables = [
        Table("without_duplicates", caption, without, folded=True),
        Table("duplicates", "The pairs, closest first", rows, ("cosine",), folded=True),
        together,
    ]
    spaced = photos[:: -(-len(photos) // _ILLUSTRATED)]
    return Section("duplicates", title, sentence, tables=tables, notes=notes, photos=spaced)


def labels_section(figures: Figures) -> Section:
    study, (suspects, checked), rows, photos, confused = (
        figures.fitted.study,
        figures.suspects,
        [],
        [],
        [],
    )
    names, labels = study.design.classes, study.design.labels
    for one, row in zip(suspects, _describe(study, [one.row for one in suspects]), strict=True):
        label, other = names[labels[one.row]], names[one.looks_like]
        rows.append(row | {"label": label} | cells(one, "row", looks_like=other))
        photos.append(Illustration(f"labelled {label}, looks like {other}", [one.row]))
    del photos[_ILLUSTRATED:]
    sentence = f"{len(suspects):,} of {checked:,} labels are suspect"
    for place, pair in enumerate(figures.confusions):
        label, other = names[pair.label], names[pair.taken_for]
        confused.append(cells(pair, label=label, taken_for=other, rows=len(pair.rows)))
        if place < 3:
            photos.append(Illustration(f"{label} taken for {other}", pair.rows[:2]))
        if place == 0:
            sentence += f", and the commonest mistake is {label} taken for {other}"
    tables = [
        Table("confused", "Most confused pairs on test and shifted rows", confused),
        Table(
            "suspects",
            "Suspect labels, least believable first",
            rows,
            ("probability_of_label",),
            True,
        ),
    ]
    notes = [
        "A label is suspect when it is likelier wrong than right, by a model that did not learn "
        "from that photo and by how often labels here seem wrong. A hard photo can be suspect "
        "too: look before relabelling."
    ]
    if study.design.training_seen:
        notes.append(
            "Training rows are the exception: this model has probably learnt their labels, wrong "
            "ones too. A cache from a pretrained backbone checks them out of sample."
        )
    return Section("labels", "Suspect labels", f"{sentence}.", [], tables, notes, photos=photos)


def order_section(figures: Figures) -> Section:
    names, head = figures.fitted.design.classes, next(iter(figures.fitted.guesses))
    rows, warnings, photos = [], [], []
    for source, order in figures.wrong_orders.items():
        warnings.append(
            f"The class order looks wrong on {source}: renaming {len(order.swaps)} outputs of the "
            f"{head} head takes accuracy from {briefly(order.accuracy_as_named)} to "
            f"{briefly(order.accuracy_reordered)}. Check the class list against the labels."
        )
        for output, meant, row in order.swaps:
            swap: Row = {"output_named": names[output], "fits_rows_labelled": names[meant]}
            rows.append({"source": source} | swap | cells(order, "swaps"))
            photos.append(Illustration(f"called {names[output]}, labelled {names[meant]}", [row]))
    sentence = f"No reordering of the {head} head's outputs scores significantly better."
    if rows:
        sentence = f"{len(rows)} outputs fit another class's rows far better than their own."
    tables = [
        Table("class_order", "The best permutation, scored on rows that did not choose it", rows)
    ]
    return Section(
        "class_order", "Class order", sentence, [], tables, [], warnings, photos[:_ILLUSTRATED]
    )


def offsets_section(figures: Figures) -> Section:
    title, design, axis = "How far off", figures.fitted.design, figures.axis
    if axis is None or not figures.offsets:
        needs = "This needs classes that are clock times, or numbers and a [scale] setting."
        return Section("offsets", title, needs)
    rows, panels, warnings, photos, unit = [], [], [], [], " minutes" if axis.in_minutes else ""
    spikes: list[Row] = []
    for part, errors in figures.offsets.items():
        where, axes = (
            named(part),
            (f"predicted less label{unit and ', in' + unit}", "share of rows"),
        )
        rows.append({"rows": where} | cells(errors, "shares", "spikes"))
        bars = Series(where, [*errors.shares], [*errors.shares.values()], style="bars")
        panels.append(Panel(f"Errors on {where} rows", *axes, [bars]))
        for offset, (share, examples) in errors.spikes.items():
            spikes.append({"rows": where, "offset": offset, "share": share})
            warnings.append(
                f"{briefly(share)} of {where} rows are off by exactly {offset:+g}{unit}: "
                "a spike that points to a fault in the labels or the photos, not to chance."
            )
            for row in examples:
                label, read = (
                    design.classes[n[row]] for n in (design.labels, figures.fitted.judged.predicted)
                )
                photos.append(Illustration(f"labelled {label}, read as {read}", [row]))
    error = figures.offsets[deciding(design)].mean_absolute_error
    sentence = (
        f"On {named(deciding(design))} rows an answer is {error.value if error else 0:.3g}{unit} "
        f"off on average{', the short way round' if axis.period else ''}, "
        f"and {'some' if spikes else 'no'} offsets stand out."
    )
    tables = [
        Table("offsets", "Errors", rows, tuple(rows[0])),
        Table("spikes", "Spikes", spikes, ("offset",)),
    ]
    return Section("offsets", title, sentence, panels, tables, [], warnings, photos)
