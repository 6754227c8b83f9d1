"""A study: a cache, its settings, and its rows with their roles."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Floats, Ints, Matrix, loaded
from lastlayer.analysis.heads import LinearHead
from lastlayer.analysis.probe import shared_rotation
from lastlayer.cache import EXAMPLE_STUDY, Cache, read_cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.matrices import subset, take

from ..memo import Memo
from ..settings import Settings, read_settings, unknown
from ..threads import threaded
from .design import Design, Role
from .home_splits import Decisions
from .names import ClassIndex, match_outputs
from .photo_names import public_paths
from .roles import assign_roles, column

_IN_MEMORY_VALUES = 200_000_000
_PROBE_ROWS_TIMES_CLASSES = 20_000_000
_MAX_PROBE_ROWS = 100_000


@dataclass(frozen=True)
class View:
    """Other features of the photos in the cache's `rows`."""

    rows: Ints
    features: Floats


@dataclass(frozen=True)
class Examples:
    """All the numbers that a fit may read.

    `own_columns` picks the classes from the backbone's `layer`, or else from imported `logits`.
    `class_mix` holds the shares that a probe is to assume, unless they are home's own.
    """

    design: Design
    features: Matrix
    layer: LinearHead | None
    logits: Matrix | None
    own_columns: list[int] | None
    views: list[View]
    class_mix: Floats | None

    @cached_property
    def rotation(self) -> Floats | None:
        """For every probe on these rows."""
        return shared_rotation(subset(self.features, probe_rows(self.design)))


@dataclass(frozen=True)
class Study:
    """`file_name` is what a command calls it: nothing for the bundled example."""

    cache: Cache
    settings: Settings
    examples: Examples
    decisions: Decisions
    why_not_own_head: str
    memo: Memo
    file_name: str = "STUDY"

    @property
    def design(self) -> Design:
        return self.examples.design

    @cached_property
    def paths(self) -> pd.Series:
        """As others may read them."""
        return public_paths(self.cache.rows)


def open_study(
    source: str | Path | Cache | None = None,
    settings: Settings | None = None,
    memo: Memo | None = None,
) -> Study:
    """The study of a cache, a STUDY.toml or, by default, the bundled example."""
    if isinstance(source, Cache):
        cache, written = source, Settings()
    elif (path := Path(source or EXAMPLE_STUDY)).suffix.casefold() != ".toml":
        cache, written = read_cache(path), Settings(title=path.name)
    elif (named := (written := read_settings(path)).cache) is not None:
        cache = read_cache(named)
    else:
        raise InputError(f'{path} does not name its cache: begin it with cache = "photos.h5"')
    settings, features, memo = settings or written, held_if_small(cache.features), memo or Memo()
    design, decisions = assign_roles(cache, settings, features, memo)
    study = study_of(cache, settings, features, design, decisions, memo)
    return study if isinstance(source, Cache) else replace(study, file_name=Path(source or "").name)


def held_if_small(features: Matrix) -> Matrix:
    """A float32 array where that fits comfortably in memory."""
    if math.prod(features.shape) > _IN_MEMORY_VALUES:
        return features
    return threaded(loaded, features).astype(np.float32, copy=False)


def study_of(
    cache: Cache,
    settings: Settings,
    features: Matrix,
    design: Design,
    decisions: Decisions,
    memo: Memo,
) -> Study:
    for name in (*settings.slices, *settings.gate.recheck):
        column(cache, name)
    outputs, layer, logits = cache.outputs, None, cache.stored_logits
    own_columns, why_not = match_outputs(design.class_labels, outputs)
    if outputs is not None and outputs.weight is not None and outputs.bias is not None:
        layer, logits = LinearHead(outputs.weight, outputs.bias), None
    elif not why_not:
        why_not = "the imported logits could not be recovered as a linear layer to serve"
    views = [_view(cache, design, path) for path in settings.augment]
    examples = Examples(
        design, features, layer, logits, own_columns, views, _class_mix(settings, design)
    )
    return Study(cache, settings, examples, decisions, why_not, memo)


def _class_mix(settings: Settings, design: Design) -> Floats | None:
    shares, index = np.zeros(len(design.classes)), ClassIndex(design.class_labels)
    if isinstance(settings.class_mix, str):
        return None if settings.class_mix == "auto" else shares + 1 / len(shares)
    for name, share in settings.class_mix.items():
        if (number := index.find(name)) is None:
            raise unknown("class in class_mix", name, design.classes)
        shares[number] = share
    if not shares.all():
        raise InputError(
            f"class_mix gives no share for the class {design.classes[shares.argmin()]!r}"
        )
    return shares / shares.sum()  # type: ignore[no-any-return]


def most_probe_rows(design: Design) -> int:
    most = max(_PROBE_ROWS_TIMES_CLASSES // len(design.classes), 5 * len(design.classes))
    return min(most, _MAX_PROBE_ROWS)


def probe_rows(design: Design) -> Ints:
    return design.sample(design.rows(Role.TRAIN), most_probe_rows(design))


def _view(cache: Cache, design: Design, path: Path) -> View:
    """Views of any but the probe's own rows are left out, so none can leak."""
    view, rows = read_cache(path), probe_rows(design)
    ours, theirs = cache.provenance.recipe, view.provenance.recipe
    if differences := ours.differences(theirs.under_view_of(ours)):
        raise InputError(f"{path} is not a view of this cache: {'; '.join(differences)}")
    row_of = dict(zip(cache.rows["digest"].iloc[rows], rows.tolist(), strict=True))
    if (found := view.rows["digest"].map(row_of).dropna()).empty:
        raise InputError(f"the view {theirs.view} holds no training photo")
    return View(found.to_numpy(np.intp), take(view.features, found.index.to_numpy()))
