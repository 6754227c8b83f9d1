"""Whether an answer's confidence is its chance of being right."""

from typing import NamedTuple

import numpy as np

from lastlayer.analysis.calibration.fitting import Source, fit_calibrations, possible_sources
from lastlayer.analysis.policy.held_out import Outcomes, Predictions, predict
from lastlayer.analysis.statistics.calibration_error import (
    bin_numbers,
    debiased_calibration_error,
    reliability,
)
from lastlayer.analysis.statistics.intervals import mean

from ..fitted import Fitted
from ..results.document import Plot, Section, Series, Term
from ..results.words import marked, points
from ..rows.split import Role
from .subsets import Subset, Subsets, photos_of


class Variant(NamedTuple):
    """The answers to the test and shifted rows at one temperature."""

    temperature: float
    answers: Predictions | Outcomes


def calibration_variants(fitted: Fitted) -> dict[Source | None, Variant]:
    """By the source of the temperature. None is the head as it is."""
    memo, head, variants = fitted.study.memo, fitted.head, {}
    rows = fitted.split.rows(Role.TEST, Role.SHIFTED)
    for source in (None, *possible_sources(head)):
        fits = memo(fit_calibrations, head, source)
        answers = fitted.held_out if source == fitted.source else memo(predict, head, fits, rows)
        variants[source] = Variant(fits.final_fit.calibrator.temperature, answers)
    return variants


def section(fitted: Fitted) -> Section | None:
    sets, bins = Subsets(fitted.study), fitted.study.settings.confidence.bins
    variants = calibration_variants(fitted)
    served, raw = variants[fitted.source], variants[None]
    error, raw_error = (sets.main.calibration_error(one.answers) for one in (served, raw))
    if error is None or raw_error is None:
        return None
    out = Section("calibration", "Does its confidence hold?")
    out.say(
        f"Answers given with 80% confidence should be right 80% of the time. On {sets.main}, "
        f"confidence and accuracy are {points(error.value)} apart on average; chance alone would "
        f"give {points(error.floor)} with this many photos."
    )
    drawn = {"as served": served}
    out.small_print = ["Confidence is not corrected: that needs validation photos."]
    if fitted.calibrated:
        drawn["not corrected"] = raw
        out.small_print = [
            "Confidence is corrected (calibrated) by one number, the temperature, which is "
            f"{served.temperature:.3f} here. Without it the two would be {points(raw_error.value)} "
            "apart. No photo is judged by a temperature that it helped to set."
        ]
    for subset in filter(None, (sets.test, sets.shifted)):
        title = f"On {subset}; the dashed line is perfect"
        lines = [_reliability(subset, one.answers, bins, name) for name, one in drawn.items()]
        plot = Plot(title, lines, "confidence", "accuracy", x_percent=True, diagonal=True)
        out.plots.append(plot)

    about = (
        f"The mean gap is the expected calibration error (ECE) over {bins} equal bins of "
        "confidence. Log loss and the Brier score judge all of an answer's probabilities. Lower is "
        "better in each."
    )
    table = out.add_table("calibration", "Further measures of calibration", about=about)
    for subset in sets.labelled:
        for source, (temperature, answers) in variants.items():
            scaling = Term("raw", "not corrected")
            if source:
                shown = f"corrected on {photos_of(source)}"
                scaling = marked(f"from {source}", shown, source == fitted.source)
            given = answers.confidence[subset.rows], answers.correct[subset.rows]
            table.add(
                rows=subset,
                scaling=scaling,
                temperature=temperature,
                ece=subset.calibration_error(answers),
                debiased_rms=debiased_calibration_error(*given),
                mce=reliability(*given, bins).mce,
                nll=mean(-np.log(answers.label_probability[subset.rows]), subset.groups),
                brier=subset.mean(answers.brier),
            )
    return out


def _reliability(subset: Subset, answers: Predictions | Outcomes, bins: int, label: str) -> Series:
    """Accuracy against mean confidence. Bins of under ten rows are only noise to the eye."""
    correct, numbers = answers.correct, bin_numbers(answers.confidence, bins)
    by_bin = reliability(answers.confidence[subset.rows], correct[subset.rows], bins)
    drawn = by_bin.counts >= min(10, by_bin.counts.max())
    accuracies = [subset.where(numbers == number).rate(correct) for number in by_bin.bins[drawn]]
    return Series(by_bin.confidence[drawn].tolist(), accuracies, label=label)
