"""What the terminal, the page and the model card all say of a study's photos and its model."""

from lastlayer.analysis.risk_control import FAILURE_CHANCE, NEVER

from ..fit.fitted import Fitted, Gated
from ..fit.heads import HeadKind
from ..measure.accuracy import role_counts
from ..measure.audit import near_copies
from ..measure.findings import measure_findings
from ..rows.design import Role
from ..rows.study import Study
from .problems import find_problems, leak_notes
from .words import asked_percent, counted, joined, listed, percent

HEAD_TITLES = {
    HeadKind.OWN: "the backbone's own last layer",
    HeadKind.PROBE: "a new last layer trained on your photos (a probe)",
}
ROLE_MEANINGS = {
    Role.TRAIN: "to learn from",
    Role.VALIDATION: "to set confidence and thresholds",
    Role.TEST: "only to measure",
    Role.SHIFTED: "its classes, photographed elsewhere",
    Role.OUTSIDE: "none of its classes: to be refused",
    Role.UNSEEN: "related classes: neither right nor wrong",
    Role.UNLABELLED: "answered, but not scored",
    Role.IGNORED: "left out on request",
    Role.LEAKED: "left out: too like photos that it is fitted on",
}


def role_notes(study: Study) -> list[str]:
    decided = study.decisions
    notes = [
        f"{role.word.capitalize()} in {source}: {listed(names)}."
        for role, source, names in decided.foreign_classes
    ]
    if decided.unsplit_rows:
        notes.append(
            f"{decided.unsplit_rows:,} photos of {decided.home} have no split, and are trained on."
        )
    if decided.test_may_be_seen:
        notes.append(
            f"The test photos are drawn from all of {decided.home}. If your model was trained on "
            "those, its figures are too good: give the photos it never saw as a test split."
        )
    notes += _split_notes(study)
    if (copies := near_copies(study.design)).rows:
        notes.append(
            f"{copies.rows:,} photos are copies or near copies, in "
            f"{counted(len(copies.clusters), 'cluster')}. Each cluster stays together and counts "
            "as about one photo."
        )
    if decided.corrections is not None:
        changed = counted(len(decided.corrections.rows))
        notes.append(f"Corrections relabel or leave out {changed}. The splits are as without them.")
    return notes + leak_notes(study)


def _split_notes(study: Study) -> list[str]:
    design = study.design
    notes: list[str] = []
    for role, share, donor in study.decisions.made_splits:
        pool = "the photos left for training" if notes else "the photos given for training"
        notes.append(
            f"Plain split: {asked_percent(share)} of "
            f"{pool if donor == Role.TRAIN else f'the given {donor.word} photos'} were drawn at "
            f"random as {role.word} photos. The model does not learn from them."
        )
    if design.cross_validated:
        uses = {Role.TEST: "the test figures", Role.VALIDATION: "its confidence and thresholds"}
        notes.append(
            f"Cross-validated in {design.training_folds} folds: each training photo was judged by "
            "a model that did not see it, which gives "
            f"{joined([uses[role] for role in design.cross_validated])}. The exported model "
            "learns from all of them."
        )
    elif not notes and design.has(Role.TRAIN).any():
        notes.append(f"Plain split, as {study.decisions.home} gives it.")
    return notes


def roles_in_words(study: Study) -> str:
    lines = [
        f"{one.role.word:<11}{one.rows:>10,} photos {one.classes:>5,} classes  {one.source} "
        f"({ROLE_MEANINGS[one.role]})"
        for one in role_counts(study)
    ]
    return "\n  ".join(["Roles:", *lines, *role_notes(study)])


def served_in_words(fitted: Fitted) -> str:
    text = f"The model uses {HEAD_TITLES[fitted.head.kind]}."
    if fitted.calibrated is None:
        return f"{text} Without validation photos it refuses nothing, and its confidence is raw."
    if fitted.gate is None:
        return text
    text += f" Its gate, which refuses photos unlike any class, {gate_rule(fitted, fitted.gate)}."
    target = fitted.study.settings.confidence.max_error
    cutoff = fitted.policies.whole.min_confidence
    if target is None or cutoff == NEVER:
        return text
    return (
        f"{text} {review_rule(cutoff)}. It is {percent(1 - FAILURE_CHANCE, 0)} sure that at most "
        f"{asked_percent(target)} of the automatic answers are wrong."
    )


def review_rule(cutoff: float) -> str:
    if not cutoff:
        return "No answer needs to go to a person"
    return f"Answers under {percent(cutoff)} confidence go to a person"


def gate_rule(fitted: Fitted, gate: Gated) -> str:
    level = percent(gate.threshold.whole.level)
    if fitted.study.settings.gate.max_outside is not None:
        return f"is set to accept at most {level} of outside photos"
    elsewhere = ", from elsewhere too" if gate.calibrated.role == Role.SHIFTED else ""
    return f"is set to accept {level} of photos of its classes{elsewhere}"


def served_warnings(fitted: Fitted) -> list[str]:
    """Failed budgets and serious findings, for a caller that has measured nothing yet."""
    return [problem.text for problem in find_problems(measure_findings(fitted))]
