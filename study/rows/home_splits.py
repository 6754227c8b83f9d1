"""Home's splits: those given, less what leaks across them, and whatever stands in for the rest."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Ints
from lastlayer.cache.errors import InputError

from ..settings import Splits, unknown
from .split import Role
from .splits import Keys, hold_out

MAX_CROSS_VALIDATED_ROWS = 20_000
MAX_CROSS_VALIDATED_ROWS_TIMES_CLASSES = 2_500_000
SPLIT_ROLES = {"": Role.TRAIN, "train": Role.TRAIN, "val": Role.VALIDATION, "test": Role.TEST}
_DEFAULT_SHARES = {Role.TEST: 0.2, Role.VALIDATION: 0.15}


class Corrections(NamedTuple):
    """The rows that a corrections file changed, with the labels and roles that they had before."""

    rows: Ints
    labels: Ints
    roles: Ints


@dataclass
class SplitNotes:
    """What lastlayer notes for the user, who should be told."""

    home: str
    foreign_classes: list[tuple[Role, str, list[str]]] = field(default_factory=list)
    made_splits: list[tuple[Role, float, Role]] = field(default_factory=list)
    leaked: dict[Role, int] = field(default_factory=dict)
    unsplit_rows: int = 0
    test_may_be_seen: bool = False
    corrections: Corrections | None = None


def given_splits(splits: pd.Series, asked: Splits, notes: SplitNotes) -> Ints:
    if asked.remake:
        splits = pd.Series("", splits.index)
    if strange := sorted(set(splits.unique()) - SPLIT_ROLES.keys()):
        raise unknown("split", strange[0], ["train", "val", "test"])
    notes.unsplit_rows = 0 if (splits == "").all() else int((splits == "").sum())
    return np.array(splits.map(SPLIT_ROLES), int)


def complete_splits(
    roles: Ints, labels: Ints, keys: Keys, tuned: bool, asked: Splits, notes: SplitNotes
) -> tuple[bool, list[Role]]:
    """Change `roles` in place. Returns `Split.training_seen` and `Split.cross_validated`."""
    if Role.TRAIN not in roles and Role.TEST not in roles:
        roles[roles == Role.VALIDATION] = Role.TEST
    _leave_out_leaks(roles, keys, (Role.VALIDATION, Role.TEST), notes)
    held_out, train = [role for role in _DEFAULT_SHARES if role in roles], roles == Role.TRAIN
    training_seen, crossed = bool(tuned and held_out and train.any()), []
    notes.test_may_be_seen = bool(tuned and not held_out)
    most = min(
        MAX_CROSS_VALIDATED_ROWS, MAX_CROSS_VALIDATED_ROWS_TIMES_CLASSES / (labels.max() + 1)
    )
    for missing, share in {Role.TEST: asked.test, Role.VALIDATION: asked.validation}.items():
        if missing in held_out or not train.any():
            continue
        if share is None and train.sum() <= most and not training_seen:
            crossed.append(missing)
            continue
        donor, share = Role.TRAIN, share or _DEFAULT_SHARES[missing]
        if training_seen:  # then they can neither calibrate nor test it
            donor, share = held_out[0], 0.5
        pool = np.flatnonzero(roles == donor)
        leave = 2 if (donor, missing) == (Role.TRAIN, Role.TEST) else 1
        roles[pool[hold_out(labels[pool], keys[pool], share, leave)]] = missing
        notes.made_splits.append((missing, share, donor))
    _leave_out_leaks(roles, keys, (Role.SHIFTED,), notes)
    units = pd.Series(keys[roles == Role.TRAIN]).groupby(labels[roles == Role.TRAIN]).nunique()
    if (
        train.any()
        and Role.VALIDATION not in roles
        and not (Role.VALIDATION in crossed and units.max() > 1)
    ):
        raise InputError(
            "no photo can be held out to check the others: some class needs several different "
            "photos, in different groups if there are groups"
        )
    return training_seen, crossed


def _leave_out_leaks(roles: Ints, keys: Keys, checked: tuple[Role, ...], notes: SplitNotes) -> None:
    """A row is no evidence of anything that its own unit helped to fit."""
    for role in checked:
        fitting = roles <= min(role - 1, Role.VALIDATION)
        if (leaking := (roles == role) & pd.Index(keys).isin(keys[fitting])).any():
            roles[leaking], notes.leaked[role] = Role.LEAKED, int(leaking.sum())
