"""What a cache holds."""

from dataclasses import asdict, dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .matrices import Matrix, mapped, subset

ROW_COLUMNS = ("path", "source", "split", "label", "box_fraction", "width", "height", "digest")
SKIPPED_COLUMNS = ("source", "path", "reason")
_SPLIT_WORDS = {
    "train": ("train", "training", "trainval"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a photo's features. Rows of different recipes are never mixed."""

    model: str
    weights_digest: str = ""
    preprocessing: dict[str, Any] | None = None
    view: dict[str, Any] = field(default_factory=dict)
    precision: str = "float32"

    @property
    def from_photos(self) -> bool:
        return self.preprocessing is not None

    def under_view_of(self, other: "Recipe") -> "Recipe":
        """These weights at this precision, shown the pixels that `other` is shown."""
        return replace(self, view=other.view, preprocessing=other.preprocessing)

    def differences(self, other: "Recipe") -> list[str]:
        theirs = asdict(other)
        return [
            f"{name.replace('_', ' ')}: {value or 'none'} against {theirs[name] or 'none'}"
            for name, value in asdict(self).items()
            if value != theirs[name]
        ]


@dataclass(frozen=True)
class Provenance:
    recipe: Recipe
    versions: dict[str, str] = field(default_factory=dict)
    device: str = ""
    checkpoint: Path | None = None
    sample: int | None = None
    shard: list[int] | None = None
    listing_digest: str = ""


@dataclass(frozen=True)
class Source:
    """One body of photos.

    `aliases` and `unseen` are a reader's knowledge of how its classes relate to those of a home
    source with the layout `beside`.
    """

    name: str
    layout: str
    root: Path | None = None
    outside: bool = False
    beside: str = ""
    aliases: dict[str, str] = field(default_factory=dict)
    unseen: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Outputs:
    """The backbone's own outputs and, where it is linear, the layer that makes them."""

    names: list[str]
    wordnet_ids: list[str]
    weight: NDArray[np.float32] | None = None
    bias: NDArray[np.float32] | None = None


@dataclass(frozen=True)
class Cache:
    """`rows` has ROW_COLUMNS, then any extra columns as text; the matrices go row for row."""

    rows: pd.DataFrame
    features: Matrix
    sources: list[Source]
    provenance: Provenance
    outputs: Outputs | None = None
    stored_logits: Matrix | None = None
    skipped: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=SKIPPED_COLUMNS))
    compact: bool = False

    @property
    def logits(self) -> Matrix | None:
        """The stored logits, or else the head applied to the features."""
        outputs = self.outputs
        if self.stored_logits is not None or outputs is None or outputs.weight is None:
            return self.stored_logits
        weight, bias = outputs.weight, outputs.bias
        return mapped(self.features, lambda block: block @ weight.T + bias, len(weight))

    @property
    def extra_columns(self) -> list[str]:
        return [name for name in self.rows.columns if name not in ROW_COLUMNS]

    def select(self, index: NDArray[np.integer[Any]]) -> "Cache":
        logits = self.stored_logits
        return replace(
            self,
            rows=self.rows.iloc[index].reset_index(drop=True),
            features=subset(self.features, index),
            stored_logits=None if logits is None else subset(logits, index),
        )


def split_name(word: str) -> str | None:
    """The split that a folder name or table cell means, if any."""
    return next((name for name, words in _SPLIT_WORDS.items() if word.casefold() in words), None)


def package_versions(*names: str) -> dict[str, str]:
    return {name: metadata.version(name) for name in ("lastlayer", "numpy", *names)}


def in_listing_order(rows: pd.DataFrame, sources: list[Source]) -> pd.DataFrame:
    """Sorted by source and path, so that neither the file system nor sharding orders a cache."""
    place = {source.name: number for number, source in enumerate(sources)}
    return rows.sort_values(
        ["source", "path"],
        key=lambda column: column.map(place) if column.name == "source" else column,
    )
