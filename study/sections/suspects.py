"""Labels that are likelier wrong than right."""

from typing import NamedTuple

import numpy as np

from lastlayer.analysis.checks.suspects import fit_label_noise
from lastlayer.analysis.core.arrays import Floats, Ints, Mask, each_block
from lastlayer.analysis.heads.fitting import Head
from lastlayer.analysis.heads.linear import ABSENT_LOGIT

from ..fitted import Fitted
from ..results.document import Section
from ..results.words import counted, listed
from ..rows.split import Role
from .commands import label_command
from .galleries import gallery, photo_rows
from .subsets import Subset

_MOST_SHOWN = 300
_NOISE_ROWS_TIMES_CLASSES = 600_000


class Suspects(NamedTuple):
    """The least believable first. The labels of `harder_sources` are not `checked`."""

    rows: list[int]
    chances_wrong: list[float]
    checked: Ints
    harder_sources: list[str]


def find_suspects(fitted: Fitted) -> Suspects:
    study, split, held_out = fitted.study, fitted.split, fitted.held_out
    usable = fitted.head.can_predict_label & ~split.has(Role.LEAKED)
    usable[fitted.head.strays.found] = False
    harder = _harder_sources(fitted, usable)
    checked = np.flatnonzero(usable & ~study.cache.rows["source"].isin(harder).to_numpy())
    if not fitted.calibrated and not split.has(Role.TEST)[checked].any():
        return Suspects([], [], checked[:0], harder)
    disputed = checked[~held_out.correct[checked]]
    chance = study.memo(_chance_wrong, fitted.head, checked, disputed)
    order = np.argsort(-chance, kind="stable")
    order = order[(chance[order] > 0.5) & ~study.settled[disputed[order]]]
    return Suspects(disputed[order].tolist(), chance[order].tolist(), checked, harder)


def section(fitted: Fitted) -> Section | None:
    study, split, held_out = fitted.study, fitted.split, fitted.held_out
    suspects, chances, checked, harder = find_suspects(fitted)
    if not len(checked):
        return None
    out = Section("labels", "Suspect labels", f"None of {len(checked):,} labels looks wrong.")
    if suspects:
        out.sentence = (
            f"Of {len(checked):,} labels, {counted(len(suspects), 'seems', 'seem')} likelier wrong "
            "than right."
        )
        out.galleries = [gallery(fitted, "Least believable first", suspects, _MOST_SHOWN)]
        table = out.add_table("suspects", "The suspect labels, as a table")
        table.rows = photo_rows(study, suspects)
        for cells, row, wrong in zip(table.rows, suspects, chances, strict=True):
            cells["label"] = split.classes[split.labels[row]]
            cells["looks_like"] = split.classes[held_out.predicted[row]]
            cells["probability_of_label"] = float(held_out.label_probability[row])
            cells["chance_wrong"] = wrong
        out.small_print.append(
            "Each is judged by a model that did not learn from that photo, and by how often labels "
            "here seem wrong. A hard photo can be suspect too: look before relabelling."
        )
        action = f"Check {counted(len(suspects), 'suspect label')}."
        reason = "The model is sure of another class. The label command asks for a second look."
        out.advise(action, reason, label_command(study))
    if split.training_seen:
        out.small_print.append(
            "Your model has probably learnt its training labels, wrong ones too; a cache from a "
            "pretrained backbone would check those."
        )
    if harder:
        out.small_print.append(
            f"The labels of {listed(harder)} are not checked: the model does worse there, and "
            "other photos would explain that as well as wrong labels."
        )
    return out


def _harder_sources(fitted: Fitted, usable: Mask) -> list[str]:
    """The later sources on which the model is clearly less accurate than at home."""
    home = Subset.of(fitted.study, Role.TEST).where(usable).rate(fitted.held_out.correct)
    later = Subset.of(fitted.study, Role.SHIFTED).where(usable).by_source()
    rates = {name: subset.rate(fitted.held_out.correct) for name, subset in later.items()}
    return [name for name, one in rates.items() if home and one and one.high < home.low]


def _chance_wrong(head: Head, checked: Ints, disputed: Ints) -> Floats:
    """For each `disputed` row, given the label noise among all `checked` rows."""
    data, head = head.data, head.for_training_mix()
    most = max(_NOISE_ROWS_TIMES_CLASSES // data.n_classes, 2 * data.n_classes)
    sample, labels = data.sample(checked, most), data.labels[disputed]
    trained = data.train_labels[data.train]
    noise = fit_label_noise(_floored(head.logits(sample)[:]), data.labels[sample], trained)

    def of_block(block: slice, logits: Floats) -> Floats:
        return noise.chance_wrong(_floored(logits), labels[block])

    return np.concatenate(each_block(of_block, head.logits(disputed)))


def _floored(logits: Floats) -> Floats:
    """A class that a fold lacks gets the row's least real logit, so it does not set the scale."""
    least: Floats = np.where(logits > ABSENT_LOGIT / 2, logits, np.inf).min(axis=1, keepdims=True)
    return np.maximum(logits, least)
