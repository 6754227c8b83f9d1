"""From a path as a person wrote it to a row of the cache."""

import functools
import os
import unicodedata
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.cache import Cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.records import photo_files

from .photo_names import public_paths, unique_paths, with_source

# How a path may be written: as the report gives it, or as the cache stores it.
_SPELLINGS: list[Callable[[pd.DataFrame], pd.Series]] = [
    *(unique_paths, with_source, public_paths),
    *(lambda rows: rows["path"], lambda rows: rows["source"] + "/" + rows["path"]),
]


class PhotoFinder:
    """Finds a row by its path as the report, the cache or `predict` gives it."""

    def __init__(self, cache: Cache) -> None:
        self._cache, self._numbers = cache, np.arange(len(cache.rows))
        self._index = functools.cache(self._new_index)  # most files need only the first spelling

    def _new_index(self, spelling: Callable[[pd.DataFrame], pd.Series]) -> pd.Index:
        paths = spelling(self._cache.rows)
        return pd.Index(paths.str.strip().str.replace("\\", "/").str.normalize("NFC"))

    @functools.cached_property
    def _by_file(self) -> dict[str, int]:
        files = photo_files(self._cache.rows, self._cache.sources)
        return {os.path.realpath(file): row for row, file in enumerate(files)}

    def find(self, path: str, folder: Path = Path()) -> int:
        """folder: where a path to the photo's file may start, besides the working folder."""
        for reading in _readings(unicodedata.normalize("NFC", path)):
            for index in map(self._index, _SPELLINGS):
                if reading not in index:
                    continue
                if len(rows := self._numbers[index.get_loc(reading)].ravel()) > 1:
                    raise InputError(
                        f"{path} fits {len(rows)} photos. Put the source first, as in "
                        f"{self._cache.rows['source'].iat[rows[0]]}/{path}"
                    )
                return int(rows[0])
        for start in (folder, Path()):
            if (file := os.path.realpath(start / _readings(path)[-1])) in self._by_file:
                return self._by_file[file]
        raise InputError(
            f"the cache has no photo {path!r}. Give paths as the report does, such as "
            f"{self._index(unique_paths)[0]!r}, and remove the lines of photos that are gone"
        )


def _readings(cell: str) -> list[str]:
    """Our CSV files put an apostrophe before text that a spreadsheet would run as a formula."""
    return [cell, cell.removeprefix("'").strip()]
