"""The served model on other views of the same photos."""

from dataclasses import dataclass

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask, softmax
from lastlayer.analysis.intervals import Estimate, mean, rate
from lastlayer.analysis.significance import (
    ALPHA,
    detectable_paired,
    discordant_counts,
    holm,
    mcnemar_exact,
)
from lastlayer.cache import Cache
from lastlayer.cache.matrices import take

from .document import Panel, Row, Section, Table, briefly, series
from .roles import Role
from .study import Study


def is_view_of(base: Cache, other: Cache) -> bool:
    ours, theirs = base.provenance.recipe, other.provenance.recipe
    return ours.view != theirs.view and ours == theirs.under_view_of(ours)


@dataclass(frozen=True)
class Seen:
    """How the served model answers the same rows under one view."""

    name: str
    correct: Mask
    confidence: Floats
    accepted: Mask | None
    outside_accepted: Estimate | None


def _seen(study: Study, cache: Cache, places: Ints, inside: Ints, outside: Ints) -> Seen:
    assert study.head is not None
    features = take(cache.features, places[inside])
    logits = study.head.logits(features)
    accepted = let_in = None
    if study.cut is not None:
        against = np.broadcast_to(study.cut.against, len(places))
        accepted = study.gate.gate.score(features) <= against[inside]
        let_in = rate(
            study.gate.gate.score(take(cache.features, places[outside])) <= against[outside]
        )
    view = cache.provenance.recipe.view
    name = ", ".join(f"{k} {v:g}" if isinstance(v, float) else f"{k} {v}" for k, v in view.items())
    confidence = softmax(logits, study.judging_temperatures[inside, None]).max(axis=1)
    return Seen(
        name or "plain",
        logits.argmax(axis=1) == study.design.labels[inside],
        confidence,
        accepted,
        let_in,
    )


def views_section(study: Study, views: list[tuple[Cache, Ints]]) -> Section:
    """Nothing is refitted: the first cache's head, temperature and threshold meet each view."""
    design = study.design
    common = np.all([places >= 0 for _, places in views], axis=0)
    inside = np.flatnonzero(common & design.has(Role.TEST, Role.SHIFTED))
    outside = np.flatnonzero(common & design.has(Role.OUTSIDE))
    if not len(inside):
        raise ValueError("the views share no test or shifted rows with the first cache")
    views = sorted(views, key=lambda pair: sorted(pair[0].provenance.recipe.view.items()))
    everything = [(study.cache, np.arange(len(design.roles))), *views]
    base, *others = seen = [
        _seen(study, cache, places, inside, outside) for cache, places in everything
    ]
    measures = {
        "accuracy": [rate(one.correct) for one in seen],
        "mean_confidence": [mean(one.confidence) for one in seen],
        "accepted": [None if one.accepted is None else rate(one.accepted) for one in seen],
    }
    rows: list[Row] = [
        {
            "view": one.name,
            **{k: v[n] for k, v in measures.items()},
            "outside_accepted": one.outside_accepted,
        }
        for n, one in enumerate(seen)
    ]
    tests: list[Row] = []
    p_values = []
    for one in others:
        for measure, before, after in (
            ("accuracy", base.correct, one.correct),
            ("acceptance", base.accepted, one.accepted),
            ("confidence", one.confidence < base.confidence, one.confidence > base.confidence),
        ):
            if before is not None and after is not None:
                up, down = discordant_counts(after, before)
                p_values.append(mcnemar_exact(up, down))
                detectable = (
                    None if measure == "confidence" else detectable_paired(up + down, len(inside))
                )
                tests.append(
                    {
                        "view": one.name,
                        "measure": measure,
                        "rows_up": up,
                        "rows_down": down,
                        "detectable": detectable,
                    }
                )
                tests[-1]["verdict"] = "higher" if up > down else "lower"
    for row, adjusted in zip(tests, holm(p_values).tolist(), strict=True):
        row |= {"holm_p_value": adjusted} | ({} if adjusted < ALPHA else {"verdict": "tie"})
    changed = [
        str(row["view"])
        for row in tests
        if row["measure"] == "accuracy" and row["verdict"] != "tie"
    ]
    worst = min(others, key=lambda one: one.correct.mean())
    sentence = (
        f"On {len(inside):,} test and shifted photos accuracy is {briefly(rate(base.correct))}, "
        "and "
        f"{briefly(rate(worst.correct))} under the worst view ({worst.name}); it changes "
        "significantly "
        f"under {'; '.join(changed) or 'none of them: every view is a tie'}."
    )
    drawn = [
        series(
            name.replace("_", " "), [n + 0.1 * (k - 1) for n in range(len(seen))], values, "points"
        )
        for k, (name, values) in enumerate(measures.items())
    ]
    panel = Panel(
        "The served model under each view",
        "",
        "",
        drawn,
        ticks=[one.name.replace(" ", "\n", 1) for one in seen],
    )
    tables = [
        Table("views", "The same photos under each view", rows),
        Table(
            "view_tests",
            "Against the first cache: McNemar's exact test, and a sign test for confidence",
            tests,
            ("holm_p_value",),
        ),
    ]
    return Section("views", "Views", sentence, [panel], tables)
