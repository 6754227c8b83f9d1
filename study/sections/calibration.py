"""Whether an answer's confidence is its chance of being right."""

from typing import NamedTuple

import numpy as np

from lastlayer.analysis import calibration
from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.calibration_rows import Source, fit_calibrations, possible_sources
from lastlayer.analysis.held_out import Outcomes, Predictions, predict

from ..fitted import Fitted
from ..rows.split import Role, Split
from .document import Plot, Row, Section, Series, Table, Term, series
from .subsets import labelled_subsets, main_subset
from .words import marked, photos_of, points, term

_HEADINGS = {
    "scaling": "Confidence",
    "ece": "Mean gap",
    "debiased_rms": "Root-mean-square gap, less chance",
    "mce": "Largest gap",
    "nll": "Log loss",
}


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
    split, bins = fitted.split, fitted.study.settings.confidence.bins
    served = fitted.source
    variants, main = calibration_variants(fitted), main_subset(split)
    rows: list[Row] = []
    errors, plots = {}, []
    for subset, mask in labelled_subsets(fitted.study).items():
        for source, (temperature, answers) in variants.items():
            given = answers.confidence[mask], answers.correct[mask]
            errors[subset, source] = calibration.calibration_error(*given, bins, split.groups[mask])
            scaling = Term("raw", "not corrected")
            if source is not None:
                scaling = marked(
                    f"from {source}", f"corrected on {photos_of(source)}", source == served
                )
            log_loss = -np.log(np.where(mask, answers.label_probability, 1))
            rows.append(
                {
                    "rows": term(subset),
                    "scaling": scaling,
                    "temperature": temperature,
                    "ece": errors[subset, source],
                    "debiased_rms": calibration.debiased_calibration_error(*given),
                    "mce": calibration.reliability(*given, bins).mce,
                    "nll": split.mean(log_loss, mask),
                    "brier": split.mean(answers.brier, mask),
                }
            )
        if subset.source is None:
            labels = {served: "as served"} | ({None: "not corrected"} if served else {})
            curves = [
                _reliability(name, split, variants[r].answers, mask, bins)
                for r, name in labels.items()
            ]
            title = f"On {subset.photos}; the dashed line is perfect"
            plots.append(
                Plot(
                    title,
                    curves,
                    x_label="confidence",
                    y_label="accuracy",
                    x_percent=True,
                    diagonal=True,
                )
            )
    if not (error := errors.get((main, served))) or not (raw := errors[main, None]):
        return None
    note = "Confidence is not corrected: that needs validation photos."
    if served is not None:
        note = (
            "Confidence is corrected (calibrated) by one number, the temperature, which is "
            f"{variants[served].temperature:.3f} here. Without it the two would be "
            f"{points(raw.value)} apart. No photo is judged by a temperature that it helped to set."
        )
    about = (
        f"The mean gap is the expected calibration error (ECE) over {bins} equal bins of "
        "confidence. Log loss and the Brier score judge all of an answer's probabilities. Lower is "
        "better in each."
    )
    caption, plain = "Further measures of calibration", ("temperature", "nll", "brier")
    return Section(
        "calibration",
        "Does its confidence hold?",
        f"Answers given with 80% confidence should be right 80% of the time. On {main.photos}, "
        f"confidence and accuracy are {points(error.value)} apart on average; chance alone would "
        f"give {points(error.floor)} with this many photos.",
        plots=plots,
        tables=[Table("calibration", caption, rows, plain=plain, about=about, headings=_HEADINGS)],
        notes=[note],
    )


def _reliability(
    label: str, split: Split, answers: Predictions | Outcomes, mask: Mask, bins: int
) -> Series:
    """Accuracy against mean confidence. Bins of under ten rows are only noise to the eye."""
    by_bin = calibration.reliability(answers.confidence[mask], answers.correct[mask], bins)
    drawn = by_bin.counts >= min(10, by_bin.counts.max())
    numbers = calibration.bin_numbers(answers.confidence, bins)
    accuracies = [split.rate(answers.correct, mask & (numbers == n)) for n in by_bin.bins[drawn]]
    return series(label, by_bin.confidence[drawn].tolist(), accuracies)
