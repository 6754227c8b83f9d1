"""What a reader is told of a source, and what it finds there before any photo is opened."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from lastlayer.cache import Source
from lastlayer.cache.headers import Headers
from lastlayer.extract.options import LabelsFrom

BOX_COLUMNS = ("xmin", "ymin", "xmax", "ymax")
LISTED_COLUMNS = ["path", "split", "label", "box_fraction", "box_area"]


@dataclass(frozen=True)
class Reading:
    """How the user asks for sources to be read. An `outside` source needs no labels."""

    labels: LabelsFrom | None = None
    headers: Headers = field(default_factory=dict)
    photo_folder: Path | None = None
    outside: bool = False


@dataclass(frozen=True)
class Listing:
    """`rows` has path (under the source's root), split, label, and perhaps box_fraction or
    box_area in pixels. `extra` has the user's own columns as text, under the same index.
    `other_readings` say where else the labels may be, should these make no study."""

    source: Source
    rows: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    extra: pd.DataFrame = field(default_factory=pd.DataFrame)
    other_readings: list[str] = field(default_factory=list)
