"""Backbones and heads ranked on the same rows, with a test of every difference."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from lastlayer.analysis.core.arrays import Mask
from lastlayer.analysis.gates import METHODS
from lastlayer.analysis.heads.fitting import HeadKind
from lastlayer.analysis.statistics.intervals import Estimate
from lastlayer.analysis.statistics.significance import ALPHA, Verdict, detectable_unpaired, holm

from ..fitted import Fitted, fit_study
from ..results import Rates
from ..results.document import Plot, Row, Section, Series, Term
from ..results.words import briefly, counted, in_words, joined, listed, paired_cells
from ..rows.joining import Joined
from ..rows.split import Role
from ..sections.headline import measure_headline
from ..sections.heads import HEAD_NAMES
from ..sections.sources import source_gap
from ..sections.subsets import Subset, Subsets
from .costs import Cost, cost_of

_FIGURES = (
    *("test_accuracy", "shared_accuracy", "shifted_accuracy", "source_gap"),
    *("test_ece", "shifted_ece", "shifted_accepted", "outside_accepted"),
)
_ABOUT_RANKS = (
    "Each backbone is tried with a new last layer trained on your photos (probe), and with its own "
    "where that knows the classes (own). A rank is one more than the number of significantly "
    "better entries."
)


@dataclass(frozen=True, eq=False)
class _Entry:
    """One backbone with one head. `accuracy` is on the test and shifted rows together."""

    name: Term
    file: str
    model: str
    fitted: Fitted
    accuracy: Estimate | None
    rates: Rates
    cost: Cost | None


def _entry(base: Joined, model: str, fitted: Fitted, kind: HeadKind, scored: Subset) -> _Entry:
    if kind != fitted.head.kind:
        settings = replace(fitted.study.settings, head="own" if kind == HeadKind.OWN else "probe")
        fitted = fit_study(replace(fitted.study, settings=settings))
    name = Term(f"{model} ({fitted.head.kind})", f"{base.name} ({fitted.head.kind})")
    accuracy, rates = scored.rate(fitted.held_out.correct), measure_headline(fitted)
    return _Entry(name, base.name, model, fitted, accuracy, rates, cost_of(base.recipe))


class _EveryTwo:
    """A paired test of every two entries. `wins` has each significant (winner, loser)."""

    def __init__(self, outcomes: dict[_Entry, Mask], subset: Subset) -> None:
        pairs = {(a, b): (outcomes[a], outcomes[b]) for a, b in combinations(outcomes, 2)}
        self.tests = subset.paired_tests(pairs)
        self.wins = [
            (a, b) if test.verdict == Verdict.ABOVE else (b, a)
            for (a, b), test in self.tests.items()
            if test.verdict != Verdict.TIE
        ]

    def rows(self, which: Row, *words: str) -> list[Row]:
        return [
            {"model": a.name, "other": b.name, **which, **paired_cells(test, *words)}
            for (a, b), test in self.tests.items()
        ]


class Ranking:
    """`backbones` holds each one's cache, name and fit on the shared rows."""

    def __init__(self, backbones: list[tuple[Joined, str, Fitted]]) -> None:
        self._bases, study = [base for base, _, _ in backbones], backbones[0][2].study
        self._sets = Subsets(study)
        self._scored = scored = Subset.of(study, Role.TEST, Role.SHIFTED)
        entries = [
            _entry(base, model, fitted, kind, scored)
            for base, model, fitted in backbones
            for kind in fitted.heads
        ]
        entries.sort(key=lambda one: -one.fitted.held_out.correct[scored.rows].sum())
        self._entries, gated = entries, [one for one in entries if one.fitted.calibrated]
        self._right = {one: one.fitted.held_out.correct for one in entries}
        self._accuracy = _EveryTwo(self._right, scored)
        self._accepting = _EveryTwo({one: one.fitted.held_out.accepted for one in gated}, scored)
        refused = {one: ~one.fitted.held_out.accepted for one in gated}
        self._refusing = _EveryTwo(refused, self._sets.outside)
        self._losses = Counter(loser for _, loser in self._accuracy.wins)
        self._leaders = leaders = [one for one in entries if not self._losses[one]]
        # The most accurate leader, unless another leader's gate is plainly the better.
        gate_wins = [(a, b) for a, b in self._refusing.wins if a in leaders]
        beaten = [b for a, b in gate_wins if (b, a) not in self._accepting.wins]
        self._choice = next((one for one in leaders if one not in beaten), leaders[0])

    def sections(self) -> list[Section]:
        sections = self._ranking(), self._differences(), self._gates(), self._source_gaps()
        return [section for section in sections if section]

    def _ranking(self) -> Section:
        out = Section("models", "How often each is right", notes=self._left_out())
        best, tied = self._entries[0], joined([one.name.shown for one in self._leaders[1:]])
        rest = f"but the photos cannot tell it from {tied}" if tied else "and beats every other"
        out.say(
            f"On {counted(len(self._scored))} that none of them learnt from, {best.name} is right "
            f"most often, {briefly(best.accuracy)}, {rest}."
        )
        table = out.add_table("models", "Side by side", about=_ABOUT_RANKS, unfolded=True)
        for one in self._entries:
            rank, kind = 1 + self._losses[one], one.fitted.head.kind
            table.add(
                rank=rank,
                file=one.file,
                model=one.model,
                head=Term(kind, HEAD_NAMES[kind]),
                accuracy=one.accuracy,
                **{name: one.rates[name] for name in _FIGURES},
                gate=METHODS[one.fitted.gate_method].title if one.fitted.calibrated else None,
            )
            line = f"  {rank:>2}  {one.file}, {one.model}, {kind}: {in_words(one.accuracy)}"
            out.printed.append(line)
        shared = len(best.fitted.data)
        if any(len(base.cache.rows) > shared for base in self._bases):
            note = f"All are fitted and scored on the {shared:,} photos that every cache has."
            out.small_print.append(note)
            out.printed.append(f"  {note}")
        names = [one.name.shown for one in self._entries]
        dots = Series(range(len(names)), [one.accuracy for one in self._entries], "points")
        out.plots = [Plot("Accuracy, with the 95% range", [dots], entries=names)]
        return out

    def _left_out(self) -> list[str]:
        study, split = self._scored.study, self._scored.study.split
        held = [set(base.cache.rows["source"].unique()) for base in self._bases]
        wanted = set().union(*held) - {*study.settings.roles.ignore, *study.cache.rows["source"]}
        warnings = [
            f"{base.name} has no photo of the source {source!r}, so it is left out for every "
            "backbone."
            for base, sources in zip(self._bases, held, strict=True)
            for source in sorted(wanted - sources)
        ]
        trained = split.labels[split.rows(Role.TRAIN)]
        unlearnt = listed([split.classes[n] for n in np.setdiff1d(self._scored.labels, trained)])
        if len(trained) and unlearnt:
            warning = f"No probe predicts these, for want of shared training photos: {unlearnt}."
            warnings.append(warning)
        return warnings

    def _differences(self) -> Section:
        out = Section("differences", "Which differences are real")
        real, rows = len(self._accuracy.wins), self._accuracy.rows({}, "significant", "significant")
        out.say(f"Differences in accuracy that are too large to be chance: {real} of {len(rows)}.")
        out.add_table("differences", "Every two, on all photos", rows, unfolded=True)
        apart = out.add_table("differences_apart", "Test photos and others apart")
        both = self._sets.test, self._sets.shifted
        for subset in both if all(both) else ():
            every_two = _EveryTwo(self._right, subset)
            apart.rows += every_two.rows({"rows": Term(subset.key, subset.shown)})
            out.notes += [
                f"{a.name} is right more often than {b.name} in all, but significantly less often "
                f"on {subset}."
                for (a, b), test in every_two.tests.items()
                if test.verdict == Verdict.BELOW and a == self._choice
            ]
        return out

    def _gates(self) -> Section | None:
        if not self._accepting.tests:
            return None
        out = Section("gate_differences", "What each refuses")
        table = out.add_table("gate_differences", "Every two")
        table.rows += self._refusing.rows({"measure": "outside refused"})
        table.rows += self._accepting.rows({"measure": "known classes accepted"})
        if rates := [rate for one in self._entries if (rate := one.rates["outside_accepted"])]:
            rates.sort(key=lambda rate: rate.value)
            out.say(
                f"They accept from {briefly(rates[0])} to {briefly(rates[-1])} of the outside "
                "photos, which show none of the classes. Differences that are too large to be "
                f"chance: {len(self._refusing.wins)} of {len(self._refusing.tests)}."
            )
        else:
            out.say(
                "Without outside photos, nothing shows which is better at refusing other things."
            )
        return out

    def _source_gaps(self) -> Section | None:
        test, shifted, data = self._sets.test, self._sets.shifted, self._entries[0].fitted.data
        if not (home := test.in_classes_of(shifted)):
            return None
        out = Section("gaps", "Photos from elsewhere")
        table = out.add_table("gaps", "Each one's drop (Fisher's exact test)")
        sizes = [max(round(data.independent(one.rows)), 1) for one in (home, shifted)]
        raw = [source_gap(right, test, shifted).p_value() for right in self._right.values()]
        for entry, p_value, adjusted in zip(self._entries, raw, holm(raw).tolist(), strict=True):
            pooled = self._right[entry][np.append(home.rows, shifted.rows)].mean()
            table.add(
                model=entry.name,
                source_gap=entry.rates["source_gap"],
                detectable=detectable_unpaired(pooled, *sizes),
                p_value=p_value,
                holm_p_value=adjusted,
                verdict="significant" if adjusted < ALPHA else "tie",
            )
        out.say(
            f"For {(holm(raw) < ALPHA).sum()} of {len(raw)}, accuracy on photos from a second "
            "source differs significantly from that on the test photos."
        )
        return out

    def choice_section(self, labels_used: str) -> Section:
        out, chosen = Section("choice", "Which to use"), self._choice
        asked = chosen.fitted.study.settings.head
        head = "" if asked == "auto" else f', with head = "{chosen.fitted.head.kind}"'
        out.say(f"Use {chosen.file} ({chosen.model}){head}.")
        if chosen.cost:
            out.say(f"Its backbone takes about {chosen.cost.megabytes:,} MB.")
        about = "A photo's time roughly follows its multiply-adds. Sizes are in float32."
        table = out.add_table("costs", "Each backbone at its best", about=about, unfolded=True)
        by_model = {one.model: one for one in reversed(self._entries)} | {chosen.model: chosen}
        best = [one for one in self._entries if one in by_model.values()]
        for one in best:
            if one != chosen:
                out.say(self._against_choice(one))
            table.add(
                file=one.file,
                accuracy=one.accuracy,
                outside_accepted=one.rates["outside_accepted"],
                features=one.fitted.study.features.shape[1],
                **(one.cost._asdict() if one.cost else {}),
            )
        if unknown := [one.file for one in best if not one.cost]:
            out.say(
                f"Speed and size are not on record for {joined(unknown)}: extract prints photos a "
                "second, and export the size."
            )
        out.say(labels_used)
        return out

    def _against_choice(self, other: _Entry) -> str:
        chosen = self._choice
        figures = f"({briefly(chosen.accuracy)} against {briefly(other.accuracy)})"
        text = f"These photos cannot tell its accuracy from that of {other.file} {figures}"
        if (chosen, other) in self._accuracy.wins:
            text = f"It is right more often than {other.file} {figures}"
        accepted = [briefly(one.rates["outside_accepted"]) for one in (chosen, other)]
        for pair, word in {(chosen, other): "fewer", (other, chosen): "more"}.items():
            if pair in self._refusing.wins:
                text += f"; it accepts {word} outside photos ({' against '.join(accepted)})"
        if chosen.cost and other.cost:
            work = _times(chosen.cost.billion_multiply_adds / other.cost.billion_multiply_adds)
            size = _times(chosen.cost.megabytes / other.cost.megabytes)
            text += f". It takes {work} the computing for a photo, at {size} the size"
        return f"{text}."


def _times(ratio: float) -> str:
    return f"{ratio:.1f} times" if ratio >= 1 else f"{ratio:.0%} of"
