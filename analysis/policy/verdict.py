"""Which of the promises that were asked for cannot be given, why, and what would mend that.

`Classifier` warns with these sentences, and the report shows the same ones.
"""

import math
from dataclasses import dataclass

import numpy as np

from .fitting import PolicyFit
from .reviews import ALWAYS
from .risk_control import NEVER, provable_target, rows_to_prove

_MOST_USEFUL_LIMIT = 0.5


@dataclass(frozen=True)
class Shortfall:
    """reason, step: whole sentences. more_rows: an estimate; None if no number would do."""

    reason: str
    step: str
    more_rows: int | None = None

    def __str__(self) -> str:
        return f"{self.reason} {self.step}"


@dataclass(frozen=True)
class ErrorShortfall(Shortfall):
    """Of `max_error`. related: it would take under half as many more rows if none were related."""

    related: bool = False


@dataclass(frozen=True)
class MissedShortfall(Shortfall):
    """Of the `max_missed` of the class number `label`.

    provable: the lowest limit that these rows can prove, if there is a useful one.
    automatic: the share of held-out rows that would then be answered automatically.
    """

    label: int = 0
    provable: float | None = None
    automatic: float | None = None


@dataclass(frozen=True)
class Verdict:
    shortfalls: list[Shortfall]

    @property
    def ready(self) -> bool:
        """Whether every promise that was asked for is given."""
        return not self.shortfalls

    def __str__(self) -> str:
        return " ".join(map(str, self.shortfalls)) or "Every promise that was asked for is given."


def judge(policy: PolicyFit) -> Verdict:
    if not policy.table.row_sets:
        reason = "No labelled photo could be held out, so it promises nothing and answers nothing."
        step = (
            f"Label some photos: a promise of at most 5% wrong takes {rows_to_prove(0.05)} or more "
            "that are unrelated and picked at random."
        )
        return Verdict([Shortfall(reason, step)])
    asked, reviews = policy.targets.max_missed, policy.reviews.final_fit
    unproven = [label for label in asked if reviews.probabilities[label] == ALWAYS]
    provable = {label: _rounded_up(provable_target(n)) for label, n in reviews.too_few.items()}
    provable = {label: limit for label, limit in provable.items() if limit <= _MOST_USEFUL_LIMIT}
    # An unproven class leaves few answers to test, so `max_error` is judged without that harm.
    proven = {label: limit for label, limit in asked.items() if label not in unproven}
    relaxed = policy.another(max_missed=proven | provable)
    shortfalls: list[Shortfall] = [_of_max_missed(policy, relaxed, label) for label in unproven]
    if (target := policy.targets.max_error) and relaxed.cutoffs.final_fit.value == NEVER:
        shortfalls.append(_of_max_error(relaxed, target))
    return Verdict(shortfalls)


def _of_max_error(policy: PolicyFit, target: float) -> ErrorShortfall:
    more = policy.cutoffs.final_fit.more_rows
    reason = (
        f"At most {_percent(target)} wrong cannot be promised at any confidence, so every accepted "
        "photo goes to a person."
    )
    needs = f"about {more:,} more labelled photos" if more else "a more accurate model"
    step = f"That target takes {needs}."
    unrelated = policy.cutoff_if_independent()
    fewer = 0 if unrelated.value != NEVER else unrelated.more_rows
    if related := fewer is not None and fewer < (more or math.inf) / 2:
        reason += (
            " The cause is that related photos (runs in file order, near copies, a group) count as "
            "less than one each."
        )
        without = f"it would take about {fewer:,} more" if fewer else "these would be enough"
        step += f" If the photos were unrelated {without}: if they are, give each its own group."
    return ErrorShortfall(reason, step, more, related)


def _of_max_missed(policy: PolicyFit, relaxed: PolicyFit, label: int) -> MissedShortfall:
    name, more = policy.table.classes[label], policy.reviews.final_fit.rows_short.get(label)
    photos = "photo" if more == 1 else "photos"
    needs = f"{more:,} more {photos} of that class" if more else "a more accurate model"
    reason = (
        f"At most {_percent(policy.targets.max_missed[label])} of {name} missed cannot be "
        "promised, so every answer of another class goes to a person."
    )
    step = f"That max_missed takes {needs}."
    if (provable := relaxed.targets.max_missed.get(label)) is None:
        return MissedShortfall(reason, step, more, label)
    automatic = float(np.mean(relaxed.held_out.automatic[policy.table.row_sets[0]]))
    step += (
        f" These photos can prove {_percent(provable)}: with max_missed at {provable:g} for "
        f"{name}, it would answer about {automatic:.0%} of photos automatically."
    )
    return MissedShortfall(reason, step, more, label, provable, automatic)


def _rounded_up(share: float) -> float:
    """To two significant digits."""
    digits = 1 - math.floor(math.log10(share))
    return math.ceil(share * 10.0**digits) / 10.0**digits


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
