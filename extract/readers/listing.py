"""What a reader is told of a source, and what it finds there before any photo is opened."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from lastlayer.cache import Source
from lastlayer.cache.headers import Headers

from ..options import Say

# The rows have path (under the source's root), split and label, and perhaps source, box_fraction
# or a box's corners. Any other column is the user's own, as text.
Listing = tuple[Source, pd.DataFrame]


@dataclass(frozen=True)
class Reading:
    """How the user asks for sources to be read. An `outside` source needs no labels.

    Readers add to `label_hints` where else the labels may be, to be shown if these make no study.
    """

    headers: Headers
    photo_folder: Path | None
    say: Say
    labels: str | None = None  # one of LABEL_RULES
    outside: bool = False
    label_hints: list[str] = field(default_factory=list)
