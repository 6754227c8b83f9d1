"""What each photo was used for, and how the splits were made."""

import pandas as pd

from lastlayer.analysis.core.arrays import Ints, rows_by_value

from ..fitted import Fitted
from ..privacy import public_recipe
from ..results.document import Row, Section
from ..results.words import asked_percent, counted, joined, listed
from ..rows.photo_names import label_names
from ..rows.split import Role
from ..rows.study import Study
from .copies import copy_clusters
from .steps import learn_from
from .subsets import photos_of

_MANY_LEAKS = 0.05  # a few copies are routine; many mean that the split itself is unsound
_MEANINGS = {
    Role.TRAIN: "to learn from",
    Role.VALIDATION: "to set confidence and thresholds",
    Role.TEST: "only to measure",
    Role.SHIFTED: "its classes, photographed elsewhere",
    Role.OUTSIDE: "none of its classes: to be refused",
    Role.UNSEEN: "related classes: neither right nor wrong",
    Role.UNLABELLED: "answered, but not scored",
    Role.IGNORED: "left out on request",
    Role.LEAKED: "left out: too like photos that it is fitted on",
    Role.PICKED: "labelled as the model asked: only to learn from",
}


def section(fitted: Fitted) -> Section:
    study, cache = fitted.study, fitted.study.cache
    out = Section("rows", "How the photos were used", small_print=role_notes(study))
    out.say(
        f"The backbone ({public_recipe(cache.provenance.recipe).model}) turned each of "
        f"{counted(len(cache.rows))} into {study.features.shape[1]:,} numbers. The "
        f"classes, {len(study.split.classes):,} in all, are those of {study.notes.home}."
    )
    out.add_table("roles", "What each photo is for", _counts(study), unfolded=True)
    out.notes = _worth_knowing(study)
    if len(cache.skipped):
        absent = int((cache.skipped["reason"] == "absent").sum())
        out.small_print.append(
            f"Photos that are listed but not in the cache: {absent:,} absent and "
            f"{len(cache.skipped) - absent:,} unreadable. tables/skipped.csv names them."
        )
    return out


def _counts(study: Study) -> list[Row]:
    sources, names = pd.factorize(study.cache.rows["source"], sort=True)
    roles, labels = study.split.roles, label_names(study.cache.rows, study.split)
    return [
        {
            "source": str(names[sources[rows[0]]]),
            "role": Role(roles[rows[0]]).word,
            "rows": len(rows),
            "classes": len(set(labels[rows].tolist()) - {""}),
            "meaning": _meaning(study, rows),
        }
        for rows in rows_by_value(roles * len(names) + sources)
    ]


def _meaning(study: Study, rows: Ints) -> str:
    role = Role(study.split.roles[rows[0]])
    if role == Role.SHIFTED and (study.split.train_labels[rows] >= 0).any():
        return "a later source, to learn from and to set thresholds"
    return _MEANINGS[role]


def roles_in_words(study: Study) -> str:
    line = "{role:<11}{rows:>10,} photos {classes:>5,} classes  {source} ({meaning})"
    return "\n  ".join(["Roles:", *map(line.format_map, _counts(study)), *role_notes(study)])


def role_notes(study: Study) -> list[str]:
    decided = study.notes
    notes = [
        f"{role.word.capitalize()} in {source}: {listed(names)}."
        for role, source, names in decided.foreign_classes
    ]
    if decided.unsplit_rows:
        notes.append(
            f"It trains on {counted(decided.unsplit_rows)} of {decided.home} without a split."
        )
    if decided.test_may_be_seen:
        notes.append(
            f"The test photos are drawn from all of {decided.home}. If your model was trained on "
            "those, its figures are too good: give the photos it never saw as a test split."
        )
    notes += _split_notes(study)
    if clusters := copy_clusters(study.split):
        notes.append(
            f"Copies or near copies: {counted(sum(map(len, clusters)))}, in "
            f"{counted(len(clusters), 'cluster')}. Each cluster stays together and counts as about "
            "one photo."
        )
    if decided.rows_in_runs:
        notes.append(
            f"{decided.rows_in_runs:,} photos lie in runs of like photos in file order, as video "
            "frames do. A run stays in one fold and counts for less than its photos. If they are "
            "unrelated, set near_copies = false under [splits]."
        )
    if decided.groups_restart:
        notes.append("Group ids start again in each source, so each source's are taken apart.")
    if decided.corrected_rows:
        notes.append(f"Corrections relabel or leave out {counted(len(decided.corrected_rows))}.")
    if idle := decided.idle_labels.get(decided.home):
        notes.append(
            f"Of your labels, {counted(idle, 'trains', 'train')} nothing: those photos are kept "
            "for measuring."
        )
    return notes + _partial_search(study) + leak_notes(study)


def _partial_search(study: Study) -> list[str]:
    if (searched := study.notes.searched_rows) is None:
        return []
    return [
        f"Only {searched:,} photos were searched for copies and runs. If others are related, the "
        "figures are too good: give a group column."
    ]


def _worth_knowing(study: Study) -> list[str]:
    held_out = study.split.has(Role.VALIDATION, Role.TEST, Role.SHIFTED, Role.LEAKED).sum()
    notes = leak_notes(study) if sum(study.notes.leaked.values()) > _MANY_LEAKS * held_out else []
    for source, count in study.notes.idle_labels.items():
        if step := learn_from(study, [source]):
            notes.append(
                f"You labelled {counted(count)} of {source}, and those train nothing. {step.text}"
            )
    return notes


def leak_notes(study: Study) -> list[str]:
    return [
        f"Of the {photos_of(role)}, {counted(count, 'is', 'are')} left out: each is a near copy of "
        "a photo that the model is fitted on, or in its group, and would flatter it. "
        "tables/predictions.csv calls them leaked."
        for role, count in study.notes.leaked.items()
    ]


def _split_notes(study: Study) -> list[str]:
    split = study.split
    notes: list[str] = []
    for role, share, donor in study.notes.made_splits:
        pool = "the photos left for training" if notes else "the photos given for training"
        notes.append(
            f"Plain split: {asked_percent(share)} of "
            f"{pool if donor == Role.TRAIN else f'the given {donor.word} photos'} were drawn at "
            f"random as {role.word} photos. The model does not learn from them."
        )
    if split.cross_validated:
        uses = {Role.TEST: "the test figures", Role.VALIDATION: "its confidence and thresholds"}
        notes.append(
            f"Cross-validated in {study.data.n_folds} folds: each training photo was judged by "
            "a model that did not see it, which gives "
            f"{joined([uses[role] for role in split.cross_validated])}. The exported model "
            "learns from all of them."
        )
    elif not notes and split.has(Role.TRAIN).any():
        notes.append(f"Plain split, as {study.notes.home} gives it.")
    if learnt_from := study.settings.roles.learn_from:
        notes.append(
            f"It also learns from {joined(list(learnt_from))}, measured by cross-validation."
        )
    return notes
