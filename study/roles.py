"""What each row is for."""

import json
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Ints, Mask
from lastlayer.cache import Cache, Source
from lastlayer.cache.errors import InputError
from lastlayer.cache.sampling import lots, stratified_sample

from .names import ClassIndex, key, short_name, unknown
from .settings import Settings
from .splits import Lots, hold_out, turns, unit_lots


class Role(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    SHIFTED = 3
    OUTSIDE = 4
    UNSEEN = 5
    UNLABELLED = 6
    IGNORED = 7

    @property
    def word(self) -> str:
        return self.name.lower()


_SPLIT_ROLES = {"": Role.TRAIN, "train": Role.TRAIN, "val": Role.VALIDATION, "test": Role.TEST}
_UNDECIDED = -1


@dataclass(frozen=True)
class Design:
    """Per row: its role, its class number (-1 if it has none), its turn among folds and its lot.

    With `training_seen` the backbone itself has probably learnt from the training rows, so no fold
    can put them out of sample.
    """

    home: str
    classes: list[str]
    class_labels: list[str]
    roles: Ints
    labels: Ints
    turns: Ints
    lots: Lots
    training_seen: bool
    notes: list[str]

    def has(self, *roles: Role) -> Mask:
        return np.isin(self.roles, roles)

    def rows(self, *roles: Role) -> Ints:
        return np.flatnonzero(self.has(*roles))

    def sample(self, rows: Ints, most: int) -> Ints:
        """A seeded, stratified part of `rows`, or all of them if they are few enough."""
        if len(rows) <= most:
            return rows
        return rows[stratified_sample(self.labels[rows], self.lots[rows], most)]

    def select(self, rows: Ints) -> "Design":
        return replace(
            self,
            roles=self.roles[rows],
            labels=self.labels[rows],
            turns=self.turns[rows],
            lots=self.lots[rows],
        )


def may_be_tuned(cache: Cache) -> bool:
    """Whether the model is the user's own, and so may have been trained on these photos."""
    made = cache.provenance
    return made.checkpoint is not None or (
        cache.outputs is not None and not made.recipe.from_photos
    )


def column(cache: Cache, name: str) -> pd.Series:
    if name not in cache.rows:
        raise unknown("column", name, cache.rows.columns)
    return cache.rows[name]


def assign_roles(cache: Cache, settings: Settings, tuned: bool = False) -> Design:
    """`tuned` asks for splits that are fair to a fine-tuned model, even if this cache's is not."""
    rows, tuned = cache.rows, tuned or may_be_tuned(cache)
    home = _home(cache, settings)
    at_home = (rows["source"] == home.name).to_numpy()
    given = _aliased(rows["label"], settings.aliases)
    roles = _named_roles(cache, given, settings)
    roles[(roles == _UNDECIDED) & (given == "").to_numpy()] = Role.UNLABELLED
    teaching = at_home & (roles == _UNDECIDED)
    class_labels = _classes(given[teaching], rows["split"][teaching], home.name)
    index = ClassIndex(class_labels)
    labels = np.full(len(rows), -1)
    notes: list[str] = []
    for source in cache.sources:
        open_rows = (rows["source"] == source.name).to_numpy() & (roles == _UNDECIDED)
        if source is not home:
            _check_no_collision(given[open_rows], rows["split"][open_rows], source.name)
        found = _relate(source, home, sorted(given[open_rows].unique()), index, notes)
        roles[open_rows] = given[open_rows].map({k: role for k, (role, _) in found.items()})
        labels[open_rows] = given[open_rows].map({k: number for k, (_, number) in found.items()})
    group = settings.splits.group or ("group" if "group" in rows else None)
    groups = None if group is None else column(cache, group).astype(str)
    units = unit_lots(rows["digest"], groups, settings.seed)
    roles[teaching], training_seen = _home_splits(
        rows["split"][teaching], labels[teaching], units[teaching], tuned, settings, notes
    )
    return Design(
        home.name,
        index.names,
        class_labels,
        roles,
        labels,
        turns(roles, labels, units),
        lots(rows["digest"], settings.seed + 1),
        training_seen,
        notes,
    )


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
    source: Source, home: Source, labels: list[str], index: ClassIndex, notes: list[str]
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
            more = f" and {len(names) - 12} more" if len(names) > 12 else ""
            notes.append(
                f"{role.word.capitalize()} in {source.name}: {', '.join(names[:12])}{more}."
            )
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
    splits: pd.Series, labels: Ints, units: Lots, tuned: bool, settings: Settings, notes: list[str]
) -> tuple[Ints, bool]:
    """The source's own splits with those that are missing made, and `Design.training_seen`."""
    if settings.splits.remake:
        splits = pd.Series("", splits.index)
    if strange := sorted(set(splits.unique()) - _SPLIT_ROLES.keys()):
        raise unknown("split", strange[0], ["train", "val", "test"])
    roles: Ints = np.array(splits.map(_SPLIT_ROLES), int)
    present = set(roles.tolist())
    if 0 < (blank := int((splits == "").sum())) < len(splits):
        notes.append(f"{blank:,} home rows have no split and count as training rows.")
    if Role.TRAIN not in present:
        return roles if Role.TEST in present else np.full_like(roles, Role.TEST), False
    training_seen = tuned and len(present) > 1
    if tuned and not training_seen:
        notes.append(
            "The home splits are drawn from all home rows. If the model was trained on those, its "
            "home figures are too good: give the photos it never saw as a test split."
        )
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
        notes.append(f"The {missing.word} rows are a seeded {share:.0%} of the {donor.word} rows.")
    if Role.VALIDATION not in roles:
        raise InputError(
            "no validation rows can be held out: some class needs at least three different "
            "photos, in different groups if there are groups"
        )
    return roles, training_seen
