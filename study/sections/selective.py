"""Accuracy of the surest answers, and whether confidence tells right answers from wrong ones."""

import numpy as np

from lastlayer.analysis.calibration.temperature import MIN_OF_EACH_OUTCOME
from lastlayer.analysis.statistics.intervals import auroc, rate
from lastlayer.analysis.statistics.selective import risk_coverage

from ..fitted import Fitted
from ..results.document import Plot, Section, Series
from ..results.words import briefly, percent
from .subsets import Subsets

_POOR_RANKING = 0.65


def section(fitted: Fitted) -> Section | None:
    if not (sets := Subsets(fitted.study)).labelled:
        return None
    out, curves = Section("selective", "Answering only when sure"), []
    table = out.add_table("selective", "The same in figures")
    for subset in sets.labelled:
        confidence = fitted.held_out.confidence[subset.rows]
        right, groups, n = fitted.held_out.correct[subset.rows], subset.groups, len(subset)
        order = np.argsort(-confidence, kind="stable")
        surest = {share: order[: max(n * share // 100, 1)] for share in (50, 80, 90)}
        accuracy = {share: rate(right[top], groups[top]) for share, top in surest.items()}
        risk = risk_coverage(confidence, right)
        ranking = auroc(confidence[~right], confidence[right], (groups[~right], groups[right]))
        cells = {f"accuracy_of_surest_{share}%": one for share, one in accuracy.items()}
        table.add(
            rows=subset, **cells, aurc=risk.aurc, best_aurc=risk.best_aurc, ranking_auroc=ranking
        )
        drawn = np.unique(np.linspace(n // 20, n - 1, 80).astype(int))
        shares, accuracies = ((drawn + 1) / n).tolist(), risk.accuracy[drawn].tolist()
        curves.append(Series(shares, accuracies, "line", subset.shown))
        if subset == sets.main:
            out.say(
                f"Answering only the surest 80% of {subset} takes accuracy from "
                f"{briefly(rate(right))} to {briefly(accuracy[80])}."
            )
        enough = min(right.sum(), (~right).sum()) >= MIN_OF_EACH_OUTCOME
        if subset in sets.each_source and ranking and enough and ranking.value < _POOR_RANKING:
            out.notes.append(
                f"On {subset} confidence does not rank right answers above wrong ones: a right one "
                f"is the surer in {percent(ranking.value, 0)} of pairs, and 50% is chance. A high "
                "confidence there is no reason for trust."
            )
    title, x_label = "Accuracy against the share answered", "share answered, surest first"
    out.plots = [Plot(title, curves, x_label, "accuracy", x_percent=True)]
    out.small_print = [
        "A cut-off read from this curve would not hold on new photos: use --max-error."
    ]
    return out
