"""What to try next, in order of likely gain.

A gain is the share of photos that would no longer be answered wrongly. That of more photos comes
from the learning curve. The others rest on the rules of thumb below, and only set the order.
"""

from dataclasses import dataclass

from lastlayer.analysis.intervals import Estimate
from lastlayer.analysis.significance import Verdict

from ..fit.heads import HeadKind
from .figures import Figures
from .subsets import OUTSIDE

_LEAST_GAIN = 0.0005
_SUSPECTS_THAT_ARE_WRONG = 0.5
_PAIR_MISTAKES_CURED = 0.33
_MISTAKES_CURED_BY_BACKBONE = {HeadKind.PROBE: 0.2, HeadKind.OWN: 0.02}
_STRANGERS_IN_USE = 0.02
_UNKNOWN_ACCEPTANCE = 0.5
_LOOSE_GATE = 0.05


@dataclass(frozen=True)
class Step:
    gain: float


@dataclass(frozen=True)
class MorePhotos(Step):
    photos: int
    accuracy: float


@dataclass(frozen=True)
class ShiftedPhotos(Step):
    photos_a_class: int


@dataclass(frozen=True)
class CheckLabels(Step):
    suspects: int


@dataclass(frozen=True)
class SeparatePair(Step):
    first: int
    second: int
    photos: int
    share_of_mistakes: float


@dataclass(frozen=True)
class OutsidePhotos(Step):
    """`accepted` is of the outside photos if they were `measured`, or else of withheld classes."""

    accepted: Estimate | None
    measured: bool


@dataclass(frozen=True)
class OtherGate(Step):
    method: str
    accepted: Estimate
    accepted_now: Estimate


@dataclass(frozen=True)
class OtherBackbone(Step):
    pass


def next_steps(figures: Figures) -> list[Step]:
    kinds = (_more_photos, _shifted_photos, _labels, _pair, _outside, _backbone)
    steps = [step for kind in kinds if (step := kind(figures)) and step.gain >= _LEAST_GAIN]
    return sorted(steps, key=lambda step: -step.gain)


def _more_photos(figures: Figures) -> Step | None:
    curve, now = figures.probe_curve, figures.headline["test_accuracy"]
    if curve is None or now is None:
        return None
    gain = curve.doubled - curve.points[-1].accuracy.value
    if figures.fitted.head.kind == HeadKind.OWN:  # the probe must first catch up with it
        gain = min(gain, curve.doubled - now.value)
    photos = sum(one.train_rows for one in figures.classes)
    return MorePhotos(gain, photos, min(now.value + gain, 1)) if gain >= 0.001 else None


def _shifted_photos(figures: Figures) -> Step | None:
    if not figures.mixing or figures.fitted.head.kind == HeadKind.OWN:
        return None
    most = figures.mixing[-1]
    if most.test is None or most.test.verdict != Verdict.ABOVE:
        return None
    return ShiftedPhotos(most.test.difference, most.shifted_photos_a_class)


def _labels(figures: Figures) -> Step | None:
    suspects, checked = figures.suspects
    if not suspects:
        return None
    gain = _SUSPECTS_THAT_ARE_WRONG * len(suspects) / checked
    return CheckLabels(max(gain, _LEAST_GAIN), len(suspects))


def _pair(figures: Figures) -> Step | None:
    """With two classes every mistake is between them, which says nothing."""
    mistakes = figures.mistakes
    if len(figures.classes) < 3 or not len(mistakes.wrong):
        return None
    both_ways = {
        (a, b): len(rows) + len(mistakes.cells.get((b, a), ()))
        for (a, b), rows in mistakes.cells.items()
        if a != b
    }
    (first, second), photos = max(both_ways.items(), key=lambda pair: pair[1])
    if photos < 3:
        return None
    gain = _PAIR_MISTAKES_CURED * photos / mistakes.total
    return SeparatePair(gain, first, second, photos, photos / len(mistakes.wrong))


def _outside(figures: Figures) -> Step | None:
    if figures.gates is None:
        return None
    if (now := figures.headline["outside_accepted"]) is None:
        foretold = figures.withheld.accepted if figures.withheld else None
        curable = (foretold.value if foretold else _UNKNOWN_ACCEPTANCE) / 2
        return OutsidePhotos(max(_STRANGERS_IN_USE * curable, _LEAST_GAIN), foretold, False)
    tighter = {
        row.gate: accepted
        for row in figures.gates.compared
        if (accepted := row.accepted.get(OUTSIDE)) and accepted.high < now.low
    }
    if tighter and figures.fitted.study.settings.gate.max_outside is None:
        method, best = min(tighter.items(), key=lambda pair: pair[1].value)
        return OtherGate(_STRANGERS_IN_USE * (now.value - best.value), method, best, now)
    if now.value < _LOOSE_GATE:
        return None
    return OutsidePhotos(_STRANGERS_IN_USE * now.value / 2, now, True)


def _backbone(figures: Figures) -> Step | None:
    """A backbone that was trained on these very classes is hard to beat."""
    if (accuracy := figures.headline["test_accuracy"]) is None:
        return None
    cured = _MISTAKES_CURED_BY_BACKBONE[figures.fitted.head.kind]
    return OtherBackbone(cured * (1 - accuracy.value))
