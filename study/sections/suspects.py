"""Labels that are likelier wrong than right."""

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, each_block
from lastlayer.analysis.probe import ABSENT_LOGIT
from lastlayer.analysis.suspects import fit_label_noise

from ..fit.fitted import Fitted
from ..fit.heads import Head
from ..rows.design import Role
from .document import NextStep, Row, Section, Table
from .galleries import gallery, photo_rows
from .words import counted

_MOST_SHOWN = 300
_NOISE_ROWS_TIMES_CLASSES = 600_000


def section(fitted: Fitted) -> Section:
    study, design, judged = fitted.study, fitted.design, fitted.judged
    checked = np.flatnonzero(fitted.head.can_judge & ~design.has(Role.LEAKED))
    disputed = checked[~judged.correct[checked]]
    chance = study.memo(_chance_wrong, fitted.head, checked, disputed)
    corrected = study.decisions.corrections.rows if study.decisions.corrections else checked[:0]
    order = np.argsort(-chance, kind="stable")
    order = order[(chance[order] > 0.5) & ~np.isin(disputed[order], corrected)]
    suspects = disputed[order].tolist()
    notes = [
        "Each is judged by a model that did not learn from that photo, and by how often labels "
        "here seem wrong. A hard photo can be suspect too: look before relabelling."
    ]
    if design.training_seen:
        notes.append(
            "Your model has probably learnt its training labels, wrong ones too; a cache from a "
            "pretrained backbone would check those."
        )
    if not suspects:
        sentence = f"None of {len(checked):,} labels looks wrong."
        return Section("labels", "Suspect labels", sentence, notes=notes[1:])
    rows: list[Row] = [
        {
            **photo,
            "label": design.classes[design.labels[row]],
            "looks_like": design.classes[judged.predicted[row]],
            "probability_of_label": float(judged.label_probability[row]),
            "chance_wrong": float(wrong),
        }
        for row, photo, wrong in zip(
            suspects, photo_rows(study, suspects), chance[order], strict=True
        )
    ]
    reason = "The model is sure of another class. Correct the wrong ones in report.html."
    return Section(
        "labels",
        "Suspect labels",
        f"Of {len(checked):,} labels, {len(suspects):,} seem likelier wrong than right.",
        galleries=[gallery(fitted, "Least believable first", suspects, _MOST_SHOWN)],
        tables=[Table("suspects", "The suspect labels, as a table", rows)],
        notes=notes,
        next_steps=[NextStep(f"Check {counted(len(suspects), 'suspect label')}.", reason)],
    )


def _chance_wrong(head: Head, checked: Ints, disputed: Ints) -> Floats:
    """For each `disputed` row, given the label noise among all `checked` rows."""
    design, head = head.examples.design, head.at_home()
    most = max(_NOISE_ROWS_TIMES_CLASSES // len(design.classes), 2 * len(design.classes))
    sample, labels = design.sample(checked, most), design.labels[disputed]
    trained = design.labels[design.rows(Role.TRAIN)]
    noise = fit_label_noise(_floored(head.logits(sample)[:]), design.labels[sample], trained)

    def of_block(block: slice, logits: Floats) -> Floats:
        return noise.chance_wrong(_floored(logits), labels[block])

    return np.concatenate(each_block(of_block, head.logits(disputed)))


def _floored(logits: Floats) -> Floats:
    """A class that a fold lacks gets the row's least real logit, so it does not set the scale."""
    least: Floats = np.where(logits > ABSENT_LOGIT / 2, logits, np.inf).min(axis=1, keepdims=True)
    return np.maximum(logits, least)
