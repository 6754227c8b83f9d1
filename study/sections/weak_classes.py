"""Classes that fare worse than the promises suggest, since those hold on average over classes."""

import numpy as np

from lastlayer.analysis.core.arrays import Ints, rows_by_value
from lastlayer.analysis.policy.conformal import rows_needed

from ..fitted import Fitted
from ..results.document import Section
from ..results.words import asked_percent, briefly, listed
from ..rows.names import as_toml
from ..rows.split import Role

_MOST_NAMED = 30
_LEAST_MISTAKES = 3  # among many classes, some have two by chance


def section(fitted: Fitted) -> Section | None:
    names, notes = fitted.split.classes, _often_wrong(fitted)
    if unlearnt := [names[label] for label in np.flatnonzero(~fitted.head.learnt)]:
        notes.append(f"Never predicted, for want of training photos: {listed(unlearnt)}.")
    unmeasured = fitted.split.has(Role.TEST) & ~fitted.head.can_predict_label
    labels = np.unique(fitted.split.labels[unmeasured & fitted.head.learnt[fitted.split.labels]])
    if len(labels):
        notes.append(
            "These classes are one photo, burst or group each, so they cannot be measured and "
            f"count as wrong: {listed([names[label] for label in labels])}. Add unrelated photos."
        )
    notes += small_class_notes(fitted, _MOST_NAMED, only_at_risk=True)
    if not notes:
        return None
    sentence = "The promises hold on average over the classes, and some classes fare worse."
    return Section("weak_classes", "Classes at risk", sentence, small_print=notes, notes=notes)


def _often_wrong(fitted: Fitted) -> list[str]:
    """Classes that are missed, or named wrongly, plainly more often than `max_error`."""
    split, held_out, target = fitted.split, fitted.held_out, fitted.classifier.max_error
    if target is None:
        return []
    test = np.setdiff1d(split.rows(Role.TEST), fitted.head.strays.suspected)
    wrong = held_out.automatic & ~held_out.correct

    def above_target(rows: Ints, classes: Ints) -> dict[str, str]:
        """The worst first, each with its share."""
        each = [rows[places] for places in rows_by_value(classes[rows])]
        each = [own for own in each if wrong[own].sum() >= _LEAST_MISTAKES]
        rates = [(split.classes[classes[own[0]]], split.rate(wrong, own)) for own in each]
        above = [(name, one) for name, one in rates if one and one.low > target]
        return {
            name: f"{briefly(one)} of {one.n:,}"
            for name, one in sorted(above, key=lambda pair: -pair[1].value)
        }

    def named(shares: dict[str, str]) -> str:
        return listed([f"{name} ({share})" for name, share in shares.items()], 5)

    notes, guarded = [], fitted.classifier.max_missed or {}
    if missed := {k: v for k, v in above_target(test, split.labels).items() if k not in guarded}:
        notes.append(
            f"Over {asked_percent(target)} of some classes' photos are answered automatically "
            f"as another class: {named(missed)}. For a class that must not be missed, set "
            f"max_missed = {{ {as_toml(next(iter(missed)))} = {target} }} under [confidence]."
        )
    if misnamed := above_target(test[held_out.automatic[test]], held_out.predicted):
        notes.append(
            f"Over {asked_percent(target)} of the automatic answers that name these classes "
            f"are wrong: {named(misnamed)}."
        )
    return notes


def small_class_notes(fitted: Fitted, most: int = 12, only_at_risk: bool = False) -> list[str]:
    """A sentence on the classes with too few held-out photos for a promise of their own, if any.

    A class is at risk if it is far rarer than others, or the common thresholds failed it.
    """
    if not fitted.calibrated:
        return []
    split, settings = fitted.split, fitted.study.settings
    level = max(settings.gate.accept, settings.confidence.coverage)
    rows, needed = np.flatnonzero(fitted.data.calibration), rows_needed(level)
    labels, classes = split.labels[rows], len(split.classes)
    sizes = np.bincount(labels, fitted.data.group_sizes(rows, by_class=True), classes)
    independent = np.bincount(labels, minlength=classes) ** 2 / np.maximum(sizes, 1)
    named = independent < needed
    if only_at_risk:
        policy = fitted.policy
        failed = [*policy.set_thresholds.final_fit.own, *policy.gate_thresholds.final_fit.own]
        named &= (independent < independent.max() / 3) | np.isin(range(classes), failed)
    if not (names := [split.classes[label] for label in np.flatnonzero(named)]):
        return []
    return [
        "Too few photos to promise acceptance and shortlists class by class for "
        f"{listed(names, most)}. That takes {needed} held-out photos or groups of a class; until "
        "then both promises hold only on average."
    ]
