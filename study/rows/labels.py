"""From the labels as they are given to classes, and to the roles of labels that are no class.

All of this works on a small `table` with one line for each distinct source, split and label.
"""

import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lastlayer.analysis.core.arrays import Ints
from lastlayer.cache import Cache, Source
from lastlayer.cache.errors import InputError
from lastlayer.cache.label_history import NO_CLASS
from lastlayer.cache.sampling import random_keys

from ..settings import Roles, Settings, unknown
from . import names
from .names import ClassIndex, alias_lines, as_toml, key, short_name
from .split import Role, Split, SplitNotes
from .testimony import Testimony


def label_rows(cache: Cache, settings: Settings, testimony: Testimony, notes: SplitNotes) -> Split:
    """A split by the labels that came with the photos, among all classes that anyone has named.

    Every row with a class is SHIFTED, and is a group by itself.
    """
    grouped = cache.rows.groupby(["source", "split", "label"], sort=False)
    table, line = grouped.size().reset_index(name="photos"), grouped.ngroup().to_numpy()
    aliased = _aliased(table["label"], settings.aliases, testimony.names)
    table["label"] = aliased.map(testimony.current_name)
    table = table.assign(role=_named_roles(table, cache.sources, settings.roles), number=-1)
    _check_labels(table, [*settings.aliases.values(), *testimony.former_names.values()], notes)

    home = next(source for source in cache.sources if source.name == notes.home)
    at_home = _undecided(table, home.name)
    notes.home_has_labels = not at_home.empty
    listed = cache.outputs.names if cache.outputs and cache.outputs.zero_shot else []
    known = (
        _classes(at_home, home.name)
        if len(at_home)
        else [*dict.fromkeys(map(testimony.current_name, listed))]
    )
    if testimony.records or testimony.lines:
        given = table["label"].mask(table["role"] == Role.UNLABELLED, "").to_numpy(object)[line]
        notes.standings = testimony.standings(given.tolist(), known, at_home.empty)
        notes.absent_photos = testimony.absent_photos()
        known = _with_new_classes(known, given, settings.aliases, notes)
    notes.former_names = testimony.former_names
    class_labels = names.in_natural_order(known)
    index = ClassIndex(class_labels)
    for source in cache.sources:
        aliases = {name: testimony.current_name(target) for name, target in source.aliases.items()}
        _match_classes(table, replace(source, aliases=aliases), home, index, notes)

    kinds = pd.factorize(table["label"].where(table["label"] != "", table["source"]), sort=True)[0]
    labels, everyone = table["number"].to_numpy()[line], np.arange(len(line))
    return Split(
        classes=index.names,
        class_labels=class_labels,
        roles=table["role"].to_numpy()[line],
        labels=labels,
        train_labels=labels.copy(),
        corrected_labels=labels.copy(),
        dropped=np.zeros(len(line), bool),
        copies=everyone,
        groups=everyone,
        kinds=kinds[line],
        positions=np.zeros(len(line)),
        keys=random_keys(cache.rows["digest"], settings.seed),
    )


def _undecided(table: pd.DataFrame, source: str) -> pd.DataFrame:
    """The lines of a source whose labels may still be classes."""
    return table[(table["source"] == source) & (table["role"] == Role.SHIFTED)]


def _set_aside(table: pd.DataFrame, lines: pd.DataFrame, role: Role, notes: SplitNotes) -> None:
    """Give some lines of one source a role that has no class."""
    if len(lines):
        table.loc[lines.index, "role"] = role
        notes.foreign_classes.append((role, lines["source"].iat[0], sorted(set(lines["label"]))))


def _spellings(labels: pd.Series) -> dict[str, set[str]]:
    """The labels that each name in a study file would stand for, by that name's key."""
    found: dict[str, set[str]] = {}
    for label in labels.unique():
        for spelling in (key(label), key(short_name(label))):
            found.setdefault(spelling, set()).add(label)
    return found


def _aliased(labels: pd.Series, aliases: dict[str, str], said: set[str]) -> pd.Series:
    """An alias to "" takes the label away. said: the labels that people have given since."""
    labels = labels.map(names.as_displayed)
    given = _spellings(labels) | {"": {""}}
    spellings = _spellings(pd.Series(sorted(said), dtype=str)) | given
    renamed: dict[str, str] = {}
    for name, target in aliases.items():
        if name == target and key(name) not in spellings:  # a class that is still to come
            continue
        if key(name) in spellings and key(name) not in given:  # `Testimony` renames those
            continue
        for wanted in (name, target):
            if key(wanted) not in spellings:
                raise unknown("class in aliases", wanted, map(short_name, {*labels, *said}))
        meant = target if target in spellings[key(target)] else min(spellings[key(target)])
        renamed |= dict.fromkeys(spellings[key(name)], meant)
    return labels.map(lambda label: renamed.get(label, label))


def _named_roles(table: pd.DataFrame, sources: list[Source], asked: Roles) -> Ints:
    """Roles that the user gave by the name of a source or a class, or by giving no label."""
    source_names, spellings = [source.name for source in sources], _spellings(table["label"])
    roles = np.where(table["label"] == "", Role.UNLABELLED, Role.SHIFTED)
    outside = [source.name for source in sources if source.outside] + list(asked.outside)
    named = {Role.OUTSIDE: outside, Role.UNSEEN: asked.unseen, Role.IGNORED: asked.ignore}
    for role, given in named.items():
        for name in given:
            if name in source_names:
                roles[table["source"] == name] = role
            elif key(name) in spellings:
                roles[table["label"].isin(spellings[key(name)])] = role
            else:
                known = [*source_names, *map(short_name, table["label"].unique())]
                raise unknown("source or class", name, known)
    return roles


def _check_labels(table: pd.DataFrame, meant: list[str], notes: SplitNotes) -> None:
    """Stop at labels that may not be classes, and set aside those that say "no label".

    meant: the targets of aliases and renames. Each is a class however it looks, and so, in a later
    source, is a class of home.
    """
    home_counts, confirmed = Counter[str](), set(map(key, meant))
    for source in sorted(table["source"].unique(), key=lambda source: source != notes.home):
        if (lines := _undecided(table, source)).empty:
            continue
        counts = home_counts.copy()
        for label, photos in zip(lines["label"], lines["photos"], strict=True):
            counts[label] += photos
        sure = {label for label in counts if confirmed & {key(label), key(short_name(label))}}
        no_label = set(names.placeholders(counts)) - sure
        _set_aside(table, lines[lines["label"].isin(no_label)], Role.UNLABELLED, notes)
        for label in no_label:
            del counts[label]
        names.check_one_label_each(counts, sure, source)
        if source == notes.home:
            names.check_minus_one(no_label, counts)
            names.check_spelling(counts, sure, source)
            home_counts, confirmed = counts, confirmed | set(map(key, counts))
        _check_no_collision(_undecided(table, source), source)


def _check_no_collision(lines: pd.DataFrame, source: str) -> None:
    """Two spellings side by side in one split may well be two classes."""
    seen: dict[tuple[str, str], str] = {}
    for split, label in sorted(zip(lines["split"], lines["label"], strict=True)):
        if (other := seen.setdefault((split, key(label)), label)) != label:
            raise InputError(
                f"{source} has both {other!r} and {label!r}, which would count as one class. "
                "Rename one, or join them in a STUDY.toml under [aliases]: "
                f"{as_toml(label)} = {as_toml(other)}"
            )


def _classes(lines: pd.DataFrame, source: str) -> list[str]:
    """Home's classes, each as its training photos spell it."""
    labels, splits = lines["label"], lines["split"]
    spelling = {key(label): label for label in sorted(labels, reverse=True)}
    spelling |= {key(label): label for label in labels[splits == "train"]}
    trained = {key(label) for label in labels[splits.isin(["train", ""])]}
    untrained = [spelling[name] for name in sorted(spelling.keys() - trained)]
    _check_no_near_miss(untrained, ClassIndex([spelling[name] for name in sorted(trained)]), source)
    return list(spelling.values())


def _with_new_classes(
    known: list[str], given: NDArray[np.object_], aliases: dict[str, str], notes: SplitNotes
) -> list[str]:
    """Add the classes that only people's labels name, and note those that look misspelt."""
    counts = Counter(
        one.label
        for row, one in notes.standings.items()
        if key(one.label) not in (key(given[row]), NO_CLASS) and not one.is_dropped
    )
    counts.update(dict.fromkeys(known, sys.maxsize))  # a known class is never the rarer spelling
    confirmed = set(map(key, [*aliases.values(), *known]))
    typos = names.misspellings(counts)
    notes.misspelt = {rare: meant for rare, meant in typos.items() if key(rare) not in confirmed}
    return list(counts)


def _match_classes(
    table: pd.DataFrame, source: Source, home: Source, index: ClassIndex, notes: SplitNotes
) -> None:
    """Give each label of `source` its class number. One that is no class is outside or unseen."""
    lines, is_known = _undecided(table, source.name), source.beside == home.layout
    aliases, unseen = (source.aliases, source.unseen) if is_known else ({}, [])
    found = [index.find(aliases.get(label, label)) for label in lines["label"]]
    numbers = np.array([-1 if number is None else number for number in found], int)
    table.loc[lines.index, "number"] = numbers
    foreign = lines[numbers < 0]
    if not is_known:
        _check_no_near_miss(sorted(set(foreign["label"])), index, source.name)
    is_unseen = foreign["label"].isin(unseen)
    _set_aside(table, foreign[~is_unseen], Role.OUTSIDE, notes)
    _set_aside(table, foreign[is_unseen], Role.UNSEEN, notes)


def _check_no_near_miss(labels: list[str], index: ClassIndex, source: str) -> None:
    if near := {label: name for label in labels if (name := index.nearly(label))}:
        raise InputError(
            f"classes in {source} nearly match home classes. For those that are the same, add to a "
            f"STUDY.toml that names the cache:\n{alias_lines(near)}\n"
            f"For those that differ, add:\n  [roles]\n  outside = {as_toml(list(near))}"
        )
