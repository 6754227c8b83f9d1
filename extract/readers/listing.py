"""What a reader finds in a source, before any photo is opened."""

from dataclasses import dataclass, field

import pandas as pd

from lastlayer.cache import Source

BOX_COLUMNS = ("xmin", "ymin", "xmax", "ymax")
LISTED_COLUMNS = ["path", "split", "label", "box_fraction", "box_area"]


@dataclass(frozen=True)
class Listing:
    """`rows` has path (under the source's root), split, label, and perhaps box_fraction or
    box_area in pixels. `extra` has the user's own columns as text, under the same index."""

    source: Source
    rows: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    extra: pd.DataFrame = field(default_factory=pd.DataFrame)
