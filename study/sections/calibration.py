"""Whether an answer's confidence is its chance of being right."""

from typing import NamedTuple

import numpy as np

from lastlayer.analysis import calibration
from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.cross_fitting import CrossFit
from lastlayer.analysis.temperature import Calibration

from ..fit.confidence import calibration_roles, fit_calibrators
from ..fit.fitted import Fitted, unscaled
from ..fit.heads import Head
from ..fit.outcomes import Beliefs, believe
from ..rows.design import Design, Role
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
    beliefs: Beliefs


def calibration_variants(fitted: Fitted) -> dict[Role | None, Variant]:
    """By the role whose rows set the temperature. None is the head as it is."""
    memo, head, variants = fitted.study.memo, fitted.head, {}
    served = fitted.calibrated.role if fitted.calibrated else None
    for role in (None, *calibration_roles(fitted.design)):
        fits = unscaled(fitted.design) if role is None else memo(fit_calibrators, head, role)
        beliefs = fitted.judged if role == served else memo(_reported_beliefs, head, role, fits)
        variants[role] = Variant(fits.whole.calibrator.temperature, beliefs)
    return variants


def _reported_beliefs(head: Head, _: Role | None, fits: CrossFit[Calibration]) -> Beliefs:
    return believe(head, fits, head.examples.design.rows(Role.TEST, Role.SHIFTED))


def section(fitted: Fitted) -> Section | None:
    design, bins = fitted.design, fitted.study.settings.confidence.bins
    served = fitted.calibrated.role if fitted.calibrated else None
    variants, main = calibration_variants(fitted), main_subset(design)
    rows: list[Row] = []
    errors, plots = {}, []
    for subset, mask in labelled_subsets(fitted.study).items():
        for role, (temperature, answers) in variants.items():
            given = answers.confidence[mask], answers.correct[mask]
            errors[subset, role] = calibration.calibration_error(*given, bins, design.units[mask])
            scaling = Term("raw", "not corrected")
            if role is not None:
                scaling = marked(
                    f"from {role.word}", f"corrected on {photos_of(role)}", role == served
                )
            log_loss = -np.log(np.where(mask, answers.label_probability, 1))
            rows.append(
                {
                    "rows": term(subset),
                    "scaling": scaling,
                    "temperature": temperature,
                    "ece": errors[subset, role],
                    "debiased_rms": calibration.debiased_calibration_error(*given),
                    "mce": calibration.reliability(*given, bins).mce,
                    "nll": design.mean(log_loss, mask),
                    "brier": design.mean(answers.brier, mask),
                }
            )
        if subset.source is None:
            labels = {served: "as served"} | ({None: "not corrected"} if served else {})
            curves = [
                _reliability(name, design, variants[r].beliefs, mask, bins)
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


def _reliability(label: str, design: Design, answers: Beliefs, mask: Mask, bins: int) -> Series:
    """Accuracy against mean confidence. Bins of under ten rows are only noise to the eye."""
    by_bin = calibration.reliability(answers.confidence[mask], answers.correct[mask], bins)
    drawn = by_bin.counts >= min(10, by_bin.counts.max())
    numbers = calibration.bin_numbers(answers.confidence, bins)
    accuracies = [design.rate(answers.correct, mask & (numbers == n)) for n in by_bin.bins[drawn]]
    return series(label, by_bin.confidence[drawn].tolist(), accuracies)
