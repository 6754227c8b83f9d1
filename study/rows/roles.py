"""Give each row its role, its group and its fold."""

from collections import Counter

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Floats, Ints, Mask, Matrix, rows_by_value
from lastlayer.analysis.splitting import Keys, fold_positions, row_keys, scrambled
from lastlayer.cache import Cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.sampling import random_keys

from ..memo import Memo
from ..settings import Settings, unknown
from .corrections import RANDOM, Correction, class_number, read_corrections
from .groups import find_groups
from .home_splits import complete_splits, given_splits, leave_out_leaks
from .labels import aliased, home_source, label_rows
from .names import (
    ClassIndex,
)
from .notes import SplitNotes
from .split import Role, Split


def column(cache: Cache, name: str) -> pd.Series:
    if name not in cache.rows:
        raise unknown("column", name, cache.rows.columns)
    return cache.rows[name]


def assign_roles(
    cache: Cache, settings: Settings, features: Matrix, memo: Memo, tuned: bool = False
) -> tuple[Split, SplitNotes]:
    """`tuned` asks for splits that are fair to a fine-tuned model, even if this cache's is not."""
    rows, asked, notes = cache.rows, settings.splits, SplitNotes(home_source(cache, settings).name)
    corrections = read_corrections(settings.corrections, cache) if settings.corrections else {}
    given = aliased(rows["label"], settings.aliases)
    class_labels, roles, labels = label_rows(cache, settings, given, corrections, notes)
    index, at_home = ClassIndex(class_labels), (rows["source"] == notes.home).to_numpy()
    may_train = at_home | _learnt_from(cache, settings)
    taught, dropped = _correct(cache, corrections, index, roles, labels, may_train, notes)

    kinds = pd.factorize(given.where(given != "", rows["source"]), sort=True)[0]
    foreign = np.isin(roles, (Role.OUTSIDE, Role.UNSEEN))
    searched = np.where(foreign, len(class_labels) + kinds, labels)
    group = asked.group or ("group" if "group" in rows else None)
    names = None if group is None else column(cache, group).astype(str)
    copies, groups = find_groups(cache, features, searched, names, asked, notes, memo)

    home = at_home & (roles == Role.SHIFTED)
    roles[home] = given_splits(rows["split"][home], asked, notes)
    keys, tuned = random_keys(rows["digest"], settings.seed), tuned or cache.may_be_tuned
    seen, crossed = complete_splits(roles, labels, groups, keys, tuned, asked, notes)
    trains = _training_rows(roles, groups, may_train, notes)
    idle = [row for row in notes.corrected_rows if taught[row] >= 0 and not trains[row]]
    notes.idle_labels = dict(Counter(rows["source"].iloc[idle]))

    if crossed:  # the folds that a bare Classifier would make
        keys = memo(row_keys, features)
    keys = scrambled(keys, settings.seed)
    split = Split(
        classes=index.names,
        class_labels=class_labels,
        roles=roles,
        labels=labels,
        train_labels=np.where(trains, taught, -1),
        dropped=dropped,
        copies=copies,
        groups=groups,
        kinds=kinds,
        positions=_positions(np.where(trains, Role.TRAIN, roles), labels, groups, keys),
        keys=keys,
        training_seen=seen,
        cross_validated=crossed,
    )
    if (trains & (labels >= 0)).any() and (split.train_labels < 0).all():
        raise InputError("the corrections leave out every training photo")
    return split, notes


def _learnt_from(cache: Cache, settings: Settings) -> Mask:
    sources = [source.name for source in cache.sources]
    if strange := [name for name in settings.roles.learn_from if name not in sources]:
        raise unknown("source in learn_from", strange[0], sources)
    return cache.rows["source"].isin(settings.roles.learn_from).to_numpy()


def _correct(
    cache: Cache,
    corrections: dict[int, Correction],
    index: ClassIndex,
    roles: Ints,
    labels: Ints,
    may_train: Mask,
    notes: SplitNotes,
) -> tuple[Ints, Mask]:
    """Change `roles` and `labels` in place. Returns what each row would teach, and the dropped."""
    taught, dropped = labels.copy(), np.zeros(len(labels), bool)
    if not corrections:
        return taught, dropped
    sources = cache.rows["source"].to_numpy()
    waiting = roles == Role.UNLABELLED
    waiting[[row for row, one in corrections.items() if one.label and not one.checked]] = False
    # Where every unlabelled photo of a source got a label, nobody chose among them.
    unfinished = set(sources[waiting])
    for row, one in corrections.items():
        if roles[row] == Role.IGNORED:
            continue
        taught[row], dropped[row] = class_number(one, index), not one.label
        unlabelled = roles[row] == Role.UNLABELLED
        if taught[row] != labels[row] or labels[row] < 0:
            notes.corrected_rows.append(row)
        unpicked = unlabelled and not one.chosen and sources[row] not in unfinished
        if dropped[row]:
            roles[row] = Role.IGNORED if unlabelled else roles[row]
        elif one.chosen == RANDOM or unpicked:
            labels[row] = taught[row]
            roles[row] = Role.SHIFTED if taught[row] >= 0 else Role.OUTSIDE
        elif unlabelled and taught[row] >= 0 and may_train[row]:
            labels[row], roles[row] = taught[row], Role.PICKED
    return taught, dropped


def _training_rows(roles: Ints, groups: Ints, may_train: Mask, notes: SplitNotes) -> Mask:
    """Home's, and those picked or learnt from whose group is not held out. Marks further leaks."""
    held_out = np.isin(roles, (Role.VALIDATION, Role.TEST))
    more = np.isin(roles, (Role.PICKED, Role.SHIFTED)) & may_train
    trains = (roles == Role.TRAIN) | (more & ~np.isin(groups, groups[held_out]))
    shifted = (roles == Role.SHIFTED) & ~trains
    leave_out_leaks(roles, groups, shifted, trains | (roles == Role.VALIDATION), notes)
    return trains  # type: ignore[no-any-return]


def _positions(pools: Ints, labels: Ints, groups: Ints, keys: Keys) -> Floats:
    """Folds are made within each pool of rows."""
    positions = np.empty(len(pools))
    for rows in rows_by_value(pools):
        positions[rows] = fold_positions(labels[rows], groups[rows], keys[rows])
    return positions
