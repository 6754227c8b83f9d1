"""Home's splits: those that it gives, less what leaks across them, and those that it lacks."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lastlayer.analysis.core.arrays import Ints, Mask
from lastlayer.analysis.core.splitting import can_cross_validate, hold_out

from ..memo import Memo
from ..settings import Splits, unknown
from .split import Role, Split, SplitNotes

_MAX_CROSS_VALIDATED_ROWS, _MAX_CROSS_VALIDATED_ROWS_TIMES_CLASSES = 20_000, 2_500_000
_SMALL_CLASS = 20  # below this, a plain split costs too much accuracy to be worth the time saved
_SPLIT_ROLES = {"": Role.TRAIN, "train": Role.TRAIN, "val": Role.VALIDATION, "test": Role.TEST}
_DEFAULT_SHARES = {Role.TEST: 0.2, Role.VALIDATION: 0.15}


def given_splits(splits: pd.Series, notes: SplitNotes) -> Ints:
    codes, words = pd.factorize(splits)
    if strange := sorted(set(words) - _SPLIT_ROLES.keys()):
        raise unknown("split", strange[0], ["train", "val", "test"])
    notes.unsplit_rows = int((splits == "").sum()) if len(words) > 1 else 0
    return np.array([_SPLIT_ROLES[word] for word in words], int)[codes]


def with_missing_splits(
    split: Split, tuned: bool, asked: Splits, notes: SplitNotes, memo: Memo
) -> Split:
    """Draw validation and test rows, by changing `split.roles`, or else cross-validate."""
    roles, labels, groups = split.roles, split.labels, split.groups
    if Role.TRAIN not in roles and Role.TEST not in roles:
        roles[roles == Role.VALIDATION] = Role.TEST
    for role in (Role.VALIDATION, Role.TEST):
        leave_out_leaks(split, roles == role, roles < role, notes)
    held_out, train = [role for role in _DEFAULT_SHARES if role in roles], roles == Role.TRAIN
    training_seen, crossed = bool(tuned and held_out and train.any()), []
    notes.test_may_be_seen = bool(tuned and not held_out and train.any())
    taught = train | (roles == Role.PICKED)
    if not (training_seen or (train.any() and can_cross_validate(labels[taught], groups[taught]))):
        return split
    for missing, share in {Role.TEST: asked.test, Role.VALIDATION: asked.validation}.items():
        if missing in held_out:
            continue
        if share is None and _worth_cross_validating(labels[train]) and not training_seen:
            crossed.append(missing)
            continue
        donor, share = Role.TRAIN, share or _DEFAULT_SHARES[missing]
        if training_seen:  # then the training rows can neither calibrate nor test it
            donor, share = held_out[0], 0.5
        pool, kept = np.flatnonzero(roles == donor), 2 if donor == Role.TRAIN else 1
        drawn = memo(hold_out, labels[pool], groups[pool], split.keys[pool], share, kept)
        if drawn.any():
            roles[pool[drawn]] = missing
            notes.made_splits.append((missing, share, donor))
        elif not training_seen:  # every class is too small to spare a photo
            crossed.append(missing)
    return replace(split, training_seen=training_seen, cross_validated=crossed)


def _worth_cross_validating(labels: Ints) -> bool:
    sizes = np.bincount(labels)
    quick = len(labels) * len(sizes) <= _MAX_CROSS_VALIDATED_ROWS_TIMES_CLASSES
    small_classes = np.median(sizes) < _SMALL_CLASS
    return len(labels) <= _MAX_CROSS_VALIDATED_ROWS and bool(quick or small_classes)


def leave_out_leaks(split: Split, checked: Mask, fitting: Mask, notes: SplitNotes) -> None:
    """A row is no evidence about a fit that saw its group."""
    if (leaking := checked & np.isin(split.groups, split.groups[fitting])).any():
        notes.leaked[Role(split.roles[leaking][0])] = int(leaking.sum())
        split.roles[leaking] = Role.LEAKED
