"""Accuracy on photos from other sources, against the test photos."""

from typing import NamedTuple

import numpy as np

from lastlayer.analysis.core.arrays import Floats, Ints, Mask
from lastlayer.analysis.core.threads import Run, directly
from lastlayer.analysis.statistics.intervals import Estimate, difference, effective_rows, rate
from lastlayer.analysis.statistics.significance import ALPHA, fisher_exact, holm

from ..fitted import Fitted
from ..results.document import Plot, Section, Series, Term
from ..results.words import briefly, counted, points
from .subsets import Subset, Subsets

_LARGE_GAP = 0.1


class SourceGap(NamedTuple):
    """counts: the right answers and the photos at home, and then the same elsewhere."""

    at_home: Estimate | None
    accuracy: Estimate | None
    gap: Estimate | None
    counts: tuple[int, int, int, int]

    @property
    def is_large(self) -> bool:
        return self.gap is not None and self.gap.value > _LARGE_GAP

    def p_value(self, run: Run = directly) -> float:
        """Only on demand, since the first test takes half a second to import scipy.stats."""
        return run(fisher_exact, *self.counts) if self.gap else 1.0


def source_gap(correct: Mask, test: Subset, shifted: Subset) -> SourceGap:
    """Test rows are weighted to the class mix of `shifted`. The gap is on the classes of both."""
    home, away = test.in_classes_of(shifted), shifted.in_classes_of(test)
    weights = np.bincount(away.labels)[home.labels] / np.bincount(home.labels)[home.labels]
    sides = [
        (correct[home.rows].astype(float), home.groups, weights),
        (correct[away.rows].astype(float), away.groups, None),
    ]
    at_home, there = (rate(*side) for side in sides)
    counts = _as_counts(sides[0], at_home) + _as_counts(sides[1], there)
    return SourceGap(at_home, shifted.rate(correct), difference(at_home, there), counts)


def _as_counts(
    side: tuple[Floats, Ints, Floats | None], accuracy: Estimate | None
) -> tuple[int, int]:
    """Right answers and photos, of as many independent photos as these are worth."""
    if accuracy is None:
        return 0, 0
    n = round(effective_rows(*side))
    return round(accuracy.value * n), n


def has_large_gap(fitted: Fitted) -> bool:
    """Without one, `section` adds no note."""
    sets, correct = Subsets(fitted.study), fitted.held_out.correct
    return any(source_gap(correct, sets.test, one).is_large for one in sets.each_source)


def section(fitted: Fitted) -> Section | None:
    sets, correct = Subsets(fitted.study), fitted.held_out.correct
    if not sets.shifted:
        return None
    out, on_test = Section("sources", "Photos from elsewhere"), sets.test.rate(correct)
    table = out.add_table("sources", "Source by source (Fisher's exact test)")
    table.add(rows=Term("home test, all classes", "test photos"), accuracy=on_test)
    gaps = {one: source_gap(correct, sets.test, one) for one in sets.labelled if one != sets.test}
    p_values = [one.p_value(fitted.study.memo) for one in gaps.values()]
    for subset, p_value, holm_p in zip(gaps, p_values, holm(p_values).tolist(), strict=True):
        at_home, accuracy, gap, _ = gaps[subset]
        key, shown = "home test, classes shared with", "test photos, in the class mix of the"
        table.add(rows=Term(f"{key} {subset.key}", f"{shown} {subset}"), accuracy=at_home)
        table.add(rows=subset, accuracy=accuracy, gap=gap, p_value=p_value, holm_p_value=holm_p)
        if subset in sets.each_source and gap and gaps[subset].is_large and holm_p < ALPHA:
            out.notes.append(
                f"Accuracy drops by {points(gap.value)} on {subset}, to {briefly(accuracy)}. "
                "Expect that figure on photos like those."
            )
    pooled, photos, against = gaps[sets.shifted], counted(len(sets.shifted)), ""
    if gap := pooled.gap:
        against = (
            f", and for {briefly(pooled.at_home)} of test photos in the same mix of classes: a "
            f"{'drop' if gap.value >= 0 else 'rise'} of {points(abs(gap.value))}"
        )
    out.say(f"It is right for {briefly(pooled.accuracy)} of the {photos} from elsewhere{against}.")
    dots = Series(range(3), [on_test, pooled.at_home, pooled.accuracy], "points")
    out.plots = [Plot("Accuracy", [dots], ticks=["test", "test, same mix", "elsewhere"])]
    return out
