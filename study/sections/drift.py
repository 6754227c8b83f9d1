"""Each unlabelled source, with the verdict that the `drift` command would give it."""

import numpy as np

from lastlayer.analysis.arrays import Ints
from lastlayer.analysis.held_out import Outcomes
from lastlayer.serve_min.drift import FALSE_ALARM_RATE, Readings, Reference, detect_drift

from ..fitted import Fitted
from ..rows.split import Role, Split
from .commands import label_commands
from .document import NextStep, Row, Section, Table
from .galleries import gallery
from .words import listed, percent

_REFERENCE_ROWS = 2000


def drift_reference(held_out: Outcomes, rows: Ints) -> Reference:
    """What an export stores: the answers to the first of `rows`, which are in random order."""
    sizes = np.bincount(held_out.groups[rows])
    group_size, rows = float(sizes @ sizes / len(rows)), rows[:_REFERENCE_ROWS]
    reference = Reference(_readings(held_out, rows), held_out.groups[rows], group_size)
    return Reference.from_json(reference.to_json())  # rounded as the export's is


def reference_rows(split: Split) -> Ints:
    """Not stratified: a rare class that was rounded up would look like a change of mix."""
    learnt_from = split.has(Role.SHIFTED) & (split.train_labels >= 0)
    rows = np.flatnonzero(split.has(Role.VALIDATION, Role.TEST) | learnt_from)
    return rows[np.argsort(split.keys[rows])]


def _readings(answers: Outcomes, rows: Ints) -> Readings:
    return Readings(**{name: getattr(answers, name)[rows] for name in Readings.__annotations__})


def section(fitted: Fitted) -> Section | None:
    unlabelled = fitted.split.rows(Role.UNLABELLED)
    if fitted.source is None or not len(unlabelled):
        return None
    sources = fitted.study.cache.rows["source"].to_numpy()[unlabelled]
    reference = drift_reference(fitted.held_out, reference_rows(fitted.split))
    paths = fitted.study.paths.to_numpy()
    verdicts: list[Row] = []
    signals: list[Row] = []
    printed, drifted, to_label = [], [], dict[int, str]()
    for source in map(str, dict.fromkeys(sources)):
        rows = unlabelled[sources == source]
        drift = detect_drift(reference, _readings(fitted.final_fit, rows), fitted.split.classes)
        printed.append(f"{source}: {drift.in_words()}")
        verdicts.append(
            {"source": source, "n": drift.n, "drifted": drift.drifted, "p_value": drift.p_value}
        )
        for one in drift.signals:
            values: Row = {"home": one.reference, "here": one.batch, "p_value": one.p_value}
            signals.append({"source": source, "signal": one.what, **values, "moved": one.moved})
        if drift.drifted:
            drifted.append(source)
            to_label |= dict.fromkeys(rows[drift.label_first].tolist(), source)
    sentence = f"No drift was found in {listed(list(dict.fromkeys(sources)))}."
    if drifted:
        sentence = f"Unlike the photos that the model was measured on: {listed(drifted)}."
    method = (
        "This is the verdict of `lastlayer drift`. Unchanged photos raise a false alarm about "
        f"{percent(FALSE_ALARM_RATE, 0)} of the time. Without labels, accuracy cannot be estimated."
    )
    first: list[Row] = [
        {"source": s, "path": paths[row], "row": row} for row, s in to_label.items()
    ]
    headings = {"home": "Where it was measured"}
    reason = "Only labels can tell the accuracy there, and only if the photos are picked at random."
    return Section(
        "drift",
        "Drift",
        sentence,
        galleries=[gallery(fitted, "The least familiar and least sure", list(to_label))],
        tables=[
            Table("drift", "Each unlabelled source", verdicts, unfolded=True),
            Table(
                "drift_signals", "What moved", signals, plain=("home", "here"), headings=headings
            ),
            Table("label_first", "The same, as a table", first),
        ],
        notes=[*printed, method],
        warnings=[
            f"The unlabelled photos of {source} are unlike those that the model was measured on, "
            "so its figures may not hold for them."
            for source in drifted
        ],
        next_steps=[NextStep("Label some of those photos.", reason, label_commands(fitted.study))]
        if drifted
        else [],
        printed=printed,
    )
