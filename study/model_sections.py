"""A comparison's sections on backbones and heads."""

from dataclasses import dataclass
from itertools import combinations

from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.gates import METHODS
from lastlayer.analysis.intervals import rate
from lastlayer.analysis.significance import detectable_unpaired, fisher_exact

from .accuracy_sections import shared_with
from .document import Panel, Row, Section, Table, briefly, series
from .headline import headline_rates
from .roles import Design, Role
from .study import Study
from .verdicts import DETECTABLE_NOTE, P_VALUES, TIE, paired_test, with_verdicts

_FIGURES = (
    *("test_accuracy", "shared_accuracy", "shifted_accuracy", "source_gap"),
    *("test_ece", "shifted_ece", "shifted_accepted", "outside_accepted"),
)


@dataclass(frozen=True)
class Entry:
    """One backbone with one head."""

    name: str
    row: Row
    correct: Mask


def ranking_role(design: Design) -> Role:
    """A benchmark's own test can flatter a model, so photos from elsewhere decide if they can."""
    return Role.SHIFTED if design.has(Role.SHIFTED).any() else Role.TEST


def model_sections(
    studies: dict[str, Study], notes: list[str], warnings: list[str]
) -> list[Section]:
    """`studies` holds each backbone's by name, all of one design."""
    first = next(iter(studies.values()))
    role = ranking_role(first.design)
    ranked = first.design.has(role)
    entries = [
        _entry(study.serving(head), name)
        for name, study in studies.items()
        for head in study.guesses
    ]
    entries.sort(key=lambda entry: -entry.correct[ranked].sum())
    pairs = with_verdicts(
        [
            {"model": a.name, "other": b.name} | paired_test(a.correct[ranked], b.correct[ranked])
            for a, b in combinations(entries, 2)
        ]
    )
    ties = sum(row["verdict"] == TIE for row in pairs)
    sections = [
        _ranking_section(entries, pairs, first.design, notes, warnings),
        Section(
            "differences",
            "Which differences are real",
            f"{ties} of {len(pairs)} differences on {role.word} rows are ties.",
            tables=[Table("differences", "McNemar's exact test, Holm-corrected", pairs, P_VALUES)],
            notes=[DETECTABLE_NOTE],
        ),
    ]
    home = shared_with(first, ranked)
    if role == Role.SHIFTED and home.any():
        sections.append(_gaps_section(entries, home, ranked))
    return sections


def _entry(study: Study, model: str) -> Entry:
    rates, head = headline_rates(study), study.choice.head
    row: Row = {"model": model, "head": head, **{name: rates[name] for name in _FIGURES}}
    row["gate"] = METHODS[study.gate_method].title if study.cut else None
    return Entry(f"{model} ({head})", row, study.served.correct)


def _ranking_section(
    entries: list[Entry], pairs: list[Row], design: Design, notes: list[str], warnings: list[str]
) -> Section:
    role, best = ranking_role(design), entries[0]
    beaten = [row["other"] for row in pairs if row["verdict"] != TIE]
    rows: list[Row] = [{"rank": 1 + beaten.count(entry.name), **entry.row} for entry in entries]
    sentence = (
        f"On {role.word} rows {best.name} has the highest accuracy, "
        f"{briefly(rate(best.correct[design.has(role)]))}"
    )
    if tied := [entry.name for entry in entries[1:] if entry.name not in beaten]:
        sentence += f", but it is a tie with {', '.join(tied)}."
    else:
        sentence += ", and every other is significantly beaten."
    drawn = [
        series(one.word, range(len(entries)), [rate(e.correct[mask]) for e in entries], "points")
        for one in (Role.TEST, Role.SHIFTED)
        if (mask := design.has(one)).any()
    ]
    panel = Panel("Accuracy", "", "", drawn, "x", entries=[entry.name for entry in entries])
    how = (
        f"Ranked on {role.word} rows; "
        "a rank is one more than the number of significantly better entries."
    )
    table = Table("models", "Backbone by head", rows)
    return Section(
        "models", "Backbones and heads", sentence, [panel], [table], [how, *notes], warnings
    )


def _gaps_section(entries: list[Entry], home: Mask, shifted: Mask) -> Section:
    tests: list[Row] = []
    n_home, n_shifted = int(home.sum()), int(shifted.sum())
    for entry in entries:
        at_home, away = int(entry.correct[home].sum()), int(entry.correct[shifted].sum())
        pooled = (at_home + away) / (n_home + n_shifted)
        tests.append(
            {
                "model": entry.name,
                "source_gap": entry.row["source_gap"],
                "detectable": detectable_unpaired(pooled, n_home, n_shifted),
                "p_value": fisher_exact(at_home, n_home, away, n_shifted),
            }
        )
    gaps = with_verdicts(tests)
    real = sum(row["verdict"] != TIE for row in gaps)
    return Section(
        "gaps",
        "Home against shifted",
        f"{real} of {len(gaps)} source gaps are significant.",
        tables=[Table("gaps", "Fisher's exact test, Holm-corrected", gaps, P_VALUES)],
    )
