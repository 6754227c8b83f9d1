"""Accuracy on photos from other sources, against the test photos."""

from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.intervals import Estimate, difference, effective_rows, rate
from lastlayer.analysis.significance import ALPHA, fisher_exact, holm

from ..fitted import Fitted
from ..rows.split import Role
from .document import Plot, Row, Section, Table, Term, series
from .subsets import (
    SHIFTED,
    TEST,
    class_weights,
    each_source,
    labelled_subsets,
    tests_of_same_classes,
)
from .words import briefly, counted, points, term

_LARGE_GAP = 0.1


class SourceGap(NamedTuple):
    at_home: Estimate | None
    accuracy: Estimate | None
    gap: Estimate | None
    p_value: float


def source_gap(fitted: Fitted, shifted: Mask) -> SourceGap:
    """Test rows are weighted to the class mix of `shifted`. The gap is on the classes of both."""
    split, correct = fitted.split, fitted.held_out.correct
    home = tests_of_same_classes(split, shifted)
    away, counts = shifted & np.isin(split.labels, split.labels[home]), []
    sides = [
        (1.0 * correct[home], split.groups[home], class_weights(split, home, away)),
        (1.0 * correct[away], split.groups[away], None),
    ]
    at_home, there = estimates = [rate(*side) for side in sides]
    for side, one in zip(sides, estimates, strict=True):
        n = round(effective_rows(*side)) if one else 0
        counts += [round(one.value * n) if one else 0, n]
    gap = difference(at_home, there)
    return SourceGap(at_home, split.rate(correct, shifted), gap, fisher_exact(*counts))


def section(fitted: Fitted) -> Section | None:
    masks = labelled_subsets(fitted.study)
    gaps = {subset: source_gap(fitted, mask) for subset, mask in masks.items() if subset != TEST}
    if not gaps:
        return None
    on_test = fitted.split.rate(fitted.held_out.correct, fitted.split.has(Role.TEST))
    rows: list[Row] = [{"rows": Term("home test, all classes", "test photos"), "accuracy": on_test}]
    adjusted = holm([one.p_value for one in gaps.values()]).tolist()
    may_warn, warnings = each_source(fitted.study), []
    for (subset, one), p_value in zip(gaps.items(), adjusted, strict=True):
        same_mix = Term(
            f"home test, classes shared with {subset.key}",
            f"test photos, in the class mix of the {subset.photos}",
        )
        tested: Row = {"gap": one.gap, "p_value": one.p_value, "holm_p_value": p_value}
        rows.append({"rows": same_mix, "accuracy": one.at_home})
        rows.append({"rows": term(subset), "accuracy": one.accuracy, **tested})
        if subset in may_warn and one.gap and one.gap.value > _LARGE_GAP and p_value < ALPHA:
            warnings.append(
                f"Accuracy drops by {points(one.gap.value)} on {subset.photos}, to "
                f"{briefly(one.accuracy)}. Expect that figure on photos like those."
            )
    pooled, photos = gaps[SHIFTED], counted(int(masks[SHIFTED].sum()))
    sentence = f"It is right for {briefly(pooled.accuracy)} of the {photos} from elsewhere"
    if gap := pooled.gap:
        sentence += (
            f", and for {briefly(pooled.at_home)} of test photos in the same mix of classes: a "
            f"{'drop' if gap.value >= 0 else 'rise'} of {points(abs(gap.value))}"
        )
    drawn = series("", range(3), [on_test, pooled.at_home, pooled.accuracy], "points")
    overall = Plot("Accuracy", [drawn], ticks=["test", "test, same mix", "elsewhere"])
    caption = "Source by source (Fisher's exact test)"
    return Section(
        "sources",
        "Photos from elsewhere",
        f"{sentence}.",
        plots=[overall],
        tables=[Table("sources", caption, rows, headings={"gap": "Drop"})],
        warnings=warnings,
    )
