"""Give each row its role and its class."""

from collections import Counter

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Floats, Ints, Mask, Matrix, rows_by_value
from lastlayer.analysis.splitting import Keys, fold_positions, row_keys, scrambled
from lastlayer.cache import Cache, Source
from lastlayer.cache.errors import InputError
from lastlayer.cache.sampling import random_keys

from ..memo import Memo
from ..settings import Settings, unknown
from .corrections import RANDOM, Correction, class_number, named_classes, read_corrections
from .groups import find_groups
from .home_splits import complete_splits, given_splits, leave_out_leaks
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
from .split import Role, Split

_UNDECIDED = -1


def column(cache: Cache, name: str) -> pd.Series:
    if name not in cache.rows:
        raise unknown("column", name, cache.rows.columns)
    return cache.rows[name]


def assign_roles(
    cache: Cache, settings: Settings, features: Matrix, memo: Memo, tuned: bool = False
) -> tuple[Split, SplitNotes]:
    """`tuned` asks for splits that are fair to a fine-tuned model, even if this cache's is not."""
    rows, asked, notes = cache.rows, settings.splits, SplitNotes(_home(cache, settings).name)
    corrections = read_corrections(settings.corrections, cache) if settings.corrections else {}
    given = _aliased(rows["label"], settings.aliases)
    class_labels, roles, labels = _label_rows(cache, settings, given, corrections, notes)
    index, at_home = ClassIndex(class_labels), (rows["source"] == notes.home).to_numpy()
    may_train = at_home | _learnt_from(cache, settings)
    taught, dropped = _correct(cache, corrections, index, roles, labels, may_train, notes)

    kinds = pd.factorize(given.where(given != "", rows["source"]), sort=True)[0]
    foreign = np.isin(roles, (Role.OUTSIDE, Role.UNSEEN))
    searched = np.where(foreign, len(class_labels) + kinds, labels)
    group = asked.group or ("group" if "group" in rows else None)
    names = None if group is None else column(cache, group).astype(str)
    copies, groups = find_groups(cache, features, searched, names, asked, notes, memo)

    home = at_home & (roles == Role.SHIFTED)
    roles[home] = given_splits(rows["split"][home], asked, notes)
    keys, tuned = random_keys(rows["digest"], settings.seed), tuned or cache.may_be_tuned
    seen, crossed = complete_splits(roles, labels, groups, keys, tuned, asked, notes)
    trains = _training_rows(roles, groups, may_train, notes)
    idle = [row for row in notes.corrected_rows if taught[row] >= 0 and not trains[row]]
    notes.idle_labels = dict(Counter(rows["source"].iloc[idle]))

    if crossed:  # the folds that a bare Classifier would make
        keys = memo(row_keys, features)
    keys = scrambled(keys, settings.seed)
    split = Split(
        classes=index.names,
        class_labels=class_labels,
        roles=roles,
        labels=labels,
        train_labels=np.where(trains, taught, -1),
        dropped=dropped,
        copies=copies,
        groups=groups,
        kinds=kinds,
        positions=_positions(np.where(trains, Role.TRAIN, roles), labels, groups, keys),
        keys=keys,
        training_seen=seen,
        cross_validated=crossed,
    )
    if (trains & (labels >= 0)).any() and (split.train_labels < 0).all():
        raise InputError("the corrections leave out every training photo")
    return split, notes


def _label_rows(
    cache: Cache,
    settings: Settings,
    given: pd.Series,
    corrections: dict[int, Correction],
    notes: SplitNotes,
) -> tuple[list[str], Ints, Ints]:
    """The classes, and each row's role and class. So far every row with a class is SHIFTED."""
    rows, home, roles = cache.rows, _home(cache, settings), _named_roles(cache, given, settings)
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


def _learnt_from(cache: Cache, settings: Settings) -> Mask:
    sources = [source.name for source in cache.sources]
    if strange := [name for name in settings.roles.learn_from if name not in sources]:
        raise unknown("source in learn_from", strange[0], sources)
    return cache.rows["source"].isin(settings.roles.learn_from).to_numpy()


def _correct(
    cache: Cache,
    corrections: dict[int, Correction],
    index: ClassIndex,
    roles: Ints,
    labels: Ints,
    may_train: Mask,
    notes: SplitNotes,
) -> tuple[Ints, Mask]:
    """Change `roles` and `labels` in place. Returns what each row would teach, and the dropped."""
    taught, dropped = labels.copy(), np.zeros(len(labels), bool)
    if not corrections:
        return taught, dropped
    sources = cache.rows["source"].to_numpy()
    waiting = roles == Role.UNLABELLED
    waiting[[row for row, one in corrections.items() if one.label and not one.checked]] = False
    # Where every unlabelled photo of a source got a label, nobody chose among them.
    unfinished = set(sources[waiting])
    for row, one in corrections.items():
        if roles[row] == Role.IGNORED:
            continue
        taught[row], dropped[row] = class_number(one, index), not one.label
        unlabelled = roles[row] == Role.UNLABELLED
        if taught[row] != labels[row] or labels[row] < 0:
            notes.corrected_rows.append(row)
        if dropped[row]:
            roles[row] = Role.IGNORED if unlabelled else roles[row]
        elif one.chosen == RANDOM or (
            unlabelled and not one.chosen and sources[row] not in unfinished
        ):
            labels[row], roles[row] = (
                taught[row],
                Role.SHIFTED if taught[row] >= 0 else Role.OUTSIDE,
            )
        elif unlabelled and taught[row] >= 0 and may_train[row]:
            labels[row], roles[row] = taught[row], Role.PICKED
    return taught, dropped


def _training_rows(roles: Ints, groups: Ints, may_train: Mask, notes: SplitNotes) -> Mask:
    """Home's, and those picked or learnt from whose group is not held out. Marks further leaks."""
    held_out = np.isin(roles, (Role.VALIDATION, Role.TEST))
    more = np.isin(roles, (Role.PICKED, Role.SHIFTED)) & may_train
    trains = (roles == Role.TRAIN) | (more & ~np.isin(groups, groups[held_out]))
    shifted = (roles == Role.SHIFTED) & ~trains
    leave_out_leaks(roles, groups, shifted, trains | (roles == Role.VALIDATION), notes)
    return trains  # type: ignore[no-any-return]


def _positions(pools: Ints, labels: Ints, groups: Ints, keys: Keys) -> Floats:
    """Folds are made within each pool of rows."""
    positions = np.empty(len(pools))
    for rows in rows_by_value(pools):
        positions[rows] = fold_positions(labels[rows], groups[rows], keys[rows])
    return positions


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
