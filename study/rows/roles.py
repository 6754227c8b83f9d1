"""Give each row its role, its group and its fold."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from lastlayer.analysis.core.arrays import Floats, Ints, Mask, Matrix, rows_by_value
from lastlayer.analysis.core.splitting import Keys, fold_positions, row_keys, scrambled
from lastlayer.cache import Cache
from lastlayer.cache.errors import InputError

from ..memo import Memo
from ..settings import Settings, unknown
from .corrections import RANDOM, Correction, class_number, read_corrections
from .groups import with_groups
from .home_splits import given_splits, leave_out_leaks, with_missing_splits
from .labels import label_rows
from .names import ClassIndex
from .split import Role, Split, SplitNotes


def assign_roles(
    cache: Cache, settings: Settings, features: Matrix, memo: Memo, tuned: bool = False
) -> tuple[Split, SplitNotes]:
    """`tuned` asks for splits that are fair to a fine-tuned model, even if this cache's is not."""
    _check_names(cache, settings)
    rows, asked = cache.rows, settings.splits
    notes = SplitNotes(settings.roles.home or cache.sources[0].name)
    corrections = read_corrections(settings.corrections, cache) if settings.corrections else {}
    split = label_rows(cache, settings, corrections, notes)
    may_train = rows["source"].isin([notes.home, *settings.roles.learn_from]).to_numpy()
    if corrections:
        _correct(split, corrections, rows["source"], may_train, notes)
    split = with_groups(split, rows, features, asked, notes, memo)

    home = (rows["source"] == notes.home).to_numpy() & (split.roles == Role.SHIFTED)
    split.roles[home] = Role.TRAIN if asked.remake else given_splits(rows["split"][home], notes)
    split = with_missing_splits(split, tuned or cache.may_be_tuned, asked, notes, memo)

    trains = _training_rows(split, may_train, notes)
    idle = [row for row in notes.corrected_rows if split.train_labels[row] >= 0 and not trains[row]]
    notes.idle_labels = dict(Counter(rows["source"].iloc[idle]))
    split.train_labels[~trains] = -1
    if (trains & (split.labels >= 0)).any() and (split.train_labels < 0).all():
        raise InputError("the corrections leave out every training photo")

    # Cross-validation uses the folds that a bare Classifier would make.
    keys = memo(row_keys, features) if split.cross_validated else split.keys
    keys, pools = scrambled(keys, settings.seed), np.where(trains, Role.TRAIN, split.roles)
    positions = memo(_fold_positions, pools, split.labels, split.groups, keys)
    return replace(split, keys=keys, positions=positions), notes


def _check_names(cache: Cache, settings: Settings) -> None:
    """Stop at a source or a column that the settings name and the cache lacks."""
    sources = [source.name for source in cache.sources]
    for name in filter(None, [settings.roles.home, *settings.roles.learn_from]):
        if name not in sources:
            raise unknown("source", name, sources)
    for name in [*filter(None, [settings.splits.group]), *settings.slices, *settings.gate.recheck]:
        if name not in cache.rows:
            raise unknown("column", name, cache.rows.columns)


def _correct(
    split: Split,
    corrections: dict[int, Correction],
    sources: pd.Series,
    may_train: Mask,
    notes: SplitNotes,
) -> None:
    """Change the arrays of `split` in place."""
    roles, labels, index = split.roles, split.labels, ClassIndex(split.class_labels)
    waiting = roles == Role.UNLABELLED
    waiting[[row for row, one in corrections.items() if one.label and not one.checked]] = False
    # Where every unlabelled photo of a source got a label, nobody chose among them.
    is_complete = ~sources.isin(sources[waiting].unique()).to_numpy()
    for row, one in corrections.items():
        if roles[row] == Role.IGNORED:
            continue
        number, unlabelled = class_number(one, index), roles[row] == Role.UNLABELLED
        split.train_labels[row], split.dropped[row] = number, not one.label
        if number != labels[row] or labels[row] < 0:
            notes.corrected_rows.append(row)
        if not one.label:
            roles[row] = Role.IGNORED if unlabelled else roles[row]
        elif one.chosen == RANDOM or (unlabelled and not one.chosen and is_complete[row]):
            labels[row], roles[row] = number, Role.SHIFTED if number >= 0 else Role.OUTSIDE
        elif unlabelled and number >= 0 and may_train[row]:
            labels[row], roles[row] = number, Role.PICKED


def _training_rows(split: Split, may_train: Mask, notes: SplitNotes) -> Mask:
    """Home's, and those picked or learnt from whose group is not held out. Marks further leaks."""
    roles, groups = split.roles, split.groups
    held_out = np.isin(roles, (Role.VALIDATION, Role.TEST))
    more = np.isin(roles, (Role.PICKED, Role.SHIFTED)) & may_train
    trains: Mask = (roles == Role.TRAIN) | (more & ~np.isin(groups, groups[held_out]))
    shifted = (roles == Role.SHIFTED) & ~trains
    leave_out_leaks(split, shifted, trains | (roles == Role.VALIDATION), notes)
    return trains


def _fold_positions(pools: Ints, labels: Ints, groups: Ints, keys: Keys) -> Floats:
    """Folds are made within each pool of rows."""
    positions = np.empty(len(pools))
    for rows in rows_by_value(pools):
        positions[rows] = fold_positions(labels[rows], groups[rows], keys[rows])
    return positions
