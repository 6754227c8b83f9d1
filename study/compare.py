"""Set caches side by side on the rows that they share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Ints, Mask
from lastlayer.analysis.gates import METHODS
from lastlayer.analysis.intervals import Estimate, rate
from lastlayer.analysis.significance import (
    ALPHA,
    detectable_paired,
    detectable_unpaired,
    fisher_exact,
    holm,
    mcnemar_exact,
)
from lastlayer.cache import Cache

from .accuracy_sections import shared_with
from .document import Panel, Row, Section, Table, briefly, in_words, percent, series
from .headline import headline_rates
from .memo import Memo
from .page import Written, write_page
from .report import roles_in_words
from .roles import Role
from .study import Study
from .views_section import is_view_of, views_section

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


def compare_caches(
    first: Study, others: Sequence[Cache], out: str | Path, names: Sequence[str] = ()
) -> Written:
    """Write compare.html, results.json and tables/*.csv. `first` gives every cache its roles."""
    caches = [first.cache, *others]
    names = names or [f"cache {number}" for number in range(1, len(caches) + 1)]
    places = [_places(first.cache, cache, name) for cache, name in zip(caches, names, strict=True)]
    views = [n for n in range(1, len(caches)) if is_view_of(first.cache, caches[n])]
    models = [n for n in range(len(caches)) if n not in views]
    sections = []
    if len(models) > 1:
        labels = _model_names([caches[n] for n in models], [names[n] for n in models])
        sections += _model_sections(first, [(caches[n], places[n]) for n in models], labels)
    if views:
        sections.append(views_section(first, [(caches[n], places[n]) for n in views]))
    results = write_page(
        Path(out),
        "compare.html",
        sections,
        {"caches": list(names)},
        {},
        first.cache,
        Memo(),
        title="Comparison",
        lead=sections[0].sentence,
        cards=[],
        credit=first.settings.credit,
    )
    summary = [line for section in sections for line in (section.sentence, *_lines(section))]
    return Written(Path(out, "compare.html"), results, "\n".join([roles_in_words(first), *summary]))


def _lines(section: Section) -> list[str]:
    if section.key != "models":
        return []
    ranked = (
        "shifted_accuracy" if section.tables[0].rows[0]["shifted_accuracy"] else "test_accuracy"
    )
    return [
        f"  {row['rank']:>2}  {row['model']}, {row['head']}: {in_words(cell)}"
        for row in section.tables[0].rows
        if isinstance(cell := row[ranked], Estimate)
    ] + [f"  {note}" for note in section.notes]


def _places(base: Cache, other: Cache, name: str) -> Ints:
    """For each row of `base`, the same photo's row in `other`, or -1."""
    ours, theirs = (
        pd.MultiIndex.from_frame(cache.rows[["source", "path"]]) for cache in (base, other)
    )
    places = theirs.get_indexer(ours)
    if not (shared := places >= 0).any():
        raise ValueError(
            f"{name} shares no row with the first cache: rows are joined by source and path, "
            f"and they begin with {theirs[0]} and {ours[0]}"
        )
    both_photos = base.provenance.recipe.from_photos and other.provenance.recipe.from_photos
    for column, what in [("label", "label"), *[("digest", "content")] * both_photos]:
        differing = (
            base.rows[column].to_numpy()[shared] != other.rows[column].to_numpy()[places[shared]]
        )
        if differing.any():
            raise ValueError(
                f"{name} and the first cache disagree on the {what} of {differing.sum():,} rows, "
                f"such as {'/'.join(ours[shared][differing][0])}"
            )
    return places


def _model_names(caches: list[Cache], files: list[str]) -> list[str]:
    models = [cache.provenance.recipe.model for cache in caches]
    names = [
        model if models.count(model) == 1 else f"{model} ({file})"
        for model, file in zip(models, files, strict=True)
    ]
    return [name if names.count(name) == 1 else f"{name} {n}" for n, name in enumerate(names, 1)]


def _model_sections(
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
        won, lost = (
            int((a.correct & ~b.correct)[mask].sum()),
            int((b.correct & ~a.correct)[mask].sum()),
        )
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
