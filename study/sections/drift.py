"""Each unlabelled source, with the verdict that the `drift` command would give it."""

from lastlayer.serve_min.drift import FALSE_ALARM_RATE, detect_drift

from ..drift_reference import drift_reference, readings, reference_rows
from ..fitted import Fitted
from ..results.document import Section
from ..results.words import listed, percent
from ..rows.split import Role
from .commands import label_command
from .galleries import gallery
from .subsets import Subset


def section(fitted: Fitted) -> Section | None:
    sources = Subset.of(fitted.study, Role.UNLABELLED).by_source()
    if not fitted.calibrated or not sources:
        return None
    out = Section("drift", "Drift", f"No drift was found in {listed(list(sources))}.")
    verdicts = out.add_table("drift", "Each unlabelled source", unfolded=True)
    signals = out.add_table("drift_signals", "What moved")
    to_label = out.add_table("label_first", "The same, as a table")
    reference = drift_reference(fitted.held_out, reference_rows(fitted.split))
    drifted, shown = [], []
    for name, subset in sources.items():
        batch = readings(fitted.final_fit, subset.rows)
        drift = detect_drift(reference, batch, fitted.split.classes)
        out.printed.append(f"{name}: {drift.in_words()}")
        verdicts.add(source=name, n=drift.n, drifted=drift.drifted, p_value=drift.p_value)
        for one in drift.signals:
            values = {"home": one.reference, "here": one.batch, "p_value": one.p_value}
            signals.add(source=name, signal=one.what, **values, moved=one.moved)
        if drift.drifted:
            drifted.append(name)
            out.notes.append(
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
    out.small_print = [*out.printed, method]
    if drifted:
        out.sentence = f"Unlike the photos that the model was measured on: {listed(drifted)}."
        out.galleries = [gallery(fitted, "The least familiar and least sure", shown)]
        why = (
            "Only labels can tell the accuracy there, and only if the photos are picked at random."
        )
        out.advise("Label some of those photos.", why, label_command(fitted.study))
    return out
