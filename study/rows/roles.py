"""Give each row its role and its class."""

import json
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Ints
from lastlayer.cache import Cache, Source
from lastlayer.cache.errors import InputError
from lastlayer.cache.sampling import random_keys

from ..settings import Settings, unknown
from .design import Design, Role
from .names import ClassIndex, key, short_name
from .splits import Keys, fold_order, hold_out, unit_keys

_SPLIT_ROLES = {"": Role.TRAIN, "train": Role.TRAIN, "val": Role.VALIDATION, "test": Role.TEST}
_UNDECIDED = -1


@dataclass
class Decisions:
    """What lastlayer decided for the user, who should be told."""

    home: str
    foreign_classes: list[tuple[Role, str, list[str]]] = field(default_factory=list)
    made_splits: list[tuple[Role, float, Role]] = field(default_factory=list)
    unsplit_rows: int = 0
    test_may_be_seen: bool = False


def column(cache: Cache, name: str) -> pd.Series:
    if name not in cache.rows:
        raise unknown("column", name, cache.rows.columns)
    return cache.rows[name]


def assign_roles(cache: Cache, settings: Settings, tuned: bool = False) -> tuple[Design, Decisions]:
    """`tuned` asks for splits that are fair to a fine-tuned model, even if this cache's is not."""
    rows, tuned = cache.rows, tuned or cache.may_be_tuned
    home = _home(cache, settings)
    at_home = (rows["source"] == home.name).to_numpy()
    given = _aliased(rows["label"], settings.aliases)
    roles = _named_roles(cache, given, settings)
    roles[(roles == _UNDECIDED) & (given == "").to_numpy()] = Role.UNLABELLED
    teaching = at_home & (roles == _UNDECIDED)
    class_labels = _classes(given[teaching], rows["split"][teaching], home.name)
    index = ClassIndex(class_labels)
    labels = np.full(len(rows), -1)
    decided = Decisions(home.name)
    for source in cache.sources:
        open_rows = (rows["source"] == source.name).to_numpy() & (roles == _UNDECIDED)
        if source is not home:
            _check_no_collision(given[open_rows], rows["split"][open_rows], source.name)
        found = _relate(source, home, sorted(given[open_rows].unique()), index, decided)
        roles[open_rows] = given[open_rows].map({k: role for k, (role, _) in found.items()})
        labels[open_rows] = given[open_rows].map({k: number for k, (_, number) in found.items()})
    group = settings.splits.group or ("group" if "group" in rows else None)
    groups = None if group is None else column(cache, group).astype(str)
    units = unit_keys(rows["digest"], groups, settings.seed)
    roles[teaching], training_seen = _home_splits(
        rows["split"][teaching], labels[teaching], units[teaching], tuned, settings, decided
    )
    order, keys = fold_order(roles, labels, units), random_keys(rows["digest"], settings.seed + 1)
    return Design(index.names, class_labels, roles, labels, order, keys, training_seen), decided


def _home(cache: Cache, settings: Settings) -> Source:
    name = settings.roles.home or cache.sources[0].name
    for source in cache.sources:
        if source.name == name:
            return source
    raise unknown("source", name, [source.name for source in cache.sources])


def _spellings(labels: pd.Series) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for label in labels.unique():
        for spelling in (key(label), key(short_name(label))):
            found.setdefault(spelling, set()).add(label)
    return found


def _aliased(labels: pd.Series, aliases: dict[str, str]) -> pd.Series:
    spellings = _spellings(labels)
    renamed: dict[str, str] = {}
    for name, target in aliases.items():
        for wanted in (name, target):
            if key(wanted) not in spellings:
                raise unknown("class in aliases", wanted, map(short_name, labels.unique()))
        meant = target if target in spellings[key(target)] else min(spellings[key(target)])
        renamed |= dict.fromkeys(spellings[key(name)], meant)
    return labels.map(renamed).fillna(labels) if renamed else labels


def _named_roles(cache: Cache, labels: pd.Series, settings: Settings) -> Ints:
    """Roles that the user gave by the name of a source or a class."""
    sources, spellings = [source.name for source in cache.sources], _spellings(labels)
    roles = np.full(len(labels), _UNDECIDED)
    roles[cache.rows["source"].isin([s.name for s in cache.sources if s.outside])] = Role.OUTSIDE
    asked = settings.roles
    for role, names in {
        Role.OUTSIDE: asked.outside,
        Role.UNSEEN: asked.unseen,
        Role.IGNORED: asked.ignore,
    }.items():
        for name in names:
            if name in sources:
                roles[cache.rows["source"] == name] = role
            elif key(name) in spellings:
                roles[labels.isin(spellings[key(name)])] = role
            else:
                raise unknown(
                    "source or class", name, [*sources, *map(short_name, labels.unique())]
                )
    return roles


def _check_no_collision(labels: pd.Series, splits: pd.Series, source: str) -> None:
    """Two spellings side by side in one split may well be two classes."""
    seen: dict[tuple[str, str], str] = {}
    for split, label in sorted(set(zip(splits.tolist(), labels.tolist(), strict=True))):
        if (other := seen.setdefault((split, key(label)), label)) != label:
            raise InputError(
                f"{source} has both {other!r} and {label!r}, which would count as one class. "
                "Rename one, or join them in a STUDY.toml under [aliases]: "
                f"{_toml(label)} = {_toml(other)}"
            )


def _classes(labels: pd.Series, splits: pd.Series, source: str) -> list[str]:
    _check_no_collision(labels, splits, source)
    spelling = {key(label): label for label in sorted(labels.unique(), reverse=True)}
    spelling |= {key(label): label for label in labels[splits == "train"].unique()}
    if len(spelling) < 2:
        raise InputError(
            f"the home source {source!r} needs at least two labelled classes, and has "
            f"{len(spelling)}: give class folders or a CSV with labels as the first source"
        )
    trained = {key(label) for label in labels[splits.isin(["train", ""])].unique()}
    known = ClassIndex([spelling[name] for name in sorted(trained)])
    _check_no_near_miss(
        [spelling[name] for name in sorted(spelling.keys() - trained)], known, source
    )
    return [spelling[name] for name in sorted(spelling)]


def _relate(
    source: Source, home: Source, labels: list[str], index: ClassIndex, decided: Decisions
) -> dict[str, tuple[Role, int]]:
    """The role and class number of each of a source's labels."""
    known = source.beside == home.layout
    found = {}
    for label in labels:
        number = index.find(source.aliases.get(label, label) if known else label)
        if number is not None:
            found[label] = (Role.SHIFTED, number)
        elif known and label in source.unseen:
            found[label] = (Role.UNSEEN, -1)
        else:
            found[label] = (Role.OUTSIDE, -1)
    if not known:
        _check_no_near_miss([n for n in labels if found[n][0] == Role.OUTSIDE], index, source.name)
    for role in (Role.OUTSIDE, Role.UNSEEN):
        if names := [label for label in labels if found[label][0] == role]:
            decided.foreign_classes.append((role, source.name, names))
    return found


def _toml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _check_no_near_miss(labels: list[str], index: ClassIndex, source: str) -> None:
    if near := {_toml(label): _toml(name) for label in labels if (name := index.nearly(label))}:
        aliases = "".join(f"  {label} = {name}\n" for label, name in near.items())
        raise InputError(
            f"classes in {source} nearly match home classes. For those that are the same, add to a "
            f"STUDY.toml that names the cache:\n  [aliases]\n{aliases}"
            f"For those that differ, add:\n  [roles]\n  outside = [{', '.join(near)}]"
        )


def _home_splits(
    splits: pd.Series,
    labels: Ints,
    units: Keys,
    tuned: bool,
    settings: Settings,
    decided: Decisions,
) -> tuple[Ints, bool]:
    """The source's own splits with those that are missing made, and `Design.training_seen`."""
    if settings.splits.remake:
        splits = pd.Series("", splits.index)
    if strange := sorted(set(splits.unique()) - _SPLIT_ROLES.keys()):
        raise unknown("split", strange[0], ["train", "val", "test"])
    roles: Ints = np.array(splits.map(_SPLIT_ROLES), int)
    present = set(roles.tolist())
    decided.unsplit_rows = 0 if (splits == "").all() else int((splits == "").sum())
    if Role.TRAIN not in present:
        return roles if Role.TEST in present else np.full_like(roles, Role.TEST), False
    training_seen = tuned and len(present) > 1
    decided.test_may_be_seen = tuned and not training_seen
    for missing, share, leave in (
        (Role.TEST, settings.splits.test, 2),
        (Role.VALIDATION, settings.splits.validation, 1),
    ):
        if missing in present:
            continue
        donor = Role.TRAIN
        if training_seen:  # then they can neither calibrate nor test it
            donor, share, leave = Role(max(present)), 0.5, 1
        pool = np.flatnonzero(roles == donor)
        roles[pool[hold_out(labels[pool], units[pool], share, leave)]] = missing
        decided.made_splits.append((missing, share, donor))
    if Role.VALIDATION not in roles:
        raise InputError(
            "no validation rows can be held out: some class needs at least three different "
            "photos, in different groups if there are groups"
        )
    return roles, training_seen
