"""Each unlabelled source, with the verdict that the `drift` command would give it."""

import numpy as np

from lastlayer.analysis.arrays import Ints
from lastlayer.serve_min.drift import FALSE_ALARM_RATE, Readings, Reference, detect_drift

from ..fit.fitted import Fitted
from ..fit.outcomes import Outcomes
from ..rows.design import Role
from .document import Row, Section, Table
from .galleries import gallery
from .words import listed, percent

_REFERENCE_ROWS = 2000


def drift_reference(fitted: Fitted) -> Reference:
    """What an export stores: home's held-out answers, without names or paths."""
    design = fitted.design
    held_out = design.rows(Role.VALIDATION, Role.TEST)
    # Not stratified: a rare class that was rounded up would look like a change of mix.
    rows = held_out[np.argsort(design.random_keys[held_out])[:_REFERENCE_ROWS]]
    unit_size = len(held_out) / design.independent(held_out)
    reference = Reference(_readings(fitted.judged, rows), design.units[rows], unit_size)
    return Reference.from_json(reference.to_json())  # rounded as the export's is


def _readings(answers: Outcomes, rows: Ints) -> Readings:
    return Readings(**{name: getattr(answers, name)[rows] for name in Readings.__annotations__})


def section(fitted: Fitted) -> Section | None:
    unlabelled = fitted.design.rows(Role.UNLABELLED)
    if fitted.gate is None or not len(unlabelled):
        return None
    sources = fitted.study.cache.rows["source"].to_numpy()[unlabelled]
    reference, paths = drift_reference(fitted), fitted.study.paths.to_numpy()
    verdicts: list[Row] = []
    signals: list[Row] = []
    printed, drifted, to_label = [], [], dict[int, str]()
    for source in map(str, dict.fromkeys(sources)):
        rows = unlabelled[sources == source]
        drift = detect_drift(reference, _readings(fitted.served, rows), fitted.design.classes)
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
    return Section(
        "drift",
        "Drift",
        sentence,
        galleries=[gallery(fitted, "Photos to label first", list(to_label))],
        tables=[
            Table("drift", "Each unlabelled source", verdicts, unfolded=True),
            Table(
                "drift_signals", "What moved", signals, plain=("home", "here"), headings=headings
            ),
            Table("label_first", "Photos to label first: the least familiar and least sure", first),
        ],
        notes=[*printed, method],
        warnings=[
            f"The unlabelled photos of {source} are unlike those that the model was measured on, "
            "so its figures may not hold for them."
            for source in drifted
        ],
        printed=printed,
    )
