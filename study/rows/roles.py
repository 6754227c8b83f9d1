"""Give each row its role and its class."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Ints, Matrix
from lastlayer.cache import Cache, Source
from lastlayer.cache.errors import InputError
from lastlayer.cache.sampling import random_keys, stratified_sample

from ..memo import Memo
from ..settings import Settings, unknown
from .corrections import apply_corrections, read_corrections
from .home_splits import SplitNotes, complete_splits, given_splits
from .names import (
    ClassIndex,
    alias_lines,
    as_displayed,
    as_toml,
    check_minus_one,
    check_one_label_each,
    check_spelling,
    in_natural_order,
    key,
    placeholders,
    short_name,
)
from .split import Role, Split
from .splits import fold_places, linked, near_copies, unit_keys

MAX_NEAR_COPY_ROWS = 50_000  # of a cache that does not fit in memory
_UNDECIDED = -1


def column(cache: Cache, name: str) -> pd.Series:
    if name not in cache.rows:
        raise unknown("column", name, cache.rows.columns)
    return cache.rows[name]


def assign_roles(
    cache: Cache, settings: Settings, features: Matrix, memo: Memo, tuned: bool = False
) -> tuple[Split, SplitNotes]:
    """`tuned` asks for splits that are fair to a fine-tuned model, even if this cache's is not."""
    rows, tuned = cache.rows, tuned or cache.may_be_tuned
    home = _home(cache, settings)
    at_home = (rows["source"] == home.name).to_numpy()
    given = _aliased(rows["label"], settings.aliases)
    roles = _named_roles(cache, given, settings)
    notes = SplitNotes(home.name)
    roles[(roles == _UNDECIDED) & (given == "").to_numpy()] = Role.UNLABELLED
    classed = given[roles == _UNDECIDED].groupby(rows["source"], observed=True)
    counts = {str(source): Counter(own.tolist()) for source, own in classed}
    for name, no_label in _check_labels(counts, home.name, settings.aliases).items():
        roles[(roles == _UNDECIDED) & (rows["source"] == name) & given.isin(no_label)] = (
            Role.UNLABELLED
        )
        notes.foreign_classes.append((Role.UNLABELLED, name, no_label))
    teaching = at_home & (roles == _UNDECIDED)
    class_labels = _classes(given[teaching], rows["split"][teaching], home.name)
    index = ClassIndex(class_labels)
    labels = np.full(len(rows), -1)
    for source in cache.sources:
        open_rows = (rows["source"] == source.name).to_numpy() & (roles == _UNDECIDED)
        if source is not home:
            _check_no_collision(given[open_rows], rows["split"][open_rows], source.name)
        found = _relate(source, home, sorted(given[open_rows].unique()), index, notes)
        roles[open_rows] = given[open_rows].map({k: role for k, (role, _) in found.items()})
        labels[open_rows] = given[open_rows].map({k: number for k, (_, number) in found.items()})
    copies, units = _units(cache, settings, features, labels, memo)
    keys = unit_keys(units, random_keys(rows["digest"], settings.seed))
    roles[teaching] = given_splits(rows["split"][teaching], settings.splits, notes)
    seen, crossed = complete_splits(roles, labels, keys, tuned, settings.splits, notes)
    split = Split(
        classes=index.names,
        class_labels=class_labels,
        roles=roles,
        labels=labels,
        copies=copies,
        groups=units,
        kinds=pd.factorize(given.where(given != "", rows["source"]), sort=True)[0],
        positions=fold_places(roles, labels, keys),
        keys=random_keys(rows["digest"], settings.seed + 1),
        training_seen=seen,
        cross_validated=crossed,
    )
    if settings.corrections is not None:
        wanted = read_corrections(Path(settings.corrections), rows, class_labels)
        split, notes.corrections = apply_corrections(split, wanted, at_home, rows["split"])
    return split, notes


def _units(
    cache: Cache, settings: Settings, features: Matrix, labels: Ints, memo: Memo
) -> tuple[Ints, Ints]:
    """Each row's first copy, and the first row of its unit."""
    digests, labelled = cache.rows["digest"], np.flatnonzero(labels >= 0)
    if not isinstance(features, np.ndarray):
        keys = random_keys(digests.iloc[labelled], 0)
        labelled = labelled[stratified_sample(labels[labelled], keys, MAX_NEAR_COPY_ROWS)]
    near = [memo(near_copies, features, labels, labelled)] if settings.splits.near_copies else []
    copies = linked(digests, *near)
    if (group := settings.splits.group or ("group" if "group" in cache.rows else None)) is None:
        return copies, copies
    names = column(cache, group).astype(str)
    return copies, linked(copies, names.where(names != ""))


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
    """An alias to "" takes the label away."""
    labels = labels.map({label: as_displayed(label) for label in labels.unique()})
    spellings = _spellings(labels) | {"": {""}}
    renamed: dict[str, str] = {}
    for name, target in aliases.items():
        for wanted in (name, target):
            if key(wanted) not in spellings:
                raise unknown("class in aliases", wanted, map(short_name, labels.unique()))
        meant = target if target in spellings[key(target)] else min(spellings[key(target)])
        renamed |= dict.fromkeys(spellings[key(name)], meant)
    return labels.map(renamed).fillna(labels) if renamed else labels


def _check_labels(
    counts: dict[str, Counter[str]], home: str, aliases: dict[str, str]
) -> dict[str, list[str]]:
    """Stop at labels that may not be classes. Returns, by source, those that say "no label".

    counts: by source, the number of photos of each label.
    An alias's target is a class however it looks, and so, in a later source, is a class of home.
    """
    classes, confirmed, found = Counter[str](), set(map(key, aliases.values())), {}
    for source in sorted(counts, key=lambda source: source != home):
        labels = classes + counts[source]
        sure = {label for label in labels if confirmed & {key(label), key(short_name(label))}}
        no_label = [label for label in placeholders(labels) if label not in sure]
        for label in no_label:
            del labels[label]
        check_one_label_each(labels, sure, source)
        if source == home:
            check_minus_one(no_label, labels)
            check_spelling(labels, sure, source)
            classes, confirmed = labels, confirmed | set(map(key, labels))
        if no_label:
            found[source] = no_label
    return found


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
                f"{as_toml(label)} = {as_toml(other)}"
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
    return in_natural_order(spelling.values())


def _relate(
    source: Source, home: Source, labels: list[str], index: ClassIndex, notes: SplitNotes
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
            notes.foreign_classes.append((role, source.name, names))
    return found


def _check_no_near_miss(labels: list[str], index: ClassIndex, source: str) -> None:
    if near := {label: name for label in labels if (name := index.nearly(label))}:
        raise InputError(
            f"classes in {source} nearly match home classes. For those that are the same, add to a "
            f"STUDY.toml that names the cache:\n{alias_lines(near)}\n"
            f"For those that differ, add:\n  [roles]\n  outside = [{', '.join(map(as_toml, near))}]"
        )
