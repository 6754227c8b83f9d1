"""Edit a corrections file. A person or another tab may edit it too, so each change rereads it."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from lastlayer.cache import Cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.tables import read_table, read_text
from lastlayer.serve_min.outputs import writing_file

from ..rows.corrections import RANDOM, PhotoFinder

COLUMNS = ["path", "label", "suggested", "chosen"]
_AT_MOST_A_HEADER = re.compile(r"\s*(path\W[^.\n]*)?\s*", re.IGNORECASE)


class LabelFile:
    """Its lines are a table of cells as they are written, indexed by row of the cache."""

    def __init__(self, file: Path, cache: Cache) -> None:
        self.file, self.photos = file, PhotoFinder(file=file, cache=cache)

    def read(self, file: Path | None = None) -> pd.DataFrame:
        """The lines of this file, or of another like it."""
        file = file or self.file
        if not file.exists() or _AT_MOST_A_HEADER.fullmatch(read_text(file)):
            return pd.DataFrame(columns=COLUMNS, index=pd.Index([], int), dtype=str)
        table = read_table(file, "path").rename(columns=str.casefold)
        if _label_column(table) not in table:
            raise InputError(f"{file} needs the columns path and label")
        paths = table["path"]
        if "source" in table:
            paths = (table["source"] + "/" + paths).str.removeprefix("/")
        try:
            table.index = pd.Index([self.photos.find(path) for path in paths])
        except InputError as error:
            raise InputError(f"{file}: {error}") from error
        return table.reindex(columns=pd.Index(COLUMNS).union(table.columns, False), fill_value="")

    def prepare(self) -> None:
        """Give the file the `COLUMNS`, so that lines can be appended to it."""
        if not self.file.exists() or not read_text(self.file).startswith(",".join(COLUMNS)):
            with self._replacing() as draft:
                self.read().to_csv(draft, index=False)

    def update(self, new: pd.DataFrame, expected: Mapping[int, str]) -> dict[int, str]:
        """Put `new` in place of those rows' lines. A label of None only removes the line.

        A label that is not the `expected` one was given elsewhere, and stays. Returns those.
        """
        with self._replacing() as draft:
            lines = self.read()
            given = labels_of(lines)
            kept = {
                row: given[row]
                for row, label in zip(new.index, new["label"], strict=True)
                if row in given and given[row] not in (expected.get(row), label)
            }
            new = new.drop(index=list(kept))
            added = new.dropna(subset="label").rename(columns={"label": _label_column(lines)})
            pd.concat([lines[~lines.index.isin(new.index)], added]).to_csv(draft, index=False)
        return kept

    def mark_random(self, rows: list[int]) -> None:
        with self._replacing() as draft:
            lines = self.read()
            lines.loc[rows, "chosen"] = RANDOM
            lines.to_csv(draft, index=False)

    @contextlib.contextmanager
    def _replacing(self) -> Iterator[Path]:
        """The user's edits may be replaced, since every caller carries all lines over."""
        with writing_file(self.file, "label", recognise=Path.is_file) as draft:
            yield draft


def labels_of(lines: pd.DataFrame) -> dict[int, str]:
    labels = lines[_label_column(lines)]
    return {row: label for row, label in zip(lines.index, labels, strict=True) if label}


def _label_column(lines: pd.DataFrame) -> str:
    """In an audit's answers, `label` is the model's."""
    return "true_label" if "true_label" in lines else "label"
