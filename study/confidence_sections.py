"""The report's sections on calibration, prediction sets and answering selectively."""

import numpy as np

from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.calibration import (
    calibration_error,
    debiased_calibration_error,
    reliability,
)
from lastlayer.analysis.intervals import auroc, mean, proportion, rate
from lastlayer.analysis.selective import risk_coverage
from lastlayer.analysis.temperature import MIN_OF_EACH_OUTCOME

from .accuracy_sections import reported_rows
from .confidence import Answers
from .document import Panel, Row, Section, Series, Table, briefly, in_words, percent, series
from .study import Study
from .too_few import calibration_warnings, set_warnings

POOR_RANKING = 0.65
_NEEDS_VALIDATION = "This needs validation rows; the home source is only a test set."


def _variants(study: Study) -> dict[str, tuple[float, Answers]]:
    variants = {"raw": (1.0, study.raw)}
    for basis in study.bases:
        scaling = study.scalings[basis.word]
        name = f"from {basis.word}" + " (served)" * (basis == study.basis)
        variants[name] = (scaling.calibration.temperature, scaling.answers)
    return variants


def calibration_section(study: Study) -> Section:
    bins, correct, reported = (
        study.settings.confidence.bins,
        study.served.correct,
        reported_rows(study),
    )
    if not reported:
        return Section("calibration", "Confidence", "This needs test or shifted rows.")
    rows: list[Row] = [
        {
            "rows": where,
            "scaling": name,
            "temperature": temperature,
            "ece": calibration_error(answers.confidence[mask], correct[mask], bins),
            "debiased_rms": debiased_calibration_error(answers.confidence[mask], correct[mask]),
            "mce": reliability(answers.confidence[mask], correct[mask], bins).mce,
            "nll": mean(answers.nll[mask]),
            "brier": mean(answers.brier[mask]),
        }
        for where, mask in reported.items()
        for name, (temperature, answers) in _variants(study).items()
    ]
    where = "shifted" if "shifted" in reported else "test"
    raw, served = (
        calibration_error(answers.confidence[reported[where]], correct[reported[where]], bins)
        for answers in (study.raw, study.answers)
    )
    assert served is not None
    sentence = (
        f"On {where} rows the served confidence is off by {briefly(served)} on average, against "
        f"{briefly(raw)} unscaled and {percent(served.floor, 2)} for perfect calibration at this n."
    )
    notes = [
        f"ECE has {bins} equal-width bins; its floor is what perfect calibration would show. "
        "A temperature from shifted rows is cross-fitted wherever it is reported on them."
    ]
    if study.basis is None:
        notes.append("No temperature is fitted: that needs validation rows.")
    panels = [
        _diagram(study, name, reported[name]) for name in ("test", "shifted") if name in reported
    ]
    table = Table("calibration", "Calibration", rows, ("temperature", "nll", "brier"))
    return Section(
        "calibration", "Confidence", sentence, panels, [table], notes, calibration_warnings(study)
    )


def _diagram(study: Study, where: str, mask: Mask) -> Panel:
    drawn = []
    for name, (_, answers) in _variants(study).items():
        table = reliability(
            answers.confidence[mask], study.served.correct[mask], study.settings.confidence.bins
        )
        # Thinner bins are only noise to the eye.
        shown = table.counts >= min(10, table.counts.max())
        rates = [
            proportion(k, n) for k, n in zip(table.right[shown], table.counts[shown], strict=True)
        ]
        drawn.append(series(name, table.confidence[shown].tolist(), rates))
    return Panel(f"Reliability on {where} rows", "confidence", "accuracy", drawn, "xy", True)


def sets_section(study: Study) -> Section:
    title, reported = "Prediction sets", reported_rows(study)
    if study.basis is None or not reported:
        return Section("sets", title, _NEEDS_VALIDATION if reported else "This needs test rows.")
    rows: list[Row] = [
        {
            "method": method + " (served)" * (method == "LAC" and basis == study.basis.word),
            "fitted_on": basis,
            "rows": where,
            "coverage": rate(sets.covered[mask]),
            "mean_size": mean(sets.size[mask].astype(float)),
            "single_class": rate(sets.size[mask] == 1),
        }
        for basis, methods in study.sets.items()
        for method, sets in methods.items()
        for where, mask in reported.items()
    ]
    where = "shifted" if "shifted" in reported else "test"
    served, mask = study.sets[study.basis.word]["LAC"], reported[where]
    sentence = (
        f"The served sets hold the true class for {in_words(rate(served.covered[mask]))} "
        f"of {where} rows, with {served.size[mask].mean():.2f} classes on average."
    )
    asked = study.settings.confidence.coverage
    table = Table("sets", f"Conformal sets meant to cover {percent(asked)}", rows, ("mean_size",))
    return Section("sets", title, sentence, tables=[table], warnings=set_warnings(study))


def selective_section(study: Study) -> Section:
    title, reported = "Answering only when sure", reported_rows(study)
    if not reported:
        return Section("selective", title, "This needs test or shifted rows.")
    rows: list[Row] = []
    curves, warnings, sentence = [], [], ""
    for where, mask in reported.items():
        confidence, correct = study.answers.confidence[mask], study.served.correct[mask]
        curve, n = risk_coverage(confidence, correct), len(correct)
        ranking = auroc(confidence[~correct], confidence[correct])
        surest = {
            share: proportion(round(curve.accuracy[k - 1] * k), k)
            for share in (50, 80, 90)
            for k in [max(n * share // 100, 1)]
        }
        rows.append(
            {"rows": where}
            | {f"accuracy_of_surest_{share}%": one for share, one in surest.items()}
            | {"aurc": curve.aurc, "best_aurc": curve.best_aurc, "ranking_auroc": ranking}
        )
        places = np.unique(np.linspace(n // 20, n - 1, 80).astype(int))
        curves.append(
            Series(
                where, ((places + 1) / n).tolist(), curve.accuracy[places].tolist(), style="line"
            )
        )
        enough = min(correct.sum(), (~correct).sum()) >= MIN_OF_EACH_OUTCOME
        if ranking and enough and ranking.value < POOR_RANKING:
            warnings.append(
                f"On {where} rows confidence does not rank right answers above wrong ones (AUROC "
                f"{ranking.value:.2f}; 0.5 is chance). A high confidence there is no reason for "
                "trust."
            )
        if where in ("test", "shifted"):
            sentence = (
                f"Answering only the surest 80% of {where} rows takes accuracy from "
                f"{briefly(rate(correct))} to {briefly(surest[80])}."
            )
    panel = Panel(
        "Accuracy against coverage", "share answered, surest first", "accuracy", curves, "xy"
    )
    table = Table("selective", "Selective accuracy", rows, ("ranking_auroc",))
    return Section("selective", title, sentence, [panel], [table], warnings=warnings)
