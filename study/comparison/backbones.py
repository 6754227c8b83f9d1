"""Backbones and heads ranked on the same rows, with a test of every difference."""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.gates import METHODS
from lastlayer.analysis.head_fitting import HeadKind
from lastlayer.analysis.intervals import Estimate
from lastlayer.analysis.significance import (
    ALPHA,
    PairedTest,
    Verdict,
    detectable_unpaired,
    holm,
    paired_tests,
)

from ..fitted import Fitted, fit_study
from ..rows.joining import Joined
from ..rows.split import Role
from ..rows.study import Study
from ..sections.document import Plot, Row, Section, Table, Term, series
from ..sections.headline import Rates, measure_study
from ..sections.heads import HEAD_NAMES
from ..sections.sources import source_gap
from ..sections.subsets import tests_of_same_classes
from ..sections.words import (
    briefly,
    count_significant,
    counted,
    in_words,
    joined,
    listed,
    paired_cells,
    photos_of,
    term,
)
from .costs import Cost, cost_of

Tests = dict[tuple[int, int], PairedTest]  # by the places of two entries
_FIGURES = (
    *("test_accuracy", "shared_accuracy", "shifted_accuracy", "source_gap"),
    *("test_ece", "shifted_ece", "shifted_accepted", "outside_accepted"),
)
_HEADINGS = {"accuracy": "Right", "megabytes": "MB"}


class _Entry(NamedTuple):
    """One backbone with one head. `accuracy` is on the test and shifted rows together."""

    file: str
    model: str
    fitted: Fitted
    accuracy: Estimate | None
    rates: Rates
    cost: Cost | None

    @property
    def name(self) -> Term:
        kind = self.fitted.head.kind
        return Term(f"{self.model} ({kind})", f"{self.file} ({kind})")


def _with_head(fitted: Fitted, kind: HeadKind) -> Fitted:
    if kind == fitted.head.kind:
        return fitted
    settings = replace(fitted.study.settings, head="own" if kind == HeadKind.OWN else "probe")
    return fit_study(replace(fitted.study, settings=settings))


def _beats(tests: Tests, a: int, b: int) -> bool:
    test = tests.get((min(a, b), max(a, b)))
    return test is not None and test.verdict == (Verdict.ABOVE if a < b else Verdict.BELOW)


class Ranking:
    """`bases`, `models` and `fits` hold each backbone's cache, name and fit on the shared rows."""

    def __init__(self, first: Study, bases: list[Joined], models: list[str], fits: list[Fitted]):
        self._first, self._bases, self._split = first, bases, fits[0].split
        self._scored = scored = self._split.has(Role.TEST, Role.SHIFTED)
        entries = []
        for base, model, fitted in zip(bases, models, fits, strict=True):
            study = fitted.study
            for kind in fitted.heads:
                one = _with_head(fitted, kind)
                accuracy = study.split.rate(one.held_out.correct, scored)
                rates = measure_study(one).headline
                entries.append(_Entry(base.name, model, one, accuracy, rates, cost_of(base.recipe)))
        self._entries = sorted(entries, key=lambda one: -one.fitted.held_out.correct[scored].sum())
        fitted_at = {place: entry.fitted for place, entry in enumerate(self._entries)}
        self._right = {place: one.held_out.correct for place, one in fitted_at.items()}
        accepted = {place: one.held_out.accepted for place, one in fitted_at.items() if one.source}
        refused = {place: ~mask for place, mask in accepted.items()}
        self._accuracy = self._every_two(self._right, scored)
        self._accepting = self._every_two(accepted, scored)
        self._refusing = self._every_two(refused, self._split.has(Role.OUTSIDE))
        self._ranks = [1 + sum(_beats(self._accuracy, a, b) for a in fitted_at) for b in fitted_at]
        self._leaders = leaders = [place for place in fitted_at if self._ranks[place] == 1]
        # The most accurate leader, unless another leader's gate is plainly the better.
        unbeaten = (b for b in leaders if not any(self._has_better_gate(a, b) for a in leaders))
        self._choice = next(unbeaten, leaders[0])

    def _every_two(self, outcomes: dict[int, Mask], rows: Mask) -> Tests:
        pairs = list(combinations(outcomes, 2)) if rows.any() else []
        given = [(outcomes[a][rows], outcomes[b][rows], self._split.groups[rows]) for a, b in pairs]
        return dict(zip(pairs, paired_tests(given), strict=True))

    def _has_better_gate(self, a: int, b: int) -> bool:
        return _beats(self._refusing, a, b) and not _beats(self._accepting, b, a)

    def _test_rows(self, tests: Tests, which: Row, *words: str) -> list[Row]:
        names = [entry.name for entry in self._entries]
        return [
            {"model": names[a], "other": names[b], **which, **paired_cells(test, *words)}
            for (a, b), test in tests.items()
        ]

    def sections(self) -> list[Section]:
        sections = self._ranking(), self._differences(), self._gates(), self._source_gaps()
        return [section for section in sections if section]

    def _ranking(self) -> Section:
        rows: list[Row] = []
        printed = []
        for rank, one in zip(self._ranks, self._entries, strict=True):
            kind, gate = one.fitted.head.kind, METHODS[one.fitted.gate_method].title
            row: Row = {"rank": rank, "file": one.file, "model": one.model}
            row |= {"head": Term(kind, HEAD_NAMES[kind]), "accuracy": one.accuracy}
            row |= {name: one.rates[name] for name in _FIGURES}
            rows.append(row | {"gate": gate if one.fitted.source else None})
            printed.append(
                f"  {rank:>2}  {one.file}, {one.model}, {kind}: {in_words(one.accuracy)}"
            )
        best, tied = self._entries[0], [self._entries[n].name.shown for n in self._leaders[1:]]
        rest = (
            f"but the photos cannot tell it from {joined(tied)}"
            if tied
            else "and beats every other"
        )
        about = (
            "Each backbone is tried with a new last layer trained on your photos (probe), and with "
            "its own where that knows the classes (own). A rank is one more than the number of "
            "significantly better entries."
        )
        notes, shared = [], len(self._split.roles)
        if any(len(base.cache.rows) > shared for base in self._bases):
            notes.append(
                f"All are fitted and scored on the {shared:,} photos that every cache has."
            )
        accuracies = series("", range(len(rows)), [one.accuracy for one in self._entries], "points")
        names = [one.name.shown for one in self._entries]
        return Section(
            "models",
            "How often each is right",
            f"On {counted(int(self._scored.sum()))} that none of them learnt from, "
            f"{best.name.shown} is right most often, {briefly(best.accuracy)}, {rest}.",
            plots=[Plot("Accuracy, with the 95% range", [accuracies], entries=names)],
            tables=[
                Table(
                    "models", "Side by side", rows, about=about, headings=_HEADINGS, unfolded=True
                )
            ],
            notes=notes,
            warnings=self._left_out(),
            printed=printed + [f"  {note}" for note in notes],
        )

    def _left_out(self) -> list[str]:
        shared = set(self._entries[0].fitted.study.cache.rows["source"].unique())
        held = [set(base.cache.rows["source"].unique()) for base in self._bases]
        wanted = set().union(*held) - set(self._first.settings.roles.ignore) - shared
        warnings = [
            f"{base.name} has no photo of the source {source!r}, so it is left out for every "
            "backbone."
            for base, sources in zip(self._bases, held, strict=True)
            for source in sorted(wanted - sources)
        ]
        split = self._split
        trained = split.labels[split.rows(Role.TRAIN)]
        if len(trained) and len(unlearnt := np.setdiff1d(split.labels[self._scored], trained)):
            names = listed([split.classes[label] for label in unlearnt])
            warnings.append(
                f"No probe predicts these, for want of shared training photos: {names}."
            )
        return warnings

    def _differences(self) -> Section:
        rows = self._test_rows(self._accuracy, {}, "significant", "significant")
        roles = [role for role in (Role.TEST, Role.SHIFTED) if self._split.has(role).any()]
        apart, warnings = [], []
        for role in roles if len(roles) > 1 else ():
            tests = self._every_two(self._right, self._split.has(role))
            apart += self._test_rows(tests, {"rows": term(role)})
            warnings += [
                f"{self._entries[a].name.shown} is right more often than "
                f"{self._entries[b].name.shown} in all, but significantly less often on "
                f"{photos_of(role)}."
                for (a, b), test in tests.items()
                if test.verdict == Verdict.BELOW and a == self._choice
            ]
        real = count_significant(self._accuracy.values())
        return Section(
            "differences",
            "Which differences are real",
            f"Differences in accuracy that are too large to be chance: {real} of {len(rows)}.",
            tables=[
                Table("differences", "Every two, on all photos", rows, unfolded=True),
                Table("differences_apart", "Test photos and others apart", apart),
            ],
            warnings=warnings,
        )

    def _gates(self) -> Section | None:
        if not self._accepting:
            return None
        rows = self._test_rows(self._refusing, {"measure": "outside refused"})
        rows += self._test_rows(self._accepting, {"measure": "known classes accepted"})
        sentence = "Without outside photos, nothing shows which is better at refusing other things."
        if self._refusing:
            rates = [rate for one in self._entries if (rate := one.rates["outside_accepted"])]
            rates.sort(key=lambda rate: rate.value)
            sentence = (
                f"They accept from {briefly(rates[0])} to {briefly(rates[-1])} of the outside "
                "photos, which show none of the classes. Differences that are too large to be "
                f"chance: {count_significant(self._refusing.values())} of {len(self._refusing)}."
            )
        tables = [Table("gate_differences", "Every two", rows)]
        return Section("gate_differences", "What each refuses", sentence, tables=tables)

    def _source_gaps(self) -> Section | None:
        split, shifted = self._split, self._split.has(Role.SHIFTED)
        if not (home := tests_of_same_classes(split, shifted)).any():
            return None
        sizes = [
            max(round(self._entries[0].fitted.data.independent(np.flatnonzero(m))), 1)
            for m in (home, shifted)
        ]
        raw = [source_gap(entry.fitted, shifted).p_value for entry in self._entries]
        adjusted = holm(raw)
        rows: list[Row] = [
            {
                "model": entry.name,
                "source_gap": entry.rates["source_gap"],
                "detectable": detectable_unpaired(
                    self._right[place][home | shifted].mean(), *sizes
                ),
                "p_value": raw[place],
                "holm_p_value": float(adjusted[place]),
                "verdict": "significant" if adjusted[place] < ALPHA else "tie",
            }
            for place, entry in enumerate(self._entries)
        ]
        sentence = (
            f"For {(adjusted < ALPHA).sum()} of {len(rows)}, accuracy on photos from a second "
            "source differs significantly from that on the test photos."
        )
        table = Table("gaps", "Each one's drop (Fisher's exact test)", rows)
        return Section("gaps", "Photos from elsewhere", sentence, tables=[table])

    def choice_section(self) -> Section:
        chosen = self._entries[self._choice]
        head = (
            f', with head = "{chosen.fitted.head.kind}"'
            if chosen.fitted.study.settings.head != "auto"
            else ""
        )
        sentences = [f"Use {chosen.file} ({chosen.model}){head}."]
        if chosen.cost:
            sentences.append(f"Its backbone takes about {chosen.cost.megabytes:,} MB.")
        best = {entry.model: place for place, entry in reversed([*enumerate(self._entries)])}
        best[chosen.model] = self._choice
        rows: list[Row] = []
        unknown = []
        for place in sorted(best.values()):
            entry = self._entries[place]
            sentences += [self._against_choice(place)] if place != self._choice else []
            unknown += [] if entry.cost else [entry.file]
            row: Row = {"file": entry.file, "accuracy": entry.accuracy}
            row["outside_accepted"] = entry.rates["outside_accepted"]
            row["features"] = entry.fitted.study.cache.features.shape[1]
            rows.append(row | (entry.cost._asdict() if entry.cost else {}))
        if unknown:
            sentences.append(
                f"Speed and size are not on record for {joined(unknown)}: extract prints photos a "
                "second, and export the size."
            )
        table = Table(
            "costs",
            "Each backbone at its best",
            rows,
            plain=("billion_multiply_adds",),
            about="A photo's time roughly follows its multiply-adds. Sizes are in float32.",
            headings=_HEADINGS,
            unfolded=True,
        )
        return Section("choice", "Which to use", " ".join(sentences), tables=[table])

    def _against_choice(self, place: int) -> str:
        chosen, other = self._entries[self._choice], self._entries[place]
        figures = f"({briefly(chosen.accuracy)} against {briefly(other.accuracy)})"
        text = f"These photos cannot tell its accuracy from that of {other.file} {figures}"
        if _beats(self._accuracy, self._choice, place):
            text = f"It is right more often than {other.file} {figures}"
        accepted = [briefly(entry.rates["outside_accepted"]) for entry in (chosen, other)]
        for a, b, word in ((self._choice, place, "fewer"), (place, self._choice, "more")):
            if _beats(self._refusing, a, b):
                text += f"; it accepts {word} outside photos ({' against '.join(accepted)})"
        if chosen.cost and other.cost:
            work = chosen.cost.billion_multiply_adds / other.cost.billion_multiply_adds
            size = chosen.cost.megabytes / other.cost.megabytes
            text += (
                f". It takes {_times(work)} the computing for a photo, at {_times(size)} the size"
            )
        return f"{text}."


def _times(ratio: float) -> str:
    return f"{ratio:.1f} times" if ratio >= 1 else f"{ratio:.0%} of"
