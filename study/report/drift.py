"""The section on unlabelled sources, with the verdict that the `drift` command would give."""

import numpy as np

from lastlayer.analysis.arrays import Ints
from lastlayer.serve_min.drift import FALSE_ALARM_RATE, Drift, Readings, Reference, detect_drift

from ..fit.fitted import Fitted
from ..fit.outcomes import Outcomes
from ..measure.figures import Figures
from ..rows.design import Role
from .document import Gallery, Row, Section, Table
from .galleries import answered
from .words import listed, percent

_REFERENCE_ROWS = 2000


def drift_reference(fitted: Fitted) -> Reference:
    """What an export stores: home's out-of-sample answers, without names or paths."""
    design = fitted.design
    held_out = design.rows(Role.VALIDATION, Role.TEST)
    # Not stratified: a rare class that was rounded up would look like a change of mix.
    rows = held_out[np.argsort(design.random_keys[held_out])[:_REFERENCE_ROWS]]
    unit_size = len(held_out) / design.independent(held_out)
    whole = Reference(_readings(fitted.judged, rows), design.units[rows], unit_size)
    return Reference.from_json(whole.to_json())


def _readings(answers: Outcomes, rows: Ints) -> Readings:
    return Readings(**{name: getattr(answers, name)[rows] for name in Readings.__annotations__})


def drift_by_source(fitted: Fitted) -> dict[str, tuple[Drift, Ints]]:
    """Each unlabelled source's verdict, and the cache rows to label first."""
    unlabelled = fitted.design.rows(Role.UNLABELLED)
    if fitted.gate is None or not len(unlabelled):
        return {}
    sources = fitted.study.cache.rows["source"].to_numpy()[unlabelled]
    reference, verdicts = drift_reference(fitted), {}
    for source in dict.fromkeys(sources):
        rows = unlabelled[sources == source]
        drift = detect_drift(reference, _readings(fitted.served, rows), fitted.design.classes)
        verdicts[str(source)] = drift, rows[drift.label_first]
    return verdicts


def drift_section(figures: Figures) -> Section:
    title, verdicts = "Drift", drift_by_source(figures.fitted)
    if not verdicts:
        return Section("drift", title, "This needs a source of unlabelled photos.")
    drifted = [source for source, (drift, _) in verdicts.items() if drift.drifted]
    sentence = f"No drift was found in {listed(list(verdicts))}."
    if drifted:
        sentence = f"Unlike the photos that the model was measured on: {listed(drifted)}."
    summary: list[Row] = [
        {"source": source, "n": drift.n, "drifted": drift.drifted, "p_value": drift.p_value}
        for source, (drift, _) in verdicts.items()
    ]
    signals: list[Row] = [
        {
            "source": source,
            "signal": one.what,
            "home": one.reference,
            "here": one.batch,
            "p_value": one.p_value,
            "moved": one.moved,
        }
        for source, (drift, _) in verdicts.items()
        for one in drift.signals
    ]
    first = [(source, int(row)) for source in drifted for row in verdicts[source][1]]
    paths = figures.fitted.study.paths.to_numpy()
    photos = [answered(figures.fitted, row) for _, row in first]
    said = [f"{source}: {drift.in_words()}" for source, (drift, _) in verdicts.items()]
    method = (
        "This is the verdict of `lastlayer drift`. Unchanged photos raise a false alarm about "
        f"{percent(FALSE_ALARM_RATE, 0)} of the time. Without labels, accuracy cannot be estimated."
    )
    return Section(
        "drift",
        title,
        sentence,
        tables=[
            Table("drift", "Each unlabelled source", summary, plain=("p_value",)),
            Table(
                "drift_signals",
                "What moved",
                signals,
                plain=("home", "here", "p_value"),
                folded=True,
                headings={"home": "Where it was measured"},
            ),
            Table(
                "label_first",
                "Photos to label first: the least familiar and least sure",
                [{"source": source, "path": paths[row], "row": row} for source, row in first],
                folded=True,
            ),
        ],
        notes=[*said, method],
        galleries=[Gallery("Photos to label first", photos, len(photos))] if photos else [],
        printed=said,
    )
