"""What a reader is told of a source, and what it finds there before any photo is opened."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from lastlayer.cache import Source
from lastlayer.cache.file_names import are_masks
from lastlayer.cache.headers import Headers

from ..options import LabelsFrom, Say

# The rows have path (under the source's root), split and label, and perhaps source, box_fraction
# or a box's corners. Any other column is the user's own, as text.
Listing = tuple[Source, pd.DataFrame]


@dataclass(frozen=True)
class Reading:
    """How the user asks for sources to be read. An `outside` source needs no labels.

    Readers add to `label_hints` where else the labels may be, to be shown if these make no study.
    """

    labels: LabelsFrom | None
    headers: Headers
    photo_folder: Path | None
    say: Say
    outside: bool = False
    label_hints: list[str] = field(default_factory=list)

    def masks(self, source: str, paths: pd.Series, labels: pd.Series | str = "") -> pd.Series:
        """Which of `paths` are masks. Says that they are left out."""
        if (found := are_masks(paths, labels)).any():
            self.say(f"{source}: left out {found.sum():,} masks, such as {paths[found].iloc[0]}")
        return found
