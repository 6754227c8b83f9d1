"""Which photos are not independent: copies, runs in file order, and the user's own groups."""

import re

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Ints, Matrix, Rows
from lastlayer.analysis.related import Related, find_related, linked
from lastlayer.analysis.splitting import rank_within
from lastlayer.cache import Cache
from lastlayer.cache.records import split_name

from ..memo import Memo
from ..settings import Splits
from .notes import SplitNotes

_MAX_SEARCHED_ROWS = 50_000  # of a cache that does not fit in memory


def find_groups(
    cache: Cache,
    features: Matrix,
    kinds: Ints,
    given: pd.Series | None,
    asked: Splits,
    notes: SplitNotes,
    memo: Memo,
) -> tuple[Ints, Ints]:
    """Each row's first copy, and the first row of its group.

    kinds: a number for each row's class, or -1 for a row that need not be searched.
    given: the group column. A photo that it gives a group is in no run.
    """
    rows, sources = cache.rows, pd.factorize(cache.rows["source"])[0]
    everyone: Ints = np.arange(len(rows))
    copies = runs = everyone
    searched = np.flatnonzero(kinds >= 0) if asked.near_copies else everyone[:0]
    if not isinstance(features, np.ndarray) and len(searched) > _MAX_SEARCHED_ROWS:
        place = rank_within(kinds[searched], searched.astype(np.uint64))
        searched = searched[place < max(_MAX_SEARCHED_ROWS // (kinds.max() + 1), 3)]
        notes.searched_rows = len(searched)
    if len(searched):
        paths = "\0".join(rows["path"].iloc[searched])
        found = memo(_search, features, searched, kinds, sources, paths)
        copies, runs = found.copies, found.runs
    copies = linked(pd.factorize(rows["digest"])[0], copies)
    groups = everyone if given is None else _numbered(given, sources, notes)
    if given is not None:
        runs = np.where(given == "", runs + len(rows), everyone)
    notes.rows_in_runs = int(np.count_nonzero(np.bincount(runs)[runs] > 1))
    return copies, linked(copies, runs, groups)


def _search(features: Matrix, rows: Ints, kinds: Ints, sources: Ints, paths: str) -> Related:
    keys = [_file_order(path) for path in paths.split("\0")]
    rows = rows[sorted(range(len(rows)), key=keys.__getitem__)]
    labels = np.unique(kinds[rows], return_inverse=True)[1]
    found = find_related(Rows(features, rows), labels, labels * len(sources) + sources[rows])
    copies, runs = np.tile(np.arange(len(kinds)), (2, 1))
    copies[rows], runs[rows] = rows[found.copies], rows[found.runs]
    return Related(copies, runs)


def _file_order(path: str) -> str:
    """2.jpg before 10.jpg. Split folders do not count, as one video may be dealt across them."""
    kept = "/".join(part for part in path.casefold().split("/") if not split_name(part))
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), kept)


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
