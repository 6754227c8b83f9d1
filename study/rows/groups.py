"""Which photos are not independent: copies, runs in file order, and the user's own groups."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lastlayer.analysis.checks.related import find_related, linked
from lastlayer.analysis.core.arrays import Ints, Matrix, Rows
from lastlayer.analysis.core.splitting import rank_within
from lastlayer.cache.records import SPLIT_NAMES

from ..memo import Memo
from ..settings import Splits
from .names import with_padded_numbers
from .split import Role, Split, SplitNotes

_MAX_SEARCHED_ROWS = 50_000  # of a cache that does not fit in memory


def with_groups(
    split: Split, rows: pd.DataFrame, features: Matrix, asked: Splits, notes: SplitNotes, memo: Memo
) -> Split:
    """With each row's first copy, and the first row of its group."""
    is_foreign = split.has(Role.OUTSIDE, Role.UNSEEN)
    kinds = np.where(is_foreign, len(split.classes) + split.kinds, split.labels)
    searched = np.flatnonzero((kinds >= 0) & asked.near_copies)
    if not isinstance(features, np.ndarray) and len(searched) > _MAX_SEARCHED_ROWS:
        place = rank_within(kinds[searched], searched.astype(np.uint64))
        searched = searched[place < max(_MAX_SEARCHED_ROWS // (kinds.max() + 1), 3)]
        notes.searched_rows = len(searched)

    sources = pd.factorize(rows["source"])[0]
    copies = runs = groups = split.all_rows
    if len(searched):
        paths, labels = ("\0".join(rows[one].iloc[searched].tolist()) for one in ("path", "label"))
        copies, runs = memo(_search, features, searched, kinds, sources, paths, labels)
    if (column := asked.group or "group") in rows:
        given = rows[column].astype(str)
        groups = _numbered(given, sources, notes)
        runs = np.where(given == "", runs + len(rows), split.all_rows)  # a group replaces a run
    notes.rows_in_runs = int(np.count_nonzero(np.bincount(runs)[runs] > 1))
    copies = memo(linked, split.keys, copies)  # equal files have equal keys
    return replace(split, copies=copies, groups=memo(linked, copies, runs, groups))


def _search(
    features: Matrix, rows: Ints, kinds: Ints, sources: Ints, paths: str, given_labels: str
) -> list[Ints]:
    """Each row's first near copy, and the first row of its run. Only `rows` are searched."""
    keys = list(map(_file_order, paths.casefold().split("\0"), given_labels.casefold().split("\0")))
    rows = rows[sorted(range(len(rows)), key=keys.__getitem__)]
    labels = np.unique(kinds[rows], return_inverse=True)[1]
    found = find_related(Rows(features, rows), labels, sources[rows])
    copies, runs = np.tile(np.arange(len(kinds)), (2, 1))
    copies[rows], runs[rows] = rows[found.copies], rows[found.runs]
    return [copies, runs]


def _file_order(path: str, label: str) -> str:
    """2.jpg before 10.jpg. Split and class folders do not count: a video may be dealt into them."""
    parts = [part for part in path.split("/") if part not in SPLIT_NAMES and part != label]
    return with_padded_numbers("/".join(parts))


def _numbered(given: pd.Series, sources: Ints, notes: SplitNotes) -> Ints:
    """A source that shares most of its ids with earlier ones has started counting again."""
    numbers = pd.factorize(given)[0]
    named, seen = (given != "").to_numpy(), set[int]()
    for source in np.unique(sources):
        ids = set(numbers[(sources == source) & named].tolist())
        if len(ids & seen) > min(len(ids), len(seen)) / 2:
            numbers[sources == source] += (source + 1) * len(numbers)
            notes.groups_restart = True
        seen |= ids
    return np.where(named, numbers, -1 - np.arange(len(numbers)))
