"""What a cache holds."""

import re
from dataclasses import asdict, dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .matrices import Index, Lazy, Rows, columns, subset, take
from .paths import located

ROW_COLUMNS = ("path", "source", "split", "label", "box_fraction", "width", "height", "digest")
SKIPPED_COLUMNS = ("source", "path", "reason")
LOCAL_MODEL = "local-dir:"
ADDED = "added"  # the layout of a source that was added to a cache, and that no `extract` lists
_STOCK_MODEL = re.compile(
    r"(hf[-_]hub:(?=timm/))?(timm/)?[\w.-]+(?<!\.onnx)(@.+)?|hf:google/siglip[\w.-]*",
    re.IGNORECASE,
)
_SET_BY_VIEWS = ("height", "width", "interpolation")
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True, eq=False)
class Recipe:
    """Everything that decides a photo's features. Rows of different recipes are never mixed.

    Weights are the same if either digest is: `weights_digest` covers the tensors and their names,
    and `tensors_digest` the tensors alone. `revision` is the hub commit to fetch them from.
    `middle` has the number of columns that are pooled from each of the earlier layers.
    """

    model: str
    weights_digest: str = ""
    preprocessing: dict[str, Any] | None = None
    view: dict[str, Any] = field(default_factory=dict)
    precision: str = "float32"
    trained_with: dict[str, Any] = field(default_factory=dict)
    tensors_digest: str = ""
    revision: str = ""
    middle: list[int] = field(default_factory=list)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and not self.differences(other)

    @property
    def from_photos(self) -> bool:
        return self.preprocessing is not None

    def under_view_of(self, other: "Recipe") -> "Recipe":
        """These weights, precision and pixel rules, with the view that `other` has."""
        ours, theirs = self.preprocessing, other.preprocessing
        if ours and theirs:
            theirs = ours | {name: theirs[name] for name in _SET_BY_VIEWS if name in theirs}
        return replace(self, view=other.view, preprocessing=theirs)

    def split_middle(self, head_inputs: Rows) -> tuple[Rows, Rows | None]:
        """The `features` and `middle` of rows as a backbone gives them."""
        if not self.middle:
            return head_inputs, None
        width = head_inputs.shape[1]
        last = width - sum(self.middle)
        return columns(head_inputs, 0, last), columns(head_inputs, last, width)

    def differences(self, other: "Recipe") -> list[str]:
        ours, theirs, ignored = asdict(self), asdict(other), {"tensors_digest", "revision"}
        if self.tensors_digest and self.tensors_digest == other.tensors_digest:
            ignored.add("weights_digest")
        if self.preprocessing and other.preprocessing:  # then name the steps that differ
            for one in (ours, theirs):
                one |= {f"preprocessing {k}": v for k, v in one.pop("preprocessing").items()}
        for one in (ours, theirs):
            one["middle layers (see --layers)"] = one.pop("middle")
        return [
            f"{name.replace('_', ' ')}: {ours.get(name) or 'none'} "
            f"against {theirs.get(name) or 'none'}"
            for name in ours | theirs
            if name not in ignored and ours.get(name) != theirs.get(name)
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
    engines: list[str] = field(default_factory=list)
    read_with: list[str] = field(default_factory=list)  # the options that read its sources


@dataclass(frozen=True)
class Source:
    """One folder or table of photos.

    `aliases` and `unseen` apply when the home source has the layout `beside`: they are this
    source's other names for home's classes, and its classes that home lacks.
    """

    name: str
    layout: str
    root: Path | None = None
    outside: bool = False
    beside: str = ""
    aliases: dict[str, str] = field(default_factory=dict)
    unseen: list[str] = field(default_factory=list)

    def file(self, path: str) -> Path:
        """Where the photo of a row with this `path` is."""
        return located(path, self.root or Path())


@dataclass(frozen=True)
class Outputs:
    """The backbone's own outputs and, where it is linear, the layer that makes them.

    zero_shot: `names` are the user's classes, and the layer is a text tower's reading of them.
    """

    names: list[str]
    wordnet_ids: list[str]
    weight: NDArray[np.float32] | None = None
    bias: NDArray[np.float32] | None = None
    zero_shot: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class Cache:
    """`rows` has ROW_COLUMNS, then any extra columns as text. The matrices have the same rows.

    middle: pooled statistics of the backbone's earlier layers.
    """

    rows: pd.DataFrame
    features: Rows
    sources: list[Source]
    provenance: Provenance
    outputs: Outputs | None = None
    stored_logits: Rows | None = None
    skipped: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=SKIPPED_COLUMNS))
    compact: bool = False
    blank_digests: list[str] = field(default_factory=list)  # of photos that are one flat colour
    middle: Rows | None = None

    @property
    def logits(self) -> Rows | None:
        """The stored logits, or else the head applied to the features."""
        outputs = self.outputs
        if self.stored_logits is not None or outputs is None or outputs.weight is None:
            return self.stored_logits
        weight, shape = outputs.weight.T, (len(self.rows), len(outputs.weight))
        bias = 0 if outputs.bias is None else outputs.bias
        return Lazy(shape, lambda rows: take(self.features, rows) @ weight + bias)

    @property
    def n_middle(self) -> int:
        return 0 if self.middle is None else int(self.middle.shape[1])

    @property
    def middle_notice(self) -> str:
        """What extracting again would gain, for a cache that lacks middle layers. Else empty."""
        if self.n_middle or not {"timm", "transformers"} & self.provenance.versions.keys():
            return ""
        return (
            "This cache has no middle layers. `extract --overwrite` adds them, for about three "
            "points of accuracy on photos unlike everyday objects."
        )

    @property
    def head_inputs(self) -> Rows:
        """What a `LastLayer` reads: each row's `features`, then its `middle`."""
        if (middle := self.middle) is None:
            return self.features
        shape = len(self.rows), self.features.shape[1] + self.n_middle
        return Lazy(shape, lambda rows: np.hstack([take(self.features, rows), take(middle, rows)]))

    @property
    def may_be_tuned(self) -> bool:
        """Whether the model is the user's own, and so may have been trained on these photos."""
        made = self.provenance
        if not made.recipe.from_photos:
            return self.outputs is not None
        return not is_stock_model(made.recipe.model, made.checkpoint)

    @property
    def extra_columns(self) -> list[str]:
        return [name for name in self.rows.columns if name not in ROW_COLUMNS]

    def select(self, index: Index) -> "Cache":
        logits = self.stored_logits
        return replace(
            self,
            rows=self.rows.iloc[index].reset_index(drop=True),
            features=subset(self.features, index),
            stored_logits=None if logits is None else subset(logits, index),
            middle=None if self.middle is None else subset(self.middle, index),
        )

    def of_sources(self, sources: list[Source]) -> "Cache":
        names = [source.name for source in sources]
        part = self.select(np.flatnonzero(self.rows["source"].isin(names)))
        skipped = self.skipped[self.skipped["source"].isin(names)]
        blank = sorted(set(self.blank_digests).intersection(part.rows["digest"]))
        return replace(part, sources=sources, skipped=skipped, blank_digests=blank)


def is_stock_model(name: str, checkpoint: Path | None) -> bool:
    """Whether these are timm's own weights or SigLIP's. Any others may be fine-tuned."""
    return checkpoint is None and bool(_STOCK_MODEL.fullmatch(name))


def photo_files(rows: pd.DataFrame, sources: list[Source]) -> list[Path]:
    named = {source.name: source for source in sources}
    return [named[name].file(path) for name, path in zip(rows["source"], rows["path"], strict=True)]


def split_name(word: str) -> str | None:
    """The split that a folder name or table cell means, if any."""
    return SPLIT_NAMES.get(word.casefold())


def package_versions(*names: str) -> dict[str, str]:
    return {name: metadata.version(name) for name in ("lastlayer", "numpy", *names)}


def in_listing_order(rows: pd.DataFrame, sources: list[Source]) -> pd.DataFrame:
    """Sorted by source and path, so that neither the file system nor sharding orders a cache."""
    place = {source.name: number for number, source in enumerate(sources)}
    return rows.sort_values(
        ["source", "path"],
        key=lambda column: column.map(place) if column.name == "source" else column,
    )
