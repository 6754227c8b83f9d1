"""Warnings, for the report and the model card, of promises that the rows are too few to keep."""

from lastlayer.analysis.temperature import MIN_OF_EACH_OUTCOME

from .document import percent
from .study import Study


def calibration_warnings(study: Study) -> list[str]:
    if study.basis is None or (fitted := study.scalings[study.basis.word].calibration).supported:
        return []
    cause = "the head scores their labels no higher than the other classes"
    if min(fitted.right, fitted.wrong) < MIN_OF_EACH_OUTCOME:
        cause = (
            f"they hold {fitted.right} right and {fitted.wrong} wrong answers, "
            f"and it takes {MIN_OF_EACH_OUTCOME} of each"
        )
    return [
        f"The {study.basis.word} rows cannot support calibration: {cause}. "
        "Confidence is softened to what these rows can show, and never sharpened."
    ]


def set_warnings(study: Study) -> list[str]:
    asked = study.settings.confidence.coverage
    if study.basis is None or (got := study.sets[study.basis.word]["LAC"].threshold).level >= asked:
        return []
    return [
        f"{got.n} rows are too few for {percent(asked)} prediction sets; these guarantee "
        f"{percent(got.level)}."
    ]


def threshold_warnings(study: Study) -> list[str]:
    asked, cut = study.settings.gate.accept, study.cut
    if cut is None or cut.level is None or cut.level >= asked:
        return []
    return [
        f"{cut.n} rows are too few to promise {percent(asked)} acceptance. The threshold is their "
        f"largest score, which guarantees {percent(cut.level)}."
    ]


def served_warnings(study: Study) -> list[str]:
    return calibration_warnings(study) + set_warnings(study) + threshold_warnings(study)
