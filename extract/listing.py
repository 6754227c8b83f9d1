"""What a reader finds in a source, before any photo is opened."""

from dataclasses import dataclass, field

import pandas as pd

from lastlayer.cache import Source

BOX_COLUMNS = ("xmin", "ymin", "xmax", "ymax")
BOX_AREA = " box area"  # the leading space keeps it apart from users' columns


@dataclass(frozen=True)
class Listing:
    """`rows` has path (under the source's root), split and label.

    It may also have box_fraction, or BOX_AREA in pixels, and extra columns of text.
    """

    source: Source
    rows: pd.DataFrame
    notes: list[str] = field(default_factory=list)
