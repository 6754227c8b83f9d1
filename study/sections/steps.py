"""What a user can do to clear a "Not yet"."""

from collections.abc import Iterable

import numpy as np

from lastlayer.analysis.policy.risk_control import NEVER
from lastlayer.analysis.policy.verdict import ErrorShortfall, MissedShortfall, Shortfall

from ..fitted import Fitted
from ..results.document import Step
from ..rows.names import as_toml
from ..rows.second_looks import due_for_another_look
from ..rows.split import Role
from ..rows.study import Study
from .commands import label_command
from .heads import has_few_photos
from .subsets import Subset, Subsets
from .suspects import find_suspects

_MOSTLY_RUNS = (
    "Most photos lie in runs of like photos in file order, and each run is held out whole. Label "
    "photos of more scenes or, if they are unrelated, set near_copies = false under [splits]."
)


def in_study_file(line: str, table: str, then: str = "") -> Step:
    return Step(f"In a study file, set {line} under [{table}]. {then}".rstrip())


def more_labels(study: Study, why: str = "") -> Step:
    """why: a sentence, which the step then follows."""
    if study.split.has(Role.UNLABELLED).any():
        return Step(f"{why} Label more photos.".lstrip(), label_command(study))
    return Step(f"{why} Add photos with labels, and extract again.".lstrip())


def better_model(study: Study, why: str = "") -> Step:
    if 2 * study.notes.rows_in_runs > len(study.cache.rows):
        return Step(f"{why} {_MOSTLY_RUNS}".lstrip())
    if study.split.has(Role.UNLABELLED).any() or has_few_photos(study):
        return more_labels(study, why)
    return Step(f"{why} Extract the photos with another backbone, such as dinov2.".lstrip())


def learn_from(study: Study, sources: Iterable[str]) -> Step | None:
    """None if the model learns from all of `sources` already."""
    if not (new := [name for name in sources if name not in study.notes.training_sources]):
        return None
    names = ", ".join(map(as_toml, [*study.settings.roles.learn_from, *new]))
    return in_study_file(f"learn_from = [{names}]", "roles")


def for_broken_promise(subset: Subset, sets: Subsets) -> Step:
    """The thresholds were set on photos that are unlike those of `subset`."""
    study = subset.study
    if subset == sets.outside:
        return Step("Add outside photos of more kinds, and extract again.")
    if subset == sets.test and not study.split.cross_validated:
        return in_study_file("remake = true", "splits", "That mixes them with the other photos.")
    return learn_from(study, subset.by_source()) or more_labels(study)


def for_shortfall(fitted: Fitted, shortfall: Shortfall) -> Step:
    study = fitted.study
    if isinstance(shortfall, MissedShortfall) and shortfall.provable:
        classes, asked = fitted.split.classes, fitted.policy.targets.max_missed
        limits = asked | {shortfall.label: shortfall.provable}
        line = ", ".join(f"{as_toml(classes[label])} = {at:g}" for label, at in limits.items())
        setting = in_study_file(f"max_missed = {{ {line} }}", "confidence")
        return Step(f"{shortfall.step} {setting.text}")
    if isinstance(shortfall, ErrorShortfall):
        if step := _second_look(fitted):
            return step
        if shortfall.related and study.notes.rows_in_runs:
            how = "To do so, set near_copies = false under [splits] in a study file."
            return Step(f"{shortfall.step} {how}")
    only_tested = study.split.has(Role.TEST).any() and not study.split.cross_validated
    if only_tested and not fitted.calibrated:
        return in_study_file("remake = true", "splits", "Some test photos then set its thresholds.")
    if shortfall.more_rows or not fitted.calibrated:
        return Step(shortfall.step, more_labels(study).command)
    return better_model(study, shortfall.step)


def _second_look(fitted: Fitted) -> Step | None:
    """If the error target could be promised but for suspect labels that `label` will ask about."""
    held_out = fitted.held_out
    due = due_for_another_look(fitted.study, held_out.predicted, held_out.confidence)
    if not len(due) or not len(suspects := np.intersect1d(find_suspects(fitted).rows, due)):
        return None
    if fitted.policy.cutoff_if_right(suspects).value == NEVER:
        return None
    text = "Mending a few wrong labels may be enough. The label command asks for a second look."
    return Step(text, label_command(fitted.study))
