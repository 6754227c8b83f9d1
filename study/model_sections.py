"""A comparison's sections on backbones and heads."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from lastlayer.analysis.arrays import Ints, Mask
from lastlayer.analysis.gates import METHODS
from lastlayer.analysis.intervals import rate
from lastlayer.analysis.significance import (
    ALPHA,
    detectable_paired,
    detectable_unpaired,
    discordant_counts,
    fisher_exact,
    holm,
    mcnemar_exact,
)
from lastlayer.cache import Cache

from .accuracy_sections import shared_with
from .document import Panel, Row, Section, Table, briefly, percent, series
from .headline import headline_rates
from .roles import Role
from .study import Study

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


def model_sections(
    first: Study, joined: list[tuple[Cache, Ints]], names: list[str]
) -> list[Section]:
    common = np.flatnonzero(np.all([places >= 0 for _, places in joined], axis=0))
    whole = first.design
    design = replace(
        whole,
        roles=whole.roles[common],
        labels=whole.labels[common],
        turns=whole.turns[common],
        lots=whole.lots[common],
    )
    role = Role.SHIFTED if design.has(Role.SHIFTED).any() else Role.TEST
    if not design.has(role).any():
        raise ValueError("the caches share no test or shifted rows to be compared on")
    if design.has(Role.TRAIN).any() and not design.has(Role.VALIDATION).any():
        raise ValueError("the caches share training rows but no validation rows")
    settings = replace(
        first.settings,
        head="auto",
        augment=(),
        slices=(),
        gate=replace(first.settings.gate, method="auto", recheck={}),
    )
    entries = []
    for (cache, places), name in zip(joined, names, strict=True):
        study = Study(cache.select(places[common]), settings, design)
        _ = study.choice  # fails with the reason if this cache has no head at all
        entries += [_entry(study.serving(head), name) for head in study.guesses]
    ranked = design.has(role)
    entries.sort(key=lambda entry: -entry.correct[ranked].sum())
    pairs = _paired_tests(entries, ranked)
    beaten_by = {
        entry.name: sum(row["other"] == entry.name and row["verdict"] != "tie" for row in pairs)
        for entry in entries
    }
    rows: list[Row] = [{"rank": 1 + beaten_by[entry.name], **entry.row} for entry in entries]
    best = entries[0]
    tied = [entry.name for entry in entries[1:] if not beaten_by[entry.name]]
    sentence = (
        f"On {role.word} rows {best.name} has the highest accuracy, "
        f"{briefly(rate(best.correct[ranked]))}"
    )
    sentence += (
        f", but it is a tie with {' and with '.join(tied)}."
        if tied
        else ", and every other is significantly beaten."
    )
    notes = [
        f"Ranked on {role.word} rows; a rank is one more than the number of significantly better "
        "entries."
    ]
    if any(len(cache.rows) > len(common) for cache, _ in joined):
        notes.append(
            f"Everything is fitted and scored on the {len(common):,} rows that all caches share."
        )
    spots = list(range(len(entries)))
    drawn = [
        series(
            one.word,
            [spot + shift for spot in spots],
            [rate(e.correct[design.has(one)]) for e in entries],
            "points",
        )
        for one, shift in ((Role.TEST, -0.06), (Role.SHIFTED, 0.06))
        if design.has(one).any()
    ]
    ticks = [f"{str(e.row['model']).split('.')[0][:16]}\n{e.row['head']}" for e in entries]
    ties = sum(row["verdict"] == "tie" for row in pairs)
    plain = ("p_value", "holm_p_value")
    sections = [
        Section(
            "models",
            "Backbones and heads",
            sentence,
            [Panel("Accuracy", "", "accuracy", drawn, ticks=ticks)],
            [Table("models", "Backbone by head", rows)],
            notes,
        ),
        Section(
            "differences",
            "Which differences are real",
            f"{ties} of {len(pairs)} differences on {role.word} rows are ties.",
            tables=[Table("differences", "McNemar's exact test, Holm-corrected", pairs, plain)],
            notes=[
                "Detectable is the smallest difference that these rows would find 80% of the "
                "time, at "
                f"{percent(ALPHA, 0)} before correction. It is empty where the two disagree too "
                "rarely to find any."
            ],
        ),
    ]
    home = shared_with(study, ranked)
    if role == Role.SHIFTED and home.any():
        gaps = _gap_tests(entries, home, ranked)
        real = sum(row["verdict"] != "tie" for row in gaps)
        sections.append(
            Section(
                "gaps",
                "Home against shifted",
                f"{real} of {len(gaps)} source gaps are significant.",
                tables=[Table("gaps", "Fisher's exact test, Holm-corrected", gaps, plain)],
            )
        )
    return sections


def _entry(study: Study, model: str) -> Entry:
    rates, head = headline_rates(study), study.choice.head
    row: Row = {"model": model, "head": head, **{name: rates[name] for name in _FIGURES}}
    row["gate"] = METHODS[study.gate_method].title if study.cut else None
    return Entry(f"{model} ({head})", row, study.served.correct)


def _corrected(rows: list[Row], p_values: list[float]) -> list[Row]:
    return [
        row
        | {
            "p_value": p,
            "holm_p_value": adjusted,
            "verdict": "significant" if adjusted < ALPHA else "tie",
        }
        for row, p, adjusted in zip(rows, p_values, holm(p_values).tolist(), strict=True)
    ]


def _paired_tests(entries: list[Entry], mask: Mask) -> list[Row]:
    rows: list[Row] = []
    p_values, n = [], int(mask.sum())
    for a, b in combinations(entries, 2):
        won, lost = discordant_counts(a.correct[mask], b.correct[mask])
        p_values.append(mcnemar_exact(won, lost))
        rows.append(
            {
                "model": a.name,
                "other": b.name,
                "rows_won": won,
                "rows_lost": lost,
                "difference": (won - lost) / n,
                "detectable": detectable_paired(won + lost, n),
            }
        )
    return _corrected(rows, p_values)


def _gap_tests(entries: list[Entry], home: Mask, shifted: Mask) -> list[Row]:
    rows: list[Row] = []
    p_values, n_home, n_shifted = [], int(home.sum()), int(shifted.sum())
    for entry in entries:
        at_home, away = int(entry.correct[home].sum()), int(entry.correct[shifted].sum())
        p_values.append(fisher_exact(at_home, n_home, away, n_shifted))
        detectable = detectable_unpaired((at_home + away) / (n_home + n_shifted), n_home, n_shifted)
        rows.append(
            {"model": entry.name, "source_gap": entry.row["source_gap"], "detectable": detectable}
        )
    return _corrected(rows, p_values)
