"""Home's splits: those that it gives, less what leaks across them, and those that it lacks."""

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Ints, Mask
from lastlayer.analysis.splitting import Keys, can_cross_validate, hold_out

from ..settings import Splits, unknown
from .notes import SplitNotes
from .split import Role

_MAX_CROSS_VALIDATED_ROWS, _MAX_CROSS_VALIDATED_ROWS_TIMES_CLASSES = 20_000, 2_500_000
_SMALL_CLASS = 20  # below this, a plain split costs too much accuracy to be worth the time saved
_SPLIT_ROLES = {"": Role.TRAIN, "train": Role.TRAIN, "val": Role.VALIDATION, "test": Role.TEST}
_DEFAULT_SHARES = {Role.TEST: 0.2, Role.VALIDATION: 0.15}


def given_splits(splits: pd.Series, asked: Splits, notes: SplitNotes) -> Ints:
    if asked.remake:
        splits = pd.Series("", splits.index)
    if strange := sorted(set(splits.unique()) - _SPLIT_ROLES.keys()):
        raise unknown("split", strange[0], ["train", "val", "test"])
    notes.unsplit_rows = 0 if (splits == "").all() else int((splits == "").sum())
    return np.array(splits.map(_SPLIT_ROLES), int)


def complete_splits(
    roles: Ints,
    labels: Ints,
    groups: Ints,
    keys: Keys,
    tuned: bool,
    asked: Splits,
    notes: SplitNotes,
) -> tuple[bool, list[Role]]:
    """Change `roles` in place. Returns `Split.training_seen` and `Split.cross_validated`."""
    if Role.TRAIN not in roles and Role.TEST not in roles:
        roles[roles == Role.VALIDATION] = Role.TEST
    for role in (Role.VALIDATION, Role.TEST):
        leave_out_leaks(roles, groups, roles == role, roles < role, notes)
    held_out, train = [role for role in _DEFAULT_SHARES if role in roles], roles == Role.TRAIN
    training_seen, crossed = bool(tuned and held_out and train.any()), []
    notes.test_may_be_seen = bool(tuned and not held_out and train.any())
    taught = train | (roles == Role.PICKED)
    if not (training_seen or (train.any() and can_cross_validate(labels[taught], groups[taught]))):
        return False, []
    for missing, share in {Role.TEST: asked.test, Role.VALIDATION: asked.validation}.items():
        if missing in held_out:
            continue
        if share is None and _worth_cross_validating(labels[train]) and not training_seen:
            crossed.append(missing)
            continue
        donor, share = Role.TRAIN, share or _DEFAULT_SHARES[missing]
        if training_seen:  # then the training rows can neither calibrate nor test it
            donor, share = held_out[0], 0.5
        pool = np.flatnonzero(roles == donor)
        drawn = hold_out(labels[pool], groups[pool], keys[pool], share, 1 + (donor == Role.TRAIN))
        if drawn.any():
            roles[pool[drawn]] = missing
            notes.made_splits.append((missing, share, donor))
        elif not training_seen:  # every class is too small to spare a photo
            crossed.append(missing)
    return training_seen, crossed


def _worth_cross_validating(labels: Ints) -> bool:
    sizes = np.bincount(labels)
    quick = len(labels) * len(sizes) <= _MAX_CROSS_VALIDATED_ROWS_TIMES_CLASSES
    small_classes = np.median(sizes) < _SMALL_CLASS
    return len(labels) <= _MAX_CROSS_VALIDATED_ROWS and bool(quick or small_classes)


def leave_out_leaks(
    roles: Ints, groups: Ints, checked: Mask, fitting: Mask, notes: SplitNotes
) -> None:
    """A row is no evidence about a fit that saw its group."""
    if (leaking := checked & np.isin(groups, groups[fitting])).any():
        notes.leaked[Role(roles[leaking][0])] = int(leaking.sum())
        roles[leaking] = Role.LEAKED
