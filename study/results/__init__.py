"""What a study found, as plain data. The page, terminal, card and JSON only format it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from lastlayer.analysis.statistics.intervals import Estimate

from .document import Blocker, Gallery, NextStep, Section

Rates = dict[str, Estimate | None]


@dataclass(frozen=True)
class Verdict:
    """Whether to ship. If not, `reason`, `step` and `command` are those of the gravest blocker."""

    answer: str
    reason: str
    blockers: Sequence[Blocker] = ()

    @property
    def ship(self) -> bool:
        return not self.blockers

    @property
    def step(self) -> str:
        return self.blockers[0].step if self.blockers else ""

    @property
    def command(self) -> str:
        return self.blockers[0].command if self.blockers else ""


class ExportCommand(NamedTuple):
    """`options` are keyed by the slider that sets each, and are empty where none is needed."""

    start: str
    options: dict[str, str]

    def __str__(self) -> str:
        return " ".join(filter(None, [self.start, *self.options.values()]))


@dataclass(frozen=True, kw_only=True)
class Document:
    """What a report and a comparison have in common."""

    title: str
    credit: str
    sections: list[Section]
    label_command: str = ""

    @property
    def notes(self) -> list[tuple[str, str]]:
        """Each with its section's key, as are `findings` and `next_steps`."""
        return [(one.key, text) for one in self.sections for text in one.notes]

    @property
    def galleries(self) -> list[Gallery]:
        return [gallery for section in self.sections for gallery in section.every_gallery]

    @property
    def findings(self) -> list[tuple[str, str]]:
        return [(one.key, one.finding) for one in self.sections if one.finding]

    @property
    def next_steps(self) -> list[tuple[str, NextStep]]:
        return [(one.key, step) for one in self.sections for step in one.next_steps]


@dataclass(frozen=True, kw_only=True)
class Results(Document):
    """headline: every key of HEADLINE_RATES, with None where the photos are absent.

    cards: the rates of the first screen, by title.
    leading: those, and one figure each for rare classes, prediction sets and calibration.
    promise: what the served model is and what it promises, in words.
    caveats: the limits of the figures, for the model card.
    notices: about the user's files. They name those, so the model card leaves them out.
    temperatures, served, recipe: as in results.json.
    photo_tables: a line for each photo; too long for the page or for results.json.
    """

    verdict: Verdict
    headline: Rates
    cards: dict[str, Estimate]
    leading: dict[str, Estimate]
    promise: str
    caveats: list[str]
    notices: list[str]
    temperatures: dict[str, Any]
    served: dict[str, Any]
    recipe: dict[str, Any]
    home: str
    seed: int
    export_command: ExportCommand | None
    photo_tables: dict[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def every_note(self) -> list[str]:
        return [*self.notices, *(text for _, text in self.notes)]

    def verdict_in_words(self) -> list[str]:
        """The lines that `report` and `export` both print."""
        verdict = self.verdict
        lines = [f"Can I ship this? {verdict.answer} {verdict.reason}"]
        for number, blocker in enumerate(verdict.blockers):
            if number:
                lines.append(f"Also: {blocker.reason}")
            lines.append(f"  {blocker.step}")
            if blocker.command:
                lines.append(f"    {blocker.command}")
        return [*lines, *(f"Note: {text}" for text in self.every_note), self.promise]


@dataclass(frozen=True, kw_only=True)
class Comparison(Document):
    """`answers` are to the `question`. `roles` says what each photo was used for."""

    question: str
    answers: list[str]
    roles: str
    caches: list[str]
