"""What the terminal, the page and the model card all say of a study."""

import math

from lastlayer.analysis.conformal import rows_needed
from lastlayer.analysis.gates import METHODS
from lastlayer.analysis.risk_control import FAILURE_CHANCE, NEVER
from lastlayer.analysis.temperature import MIN_OF_EACH_OUTCOME

from ..fit.fitted import Fitted, Gated
from ..fit.heads import HeadKind
from ..measure.accuracy import role_counts
from ..measure.audit import near_copies
from ..measure.promises import classes_with_few_photos
from ..rows.design import Role
from ..rows.study import Study
from .words import listed, percent

HEAD_TITLES = {HeadKind.OWN: "the backbone's own rows", HeadKind.PROBE: "the probe"}
TITLES = {
    "shifted_accuracy": "Accuracy on shifted photos",
    "test_accuracy": "Accuracy on the home test",
    "balanced_accuracy": "Balanced accuracy, class by class",
    "automatic_share": "Answered automatically",
    "automatic_error": "Wrong among automatic answers",
    "set_coverage": "Prediction sets that hold the class",
    "shifted_ece": "ECE on shifted photos, as served",
    "test_ece_served": "ECE on the home test, as served",
    "shifted_accepted": "Shifted photos accepted",
    "test_accepted": "Home test photos accepted",
    "outside_accepted": "Outside photos accepted",
    "small_accepted": "Small subjects accepted",
    "unseen_accepted": "Unseen classes accepted",
    "unlabelled_accepted": "Unlabelled photos accepted",
    "shared_accuracy": "Home accuracy in the shifted class mix",
    "source_gap": "Source gap",
    "test_ece": "Home ECE, validation temperature",
    "test_ece_raw": "Home ECE, unscaled",
}


def role_notes(study: Study) -> list[str]:
    decided, notes = study.decisions, []
    for role, source, names in decided.foreign_classes:
        notes.append(f"{role.word.capitalize()} in {source}: {listed(names)}.")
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
        notes.append(
            f"A random {share:.0%} of the {donor.word} photos were set aside for {role.word}."
        )
    if crossed := study.design.cross_validated:
        uses = {
            Role.TEST: "the home test figures",
            Role.VALIDATION: "the temperature and thresholds",
        }
        notes.append(
            f"Cross-validated in {study.design.training_folds} folds: each training photo was "
            "judged by a model that did not see it, which gives "
            f"{' and '.join(uses[r] for r in crossed)}. The exported model learns from all of "
            "them."
        )
    if (copies := near_copies(study.design)).rows:
        notes.append(
            f"{copies.rows:,} photos are copies or near copies, in {len(copies.clusters):,} "
            "clusters. Each cluster stays together and counts as about one photo."
        )
    return notes + leak_warnings(study)


def leak_warnings(study: Study) -> list[str]:
    return [
        f"{count:,} {role.word} photos are left out: each is a near copy of a photo that the "
        "model is fitted on, or in its group, and would flatter it. tables/predictions.csv calls "
        "them leaked."
        for role, count in study.decisions.leaked.items()
    ]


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
    text += f"; the {METHODS[gate.method].title} gate with {threshold_rule(fitted, gate)}."
    target, cutoff = (
        fitted.study.settings.confidence.max_error,
        fitted.policies.whole.min_confidence,
    )
    if target is None or cutoff == NEVER:
        return text
    review = (
        f"Answers under {percent(cutoff)} confidence go to review"
        if cutoff
        else "No answer needs review"
    )
    return (
        f"{text} {review}: at most {percent(target)} of the automatic ones are wrong, with "
        f"{percent(1 - FAILURE_CHANCE, 0)} confidence."
    )


def threshold_rule(fitted: Fitted, gate: Gated) -> str:
    limit, role = gate.threshold.whole, gate.calibrated.role
    if fitted.study.settings.gate.max_outside is not None:
        return f"the loosest threshold that accepts at most {percent(limit.level)} of outside rows"
    rows = "shifted and home" if role == Role.SHIFTED else "held-out home"
    return f"a threshold that accepts {percent(limit.level)} of {rows} rows"


def calibration_warnings(fitted: Fitted) -> list[str]:
    if not fitted.calibrated or (fit := fitted.calibrated.calibrations.whole).supported:
        return []
    cause = "the head scores their labels no higher than the other classes"
    if min(fit.right, fit.wrong) < MIN_OF_EACH_OUTCOME:
        cause = f"they hold {fit.right} right and {fit.wrong} wrong answers"
    return [
        f"The {fitted.calibrated.role.word} rows cannot support calibration: {cause}. "
        "Confidence is softened to what these rows can show, and never sharpened."
    ]


def _short_of(got: float, asked: float) -> str:
    """Rounded down, so that it never reads as the figure that was asked for."""
    return f"{percent(math.floor(1000 * got) / 1000)}, not {percent(asked)}"


def set_warnings(fitted: Fitted) -> list[str]:
    asked = fitted.study.settings.confidence.coverage
    if not fitted.calibrated or (got := fitted.calibrated.limits.whole.sets).level >= asked:
        return []
    return [
        f"The prediction sets can promise {_short_of(got.level, asked)}: a refused photo gets no "
        f"set, and {got.n:,} photos set their threshold."
    ]


def threshold_warnings(fitted: Fitted) -> list[str]:
    asked, gate = fitted.study.settings.gate, fitted.gate
    if not gate or asked.max_outside or (got := gate.threshold.whole).level >= asked.accept:
        return []
    return [
        f"The gate can promise to accept {_short_of(got.level, asked.accept)}: that takes "
        f"{rows_needed(asked.accept)} independent photos or groups, and the {got.n:,} held-out "
        f"photos amount to {got.level / (1 - got.level):.0f}."
    ]


def target_warnings(fitted: Fitted) -> list[str]:
    target = fitted.study.settings.confidence.max_error
    if not (fitted.calibrated and target) or fitted.policies.whole.min_confidence != NEVER:
        return []
    more = fitted.calibrated.limits.whole.cutoffs[target].more_rows
    return [
        f"At most {percent(target)} wrong cannot be promised at any confidence, so no answer is "
        f"automatic: every accepted photo goes to review. It takes {what_a_target_needs(more)}."
    ]


def what_a_target_needs(more_photos: int | None) -> str:
    return f"about {more_photos:,} more labelled photos" if more_photos else "a more accurate model"


def class_remarks(fitted: Fitted) -> tuple[list[str], list[str]]:
    """Notes and warnings on classes whose photos are too few for a promise of their own."""
    if fitted.calibrated is None:
        return [], []
    needed, few, at_risk = classes_with_few_photos(fitted, fitted.calibrated)

    def remark(labels: list[int], most: int) -> str:
        names = listed([fitted.design.classes[label] for label in labels], most)
        return (
            f"Too few photos to promise acceptance and set coverage class by class for {names}. "
            f"That takes {needed} held-out photos or groups of a class; until then both hold on "
            "average."
        )

    others = [label for label in few if label not in at_risk]
    return [remark(others, 30)] if others else [], [
        remark(at_risk, len(at_risk))
    ] if at_risk else []


def served_warnings(fitted: Fitted) -> list[str]:
    kinds = (target_warnings, calibration_warnings, set_warnings, threshold_warnings)
    return [*(text for kind in kinds for text in kind(fitted)), *class_remarks(fitted)[1]]
