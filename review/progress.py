"""Where labelling stands, measured on the random photos alone."""

from dataclasses import dataclass, replace

import numpy as np

from lastlayer.analysis.core.arrays import Mask
from lastlayer.analysis.heads.fitting import HeadKind
from lastlayer.analysis.statistics.intervals import Estimate, rate
from lastlayer.study.fitted import Fitted
from lastlayer.study.rows.names import as_toml
from lastlayer.study.rows.split import Role
from lastlayer.study.sections.learning_curve import accuracy_when_doubled, learning_curve
from lastlayer.study.sections.words import asked_percent, counted, percent, value_and_range

DEFAULT_TARGET = 0.05
_ENOUGH_FOR_A_TREND = 30
_GAIN_THAT_PAYS = 0.01
_MISTAKES_TO_PROVE_A_TARGET = 10  # while it allows fewer, the cut-off has a wide safety margin


@dataclass(frozen=True)
class Figure:
    title: str
    value: str
    detail: str


@dataclass(frozen=True)
class Progress:
    accuracy: Estimate | None
    figures: list[Figure]
    notes: list[str]


def label_notes(idle_sources: list[str], skipped: int, misspelt: dict[str, str]) -> list[str]:
    """What the user should know about the labels so far. skipped: random photos only."""
    notes = []
    if idle_sources:
        names = ", ".join(map(as_toml, idle_sources))
        notes.append(
            f"Labels on {names} measure the model but do not train it. To train on them, add "
            f"learn_from = [{names}] under [roles] in the study file."
        )
    if skipped:
        notes.append(
            f"{counted(skipped, 'skipped photo')} of the random sample will be offered again. "
            "Leaving out hard photos would flatter the model, so the interval allows for them."
        )
    for rare, meant in misspelt.items():
        notes.append(f"{rare!r} may be {meant!r} misspelt, and `report` will stop to ask.")
    return notes


def measure_progress(
    fitted: Fitted | None, in_pile: Mask, labelled: int, left: int, skipped: int, notes: list[str]
) -> Progress:
    """in_pile: which of the fit's rows are the pile's. skipped: random photos only."""
    figures, accuracy = [Figure("Labelled", f"{labelled:,}", f"{left:,} left")], None
    if fitted and fitted.source:
        split = fitted.split
        scored = in_pile & split.has(Role.TRAIN, Role.VALIDATION, Role.TEST, Role.SHIFTED)
        if accuracy := _accuracy(fitted.held_out.correct[scored], split.groups[scored], skipped):
            target = fitted.classifier.max_error or DEFAULT_TARGET
            automatic = fitted.held_out.automatic
            few = accuracy.n * target < _MISTAKES_TO_PROVE_A_TARGET
            figures += [
                Figure("Accuracy", *value_and_range(accuracy)),
                _automatic(split.rate(automatic, scored), target),
                _more_labels(fitted, accuracy, few and float(automatic[scored].mean()) < 0.9),
            ]
    if accuracy is None:
        figures.append(Figure("Accuracy", "Not known", "it takes more labels"))
    return Progress(accuracy, figures, notes)


def _accuracy(correct: Mask, groups: np.ndarray, skipped: int) -> Estimate | None:
    """The interval holds whether the skipped photos would all be wrong or all right."""
    more_groups = np.r_[groups, groups.max(initial=0) + 1 + np.arange(skipped)]
    worst, best = (rate(np.r_[correct, [guess] * skipped], more_groups) for guess in (False, True))
    found = rate(correct, groups)
    return replace(found, low=worst.low, high=best.high) if found and worst and best else None


def _automatic(share: Estimate | None, target: float) -> Figure:
    title = f"Automatic at {asked_percent(target)} error"
    if share and share.value:
        return Figure(title, *value_and_range(share))
    return Figure(title, "None yet", "too few right answers to promise that")


def _more_labels(fitted: Fitted, accuracy: Estimate, held_back: bool) -> Figure:
    """held_back: answers go to review only because the random photos are few."""
    title, probe = "More labels", fitted.heads.get(HeadKind.PROBE)
    enough = accuracy.n >= _ENOUGH_FOR_A_TREND
    if not (enough and probe and (curve := learning_curve(fitted, probe))):
        return Figure(title, "Go on", "no trend to show yet")
    gain = accuracy_when_doubled(curve) - curve[max(curve)].value
    if gain >= _GAIN_THAT_PAYS and accuracy.value + gain < 1:
        doubled = percent(accuracy.value + gain, 0)
        return Figure(title, "Still pay", f"twice as many may give {doubled}")
    if held_back:
        return Figure(title, "Still pay", "to answer more automatically")
    return Figure(title, "Pay little", "twice as many may add under a point")
