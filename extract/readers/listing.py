"""What a reader is told of a source, and what it finds there before any photo is opened."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from lastlayer.cache import Source
from lastlayer.cache.file_names import are_masks
from lastlayer.cache.headers import Headers
from lastlayer.extract.options import LabelsFrom

LISTED_COLUMNS = ["path", "split", "label", "box_fraction", "box_area"]


@dataclass(frozen=True)
class Reading:
    """How the user asks for sources to be read. An `outside` source needs no labels."""

    labels: LabelsFrom | None = None
    headers: Headers = field(default_factory=dict)
    photo_folder: Path | None = None
    outside: bool = False
    say: Callable[[str], None] = print

    def masks(self, source: str, paths: pd.Series, labels: pd.Series | str = "") -> pd.Series:
        """Which of `paths` are masks. Says that they are left out."""
        if (found := are_masks(paths, labels)).any():
            self.say(f"{source}: left out {found.sum():,} masks, such as {paths[found].iloc[0]}")
        return found


@dataclass(frozen=True)
class Listing:
    """One source's photos.

    rows: path (under the source's root), split, label, and perhaps box_fraction or box_area.
    extra: the user's own columns as text, under the same index.
    other_readings: where else the labels may be, to be shown if the check of these fails.
    """

    source: Source
    rows: pd.DataFrame
    extra: pd.DataFrame = field(default_factory=pd.DataFrame)
    other_readings: list[str] = field(default_factory=list)
