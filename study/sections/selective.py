"""Accuracy of the surest answers, and whether confidence tells right answers from wrong ones."""

import numpy as np

from lastlayer.analysis.intervals import auroc, rate
from lastlayer.analysis.selective import risk_coverage
from lastlayer.analysis.temperature import MIN_OF_EACH_OUTCOME

from ..fitted import Fitted
from .document import Plot, Row, Section, Series, Table
from .subsets import each_source, labelled_subsets, main_subset
from .words import briefly, percent, term

_POOR_RANKING = 0.65
_HEADINGS = {
    "aurc": "Mean error along the curve",
    "best_aurc": "The same if mistakes came last",
    "ranking_auroc": "Chance that a right answer is surer than a wrong one",
}


def section(fitted: Fitted) -> Section | None:
    rows: list[Row] = []
    sentence, curves, warnings = "", [], []
    may_warn = each_source(fitted.study)
    for subset, mask in labelled_subsets(fitted.study).items():
        confidence, correct = fitted.held_out.confidence[mask], fitted.held_out.correct[mask]
        groups = fitted.split.groups[mask]
        order = np.argsort(-confidence, kind="stable")
        n = len(correct)
        surest = {share: order[: max(n * share // 100, 1)] for share in (50, 80, 90)}
        accuracy = {share: rate(correct[top], groups[top]) for share, top in surest.items()}
        risk = risk_coverage(confidence, correct)
        ranking = auroc(
            confidence[~correct], confidence[correct], (groups[~correct], groups[correct])
        )
        rows.append(
            {
                "rows": term(subset),
                **{f"accuracy_of_surest_{share}%": one for share, one in accuracy.items()},
                "aurc": risk.aurc,
                "best_aurc": risk.best_aurc,
                "ranking_auroc": ranking,
            }
        )
        drawn = np.unique(np.linspace(n // 20, n - 1, 80).astype(int))
        shares, accuracies = ((drawn + 1) / n).tolist(), risk.accuracy[drawn].tolist()
        curves.append(Series(subset.photos, shares, accuracies, style="line"))
        if subset == main_subset(fitted.split):
            sentence = (
                f"Answering only the surest 80% of {subset.photos} takes accuracy from "
                f"{briefly(rate(correct))} to {briefly(accuracy[80])}."
            )
        enough = min(correct.sum(), (~correct).sum()) >= MIN_OF_EACH_OUTCOME
        if subset in may_warn and ranking and enough and ranking.value < _POOR_RANKING:
            warnings.append(
                f"On {subset.photos} confidence does not rank right answers above wrong ones: a "
                f"right one is the surer in {percent(ranking.value, 0)} of pairs, and 50% is "
                "chance. A high confidence there is no reason for trust."
            )
    if not rows:
        return None
    title, x_label = "Accuracy against the share answered", "share answered, surest first"
    return Section(
        "selective",
        "Answering only when sure",
        sentence,
        plots=[Plot(title, curves, x_label=x_label, y_label="accuracy", x_percent=True)],
        tables=[Table("selective", "The same in figures", rows, headings=_HEADINGS)],
        notes=["A cut-off read from this curve would not hold on new photos: use --max-error."],
        warnings=warnings,
    )
