"""Give each row its role, its group and its fold."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from lastlayer.analysis.core.arrays import Floats, Ints, Mask, Matrix, rows_by_value
from lastlayer.analysis.core.data import without_middle
from lastlayer.analysis.core.splitting import Keys, fold_positions, row_keys, scrambled
from lastlayer.cache import Cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.label_history import NO_CLASS, Standing
from lastlayer.cache.label_store import Chosen
from lastlayer.cache.records import ADDED
from lastlayer.cache.sampling import drawing_order

from ..memo import Memo
from ..settings import Settings, unknown
from .groups import with_groups
from .home_splits import given_splits, leave_out_leaks, with_missing_splits
from .labels import label_rows
from .split import Role, Split, SplitNotes
from .testimony import Testimony

# Disputed photos are mostly ones that the model got wrong, so leaving out many would flatter it.
_MOST_UNDECIDED_SHARE = 0.02


def assign_roles(
    cache: Cache, settings: Settings, features: Matrix, memo: Memo, tuned: bool = False
) -> tuple[Split, SplitNotes]:
    """`tuned` asks for splits that are fair to a fine-tuned model, even if this cache's is not."""
    _check_names(cache, settings)
    rows, asked = cache.rows, settings.splits
    notes = SplitNotes(settings.roles.home or cache.sources[0].name)
    split = label_rows(cache, settings, Testimony(cache, settings), notes)
    notes.pile = split.roles == Role.UNLABELLED
    added = [source.name for source in cache.sources if source.layout == ADDED]
    notes.training_sources = [notes.home, *settings.roles.learn_from, *added]
    may_train = rows["source"].isin(notes.training_sources).to_numpy()
    relabelled = _apply_standings(split, rows, may_train, notes) if notes.standings else []
    split = with_groups(split, rows, without_middle(features, cache.n_middle), asked, notes, memo)

    home = (rows["source"] == notes.home).to_numpy() & (split.roles == Role.SHIFTED)
    split.roles[home] = Role.TRAIN if asked.remake else given_splits(rows["split"][home], notes)
    split = with_missing_splits(split, tuned or cache.may_be_tuned, asked, notes, memo)

    trains = _training_rows(split, may_train, notes)
    idle = [row for row in relabelled if split.train_labels[row] >= 0 and not trains[row]]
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


def _apply_standings(
    split: Split, rows: pd.DataFrame, may_train: Mask, notes: SplitNotes
) -> list[int]:
    """Change the arrays of `split` in place. Returns the rows whose class is not the given one.

    The label in force teaches. Only a blind label on a photo of the random sample measures. A few
    photos whose looks differ do neither, until another look decides.
    """
    roles, labels, given = split.roles, split.labels, split.labels.copy()
    numbers = {label: number for number, label in enumerate(split.class_labels)}
    reached = _reached_by_the_draw(rows, notes.pile, notes.standings)
    disputed = {
        row
        for row, one in notes.standings.items()
        if one.is_disputed and not (one.is_dropped or one.is_given_up)
    }
    labelled = (
        len(notes.standings.keys() | set(np.flatnonzero(given >= 0).tolist())) if disputed else 0
    )
    notes.undecided_rows = disputed if len(disputed) <= _MOST_UNDECIDED_SHARE * labelled else set()
    for row, one in notes.standings.items():
        if roles[row] == Role.IGNORED or not (one.label or one.is_dropped):
            continue
        # A photo's own label may be spelt as its source spells it, and then has a number already.
        own = {one.looks[0]: given[row]} if one.is_as_given else {}
        taught, scored = (
            own.get(name, numbers.get(name, -1)) for name in (one.label, one.blind_label)
        )
        split.dropped[row] = one.is_dropped
        split.train_labels[row] = split.corrected_labels[row] = -1 if one.is_dropped else taught
        if one.is_dropped or one.label != one.looks[0] or 0 <= given[row] != taught:
            notes.corrected_rows.append(row)

        if row in notes.undecided_rows:
            roles[row], labels[row], split.train_labels[row] = Role.UNLABELLED, -1, -1
            continue
        in_sample = one.is_blind and (one.chosen == Chosen.RANDOM or reached[row])
        if in_sample and one.blind_label in own:
            continue
        if scored < 0 and one.blind_label != NO_CLASS:  # a misspelling that was corrected since
            scored = split.train_labels[row]
        if in_sample:
            labels[row], roles[row] = scored, Role.SHIFTED if scored >= 0 else Role.OUTSIDE
        elif roles[row] == Role.UNLABELLED and one.is_dropped:
            roles[row] = Role.IGNORED
        elif roles[row] == Role.UNLABELLED and taught >= 0 and may_train[row]:
            labels[row], roles[row] = taught, Role.PICKED
    return [row for row in notes.standings if split.corrected_labels[row] != given[row]]


def _reached_by_the_draw(rows: pd.DataFrame, pile: Mask, standings: dict[int, Standing]) -> Mask:
    """In each source, the unbroken start of the drawing order that a person has been through.

    It is a uniform sample, even where a photo in it was first labelled because it was picked.
    """
    is_done = np.zeros(len(rows), bool)
    for row, one in standings.items():
        is_done[row] = one.is_blind or one.is_dropped or one.skips > 0
    order = np.flatnonzero(pile)[drawing_order(rows["digest"][pile])]
    reached = np.zeros(len(rows), bool)
    for places in rows_by_value(pd.factorize(rows["source"])[0][order]):
        reached[order[places]] = np.logical_and.accumulate(is_done[order[places]])
    return reached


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
