"""Moving the gate's threshold, and what that does to subjects that are small in the frame."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lastlayer.analysis.calibration.fitting import Source, possible_sources, promised_rows
from lastlayer.analysis.gates import BASELINE, METHODS
from lastlayer.analysis.policy.fitting import PolicyFit, ScoreTable, Targets

from ..fitted import Fitted
from ..results.document import Plot, Section, Series, Slider, SliderStop
from ..results.words import asked_percent, briefly, capitalised, joined, listed, short_of
from ..settings import Gate
from .commands import ACCEPT, export_option
from .gates import Cut, accepted_cells, cut_of, recheck_subset, scores_by
from .subsets import Subset, Subsets, binned, photos_of

_TABLE_LEVELS = (0.95, 0.96, 0.97, 0.975, 0.98, 0.99, 0.995)
_SLIDER_LEVELS = tuple(sorted((0.8, 0.85, 0.9, 0.92, 0.94, *_TABLE_LEVELS, 0.985, 0.998, 0.999)))
_LARGE_GROUPS = 2


def section(fitted: Fitted) -> Section | None:
    if not fitted.calibrated:
        return None
    out, sets = Section("sweep", "Refusing more, or less"), Subsets(fitted.study)
    asked, boxes = fitted.study.settings.gate, _by_box_size(sets.test)
    _add_tables(out, fitted, sets, boxes)
    cuts = _cuts(fitted.policy, _SLIDER_LEVELS)
    cuts = {level: cut for level, cut in cuts.items() if cut.thresholds.common.level == level}
    shown = [one for one in (sets.outside, sets.small, sets.test) if one][:2]
    if len(cuts) < 2 or not shown:
        return replace(out, sentence="There are too few held-out photos to move the threshold.")
    changes = []
    for subset in shown:
        rates = [subset.rate(cut.accepted) for cut in cuts.values()]
        changes.append(f"from {briefly(rates[0])} to {briefly(rates[-1])} of {subset}")
        if subset != sets.test:
            title, line = f"{capitalised(subset.shown)} accepted", Series(list(cuts), rates)
            out.plots.append(Plot(title, [line], "share of its own to accept", x_percent=True))
    out.say(
        "A stricter gate keeps more strangers out, and refuses more good photos. Moving it from "
        f"{asked_percent(min(cuts))} to {asked_percent(max(cuts))} takes what it accepts "
        f"{joined(changes)}."
    )

    def stop(gate: Gate, cut: Cut) -> SliderStop:
        bars = {capitalised(one.shown): one.rate(cut.accepted) for one in sets.gated}
        charts = {"Accepted": bars}
        if boxes:
            title = "Test photos accepted, by the subject's share of the frame"
            charts[title] = {name: subset.rate(cut.accepted) for name, subset in boxes.items()}
        option = export_option(fitted.study, replace(fitted.study.settings, gate=gate), ACCEPT)
        return SliderStop(_stop_in_words(fitted, gate, cut), option, charts)

    served = cut_of(fitted.policy)
    middle, stricter, looser = stop(asked, served), list[SliderStop](), list[SliderStop]()
    for level, cut in cuts.items():
        is_stricter = level < asked.accept
        if asked.max_outside:
            is_stricter = cut.thresholds.common.value < served.thresholds.common.value
        if (gate := replace(asked, accept=level, max_outside=None)) != asked:
            (stricter if is_stricter else looser).append(stop(gate, cut))
    below = _moving_one_way(middle, stricter[::-1], operator.le)[::-1]
    stops, place = [*below, middle, *_moving_one_way(middle, looser, operator.ge)], len(below)
    out.slider = Slider(ACCEPT, "Least share of photos of its classes to accept", stops, place)
    return out


def _moving_one_way(
    start: SliderStop, stops: list[SliderStop], follows: Callable[[float, float], bool]
) -> list[SliderStop]:
    """Without the stops at which a bar would run backwards.

    A class gets a looser threshold only at the levels where it clearly falls short. So a stricter
    level can accept more photos, and then it is no use to anyone.
    """
    kept = [start]
    for stop in stops:
        if all(map(follows, _bars(stop), _bars(kept[-1]))):
            kept.append(stop)
    return kept[1:]


def _bars(stop: SliderStop) -> list[float]:
    return [rate.value for chart in stop.charts.values() for rate in chart.values() if rate]


def _cuts(policy: PolicyFit, levels: Sequence[float]) -> dict[float, Cut]:
    return policy.run(_cut_at_each, policy.table, levels)


def _cut_at_each(table: ScoreTable, levels: Sequence[float]) -> dict[float, Cut]:
    return {level: cut_of(PolicyFit(table, Targets(accept=level))) for level in levels}


def _by_box_size(test: Subset) -> dict[str, Subset]:
    """By the share of the frame that the subject fills, if any test photo has a box."""
    fractions = test.study.cache.rows["box_fraction"].to_numpy()
    if np.isnan(fractions[test.rows]).all():
        return {}
    bins = binned(fractions, [0, *test.study.settings.gate.box_bins, 1]).items()
    return {f"{100 * low:g} to {100 * high:g}%": test.where(mask) for (low, high), mask in bins}


def _stop_in_words(fitted: Fitted, gate: Gate, cut: Cut) -> str:
    """With whatever holds the measured share above the level."""
    if gate.max_outside:
        return f"Accept at most {asked_percent(gate.max_outside)} of outside photos."
    if (level := cut.thresholds.common.level) != gate.accept:
        return f"Accept {short_of(level, gate.accept)}, for want of photos."
    text = f"Accept at least {asked_percent(level)}."
    if roomier := [fitted.split.classes[label] for label in cut.thresholds.own]:
        text += (
            f" Photos of {listed(roomier, 5)} would be refused clearly more often, so they get a "
            "looser threshold, which lifts the total."
        )
    if fitted.source == Source.SHIFTED:
        text += (
            " It must hold here and on photos from elsewhere, so the easier of the two gets more."
        )
    if fitted.data.group_size(np.flatnonzero(fitted.data.calibration)) > _LARGE_GROUPS:
        text += " Related photos count as one, so the threshold leaves a wider margin."
    return text


def _add_tables(out: Section, fitted: Fitted, sets: Subsets, boxes: dict[str, Subset]) -> None:
    """For the served method and the baseline, with each set of rows that can set a threshold."""
    by_box = out.add_table("boxes", "Test photos by how much of the frame the subject fills")
    by_level = out.add_table("sweep", "Each level in figures")
    sources = possible_sources(fitted.head)
    set_on = {photos_of(source): promised_rows(fitted.head, source) for source in sources}
    if recheck := recheck_subset(fitted):
        set_on[recheck] = [recheck.rows]
    for method, scores in scores_by(fitted, [fitted.gate_method, BASELINE]).items():
        for photos, row_sets in set_on.items():
            policy = fitted.policy.with_gate(scores, row_sets)
            for level, cut in _cuts(policy, _TABLE_LEVELS).items():
                common = cut.thresholds.common
                by_level.add(
                    gate=METHODS[method].title,
                    set_on=photos,
                    level=level,
                    guaranteed=None if common.level == level else common.level,
                    threshold=common.value,
                    **accepted_cells(cut.accepted, sets.gated),
                )
        accepted = fitted.policy.with_gate(scores).accepted
        for name, subset in boxes.items():
            by_box.add(
                gate=METHODS[method].title,
                box_fraction=name,
                accepted=subset.rate(accepted),
                median_score=float(np.median(scores[subset.rows])) if subset else None,
                accuracy=subset.rate(fitted.held_out.correct),
            )
