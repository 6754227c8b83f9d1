"""Edit a corrections file. A person or another tab may edit it too, so each change rereads it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.cache import Cache
from lastlayer.cache.tables import read_text
from lastlayer.serve_min.outputs import writing_file
from lastlayer.study.rows.corrections import COLUMNS, RANDOM, PhotoFinder, label_column, read_lines


class LabelFile:
    """Its lines are a table of cells as they are written, indexed by row of the cache."""

    def __init__(self, file: Path, cache: Cache) -> None:
        self.file, self.photos = file, PhotoFinder(cache)

    def read(self, file: Path | None = None) -> pd.DataFrame:
        """The lines of this file, or of another like it."""
        file = file or self.file
        is_started = file.exists() and read_text(file).strip()
        lines = read_lines(file) if is_started else pd.DataFrame(columns=COLUMNS, dtype=str)
        return lines.set_index(np.array([*self.photos.rows_of(lines, file).values()], int))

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
            added = new.dropna(subset="label").rename(columns={"label": label_column(lines)})
            pd.concat([lines[~lines.index.isin(new.index)], added]).to_csv(draft, index=False)
        return kept

    def mark_random(self, rows: list[int]) -> None:
        with self._replacing() as draft:
            lines = self.read()
            lines.loc[rows, "chosen"] = RANDOM
            lines.to_csv(draft, index=False)

    def _replacing(self) -> AbstractContextManager[Path]:
        """The user's edits may be replaced, since every caller carries all lines over."""
        return writing_file(self.file, "label", recognise=Path.is_file)


def labels_of(lines: pd.DataFrame) -> dict[int, str]:
    labels = lines[label_column(lines)]
    return {row: label for row, label in zip(lines.index, labels, strict=True) if label}
