"""What the terminal, the page and the model card all say of a study."""

from lastlayer.analysis.gates import METHODS
from lastlayer.analysis.temperature import MIN_OF_EACH_OUTCOME

from ..fit.fitted import Fitted, Gated
from ..fit.heads import HeadKind
from ..measure.accuracy import role_counts
from ..rows.study import Study
from .words import percent

HEAD_TITLES = {HeadKind.OWN: "the backbone's own rows", HeadKind.PROBE: "the probe"}
TITLES = {
    "shifted_accuracy": "Accuracy on shifted photos",
    "test_accuracy": "Accuracy on the home test",
    "shifted_ece": "ECE on shifted photos, as served",
    "test_ece_served": "ECE on the home test, as served",
    "shifted_accepted": "Shifted photos accepted",
    "test_accepted": "Home test photos accepted",
    "outside_accepted": "Outside photos accepted",
    "small_accepted": "Small subjects accepted",
    "unseen_accepted": "Unseen classes accepted",
    "unlabelled_accepted": "Unlabelled photos accepted",
    "shared_accuracy": "Home accuracy on the shifted classes",
    "source_gap": "Source gap",
    "test_ece": "Home ECE, validation temperature",
    "test_ece_raw": "Home ECE, unscaled",
}


def role_notes(study: Study) -> list[str]:
    decided, notes = study.decisions, []
    for role, source, names in decided.foreign_classes:
        more = f" and {len(names) - 12} more" if len(names) > 12 else ""
        notes.append(f"{role.word.capitalize()} in {source}: {', '.join(names[:12])}{more}.")
    if decided.unsplit_rows:
        notes.append(
            f"{decided.unsplit_rows:,} home rows have no split and count as training rows."
        )
    if decided.test_may_be_seen:
        notes.append(
            "The home splits are drawn from all home rows. If the model was trained on those, its "
            "home figures are too good: give the photos it never saw as a test split."
        )
    for role, share, donor in decided.made_splits:
        notes.append(f"The {role.word} rows are a seeded {share:.0%} of the {donor.word} rows.")
    return notes


def roles_in_words(study: Study) -> str:
    lines = [
        f"{one.role.word:<11}{one.rows:>10,} rows {one.classes:>5,} classes  {one.source}"
        for one in role_counts(study)
    ]
    return "\n  ".join(["Roles:", *lines, *role_notes(study)])


def served_in_words(fitted: Fitted) -> str:
    text, gate = f"Served: {HEAD_TITLES[fitted.head.kind]}", fitted.gate
    if fitted.calibrated is None:
        return f"{text}, with no temperature or gate, which need validation rows."
    temperature = fitted.policies.whole.calibrator.temperature
    text += f" at temperature {temperature:.3f}, set on {fitted.calibrated.role.word} rows"
    if gate is None:
        return f"{text}."
    return f"{text}; the {METHODS[gate.method].title} gate with {threshold_rule(fitted, gate)}."


def threshold_rule(fitted: Fitted, gate: Gated) -> str:
    limit, role = gate.threshold.whole, gate.calibrated.role
    if fitted.study.settings.gate.max_outside is not None:
        return f"the loosest threshold that accepts at most {percent(limit.level)} of outside rows"
    pooled = limit.n > len(fitted.design.rows(role))
    rows = "validation and out-of-fold training" if pooled else role.word
    return f"a threshold that accepts {percent(limit.level)} of {rows} rows"


def calibration_warnings(fitted: Fitted) -> list[str]:
    if not fitted.calibrated or (fit := fitted.calibrated.calibrations.whole).supported:
        return []
    cause = "the head scores their labels no higher than the other classes"
    if min(fit.right, fit.wrong) < MIN_OF_EACH_OUTCOME:
        cause = (
            f"they hold {fit.right} right and {fit.wrong} wrong answers, "
            f"and it takes {MIN_OF_EACH_OUTCOME} of each"
        )
    return [
        f"The {fitted.calibrated.role.word} rows cannot support calibration: {cause}. "
        "Confidence is softened to what these rows can show, and never sharpened."
    ]


def set_warnings(fitted: Fitted) -> list[str]:
    asked = fitted.study.settings.confidence.coverage
    if not fitted.calibrated or (got := fitted.calibrated.sets.whole).level >= asked:
        return []
    return [
        f"{got.n} rows are too few for {percent(asked)} prediction sets; these guarantee "
        f"{percent(got.level)}."
    ]


def threshold_warnings(fitted: Fitted) -> list[str]:
    asked, gate = fitted.study.settings.gate, fitted.gate
    if not gate or asked.max_outside or (got := gate.threshold.whole).level >= asked.accept:
        return []
    return [
        f"{got.n} rows are too few to promise {percent(asked.accept)} acceptance. The threshold is "
        f"their largest score, which guarantees {percent(got.level)}."
    ]


def served_warnings(fitted: Fitted) -> list[str]:
    return calibration_warnings(fitted) + set_warnings(fitted) + threshold_warnings(fitted)
