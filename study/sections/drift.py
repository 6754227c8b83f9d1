"""Each unlabelled source, with the verdict that the `drift` command would give it."""

import numpy as np

from lastlayer.analysis.core.arrays import Ints
from lastlayer.analysis.policy.held_out import Outcomes
from lastlayer.serve_min.drift import FALSE_ALARM_RATE, Readings, Reference, detect_drift

from ..fitted import Fitted
from ..rows.split import Role, Split
from .commands import label_command
from .document import Section
from .galleries import gallery
from .subsets import Subset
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
    sources = Subset.of(fitted.study, Role.UNLABELLED).by_source()
    if fitted.source is None or not sources:
        return None
    out = Section("drift", "Drift", f"No drift was found in {listed(list(sources))}.")
    verdicts = out.add_table("drift", "Each unlabelled source", unfolded=True)
    signals = out.add_table("drift_signals", "What moved")
    to_label = out.add_table("label_first", "The same, as a table")
    reference = drift_reference(fitted.held_out, reference_rows(fitted.split))
    drifted, shown = [], []
    for name, subset in sources.items():
        readings = _readings(fitted.final_fit, subset.rows)
        drift = detect_drift(reference, readings, fitted.split.classes)
        out.printed.append(f"{name}: {drift.in_words()}")
        verdicts.add(source=name, n=drift.n, drifted=drift.drifted, p_value=drift.p_value)
        for one in drift.signals:
            values = {"home": one.reference, "here": one.batch, "p_value": one.p_value}
            signals.add(source=name, signal=one.what, **values, moved=one.moved)
        if drift.drifted:
            drifted.append(name)
            out.warnings.append(
                f"The unlabelled photos of {name} are unlike those that the model was measured on, "
                "so its figures may not hold for them."
            )
            for row in subset.rows[drift.label_first].tolist():
                to_label.add(source=name, path=fitted.study.paths.iloc[row], row=row)
                shown.append(row)
    method = (
        "This is the verdict of `lastlayer drift`. Unchanged photos raise a false alarm about "
        f"{percent(FALSE_ALARM_RATE, 0)} of the time. Without labels, accuracy cannot be estimated."
    )
    out.notes = [*out.printed, method]
    if drifted:
        out.sentence = f"Unlike the photos that the model was measured on: {listed(drifted)}."
        out.galleries = [gallery(fitted, "The least familiar and least sure", shown)]
        why = (
            "Only labels can tell the accuracy there, and only if the photos are picked at random."
        )
        out.advise("Label some of those photos.", why, label_command(fitted.study))
    return out
