"""From the labels as they are given to classes, and to the roles of labels that are no class."""

from collections import Counter

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Ints
from lastlayer.cache import Cache, Source
from lastlayer.cache.errors import InputError

from ..settings import Settings, unknown
from .corrections import Correction, named_classes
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
from .notes import SplitNotes
from .split import Role

_UNDECIDED = -1


def label_rows(
    cache: Cache,
    settings: Settings,
    given: pd.Series,
    corrections: dict[int, Correction],
    notes: SplitNotes,
) -> tuple[list[str], Ints, Ints]:
    """The classes, and each row's role and class. So far every row with a class is SHIFTED."""
    rows, home, roles = (
        cache.rows,
        home_source(cache, settings),
        _named_roles(cache, given, settings),
    )
    roles[(roles == _UNDECIDED) & (given == "").to_numpy()] = Role.UNLABELLED
    classed = given[roles == _UNDECIDED].groupby(rows["source"], observed=True)
    counts = {str(source): Counter(own.tolist()) for source, own in classed}
    for name, no_label in _check_labels(counts, home.name, settings.aliases).items():
        placeholder = (rows["source"] == name) & given.isin(no_label)
        roles[(roles == _UNDECIDED) & placeholder] = Role.UNLABELLED
        notes.foreign_classes.append((Role.UNLABELLED, name, no_label))
    if (teaching := (rows["source"] == home.name).to_numpy() & (roles == _UNDECIDED)).any():
        class_labels = _classes(given[teaching], rows["split"][teaching], home.name)
    else:
        class_labels = _classes_without_labels(cache, corrections)
    index, labels = ClassIndex(class_labels), np.full(len(rows), -1)
    for source in cache.sources:
        open_rows = (rows["source"] == source.name).to_numpy() & (roles == _UNDECIDED)
        if source is not home:
            _check_no_collision(given[open_rows], rows["split"][open_rows], source.name)
        found = _relate(source, home, sorted(given[open_rows].unique()), index, notes)
        roles[open_rows] = given[open_rows].map({k: role for k, (role, _) in found.items()})
        labels[open_rows] = given[open_rows].map({k: number for k, (_, number) in found.items()})
    return class_labels, roles, labels


def _classes_without_labels(cache: Cache, corrections: dict[int, Correction]) -> list[str]:
    """Those of `extract --names`, and any more that the corrections name."""
    names = cache.outputs.names if cache.outputs and cache.outputs.zero_shot else []
    known = ClassIndex(names)
    return in_natural_order(
        [*names, *(n for n in named_classes(corrections) if known.find(n) is None)]
    )


def home_source(cache: Cache, settings: Settings) -> Source:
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


def aliased(labels: pd.Series, aliases: dict[str, str]) -> pd.Series:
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
