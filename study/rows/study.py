"""A study: a cache, its settings, and its rows with their roles."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.analysis.core.arrays import Ints, Matrix, loaded
from lastlayer.analysis.core.data import Augmentation, Data, OwnHead
from lastlayer.analysis.heads.linear import LinearHead
from lastlayer.analysis.policy.conformal import rows_needed
from lastlayer.cache import EXAMPLE_STUDY, Cache, read_cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.matrices import Lazy, take

from ..memo import Memo
from ..settings import Settings, read_settings
from ..threads import threaded
from .names import alias_lines, match_outputs
from .photo_names import public_paths
from .roles import assign_roles
from .split import Role, Split, SplitNotes

_IN_MEMORY_VALUES = 200_000_000
_ENOUGH_VALIDATION_ROWS = 200


@dataclass(frozen=True)
class Study:
    """`path` is the cache or study file as it was given, or None for a cache in memory."""

    cache: Cache
    settings: Settings
    features: Matrix
    split: Split
    notes: SplitNotes
    memo: Memo
    path: Path | None = None

    @cached_property
    def paths(self) -> pd.Series:
        """Of the photos, without folders that are private."""
        return public_paths(self.cache.rows)

    @cached_property
    def own_outputs(self) -> tuple[Ints, str]:
        """The backbone's output for each class, or -1; and why the first such class has none."""
        columns, why_not = match_outputs(self.split.class_labels, self.cache.outputs)
        return np.array(columns), why_not

    @cached_property
    def data(self) -> Data:
        """The study's rows as `Classifier` takes them."""
        split, outputs, own_head = self.split, self.cache.outputs, None
        if outputs and outputs.weight is not None and outputs.bias is not None:
            columns = self.own_outputs[0]
            if (columns >= 0).any():
                weight = np.pad(outputs.weight, [(0, 0), (0, self.cache.n_middle)])
                own_head = OwnHead(LinearHead(weight, outputs.bias), columns)
        learnt_from = split.has(Role.SHIFTED) & (split.train_labels >= 0)
        data = Data(
            features=self.features,
            n_classes=len(split.classes),
            labels=split.labels,
            train_labels=split.train_labels,
            calibration=split.has(Role.VALIDATION) | learnt_from,
            sources=np.where(learnt_from, pd.factorize(self.cache.rows["source"])[0] + 1, 0),
            shifted=split.has(Role.SHIFTED) & ~learnt_from,
            outside_classes=np.where(split.has(Role.OUTSIDE), split.kinds, -1),
            groups=split.groups,
            positions=split.positions,
            keys=split.keys,
            own_head=own_head,
            n_middle=self.cache.n_middle,
        )
        level = max(self.settings.gate.accept, self.settings.confidence.coverage)
        enough = max(rows_needed(level), _ENOUGH_VALIDATION_ROWS)
        if 0 < data.independent(split.rows(Role.VALIDATION)) < enough and not split.training_seen:
            data = replace(data, calibration=data.calibration | split.has(Role.TRAIN))
        views = [_view(self.cache, data.probe_rows, path) for path in self.settings.augment]
        return replace(data, augmentations=tuple(views))


def open_study(
    source: str | Path | Cache | None = None,
    settings: Settings | None = None,
    memo: Memo | None = None,
) -> Study:
    """The study of a cache, a STUDY.toml or, by default, the bundled example."""
    if isinstance(source, Cache):
        path, cache, written = None, source, Settings()
    else:
        path = Path(source or EXAMPLE_STUDY)
        cache, written = read_study(path)
    settings, features, memo = settings or written, load_if_small(cache.head_inputs), memo or Memo()
    if path and settings.corrections is None and default_corrections(path).is_file():
        settings = replace(settings, corrections=default_corrections(path))
    split, notes = assign_roles(cache, settings, features, memo)
    if typos := notes.misspelt:
        pairs = ", ".join(f"{rare!r} for {meant!r}" for rare, meant in typos.items())
        raise InputError(
            f"{settings.corrections} may misspell a class: {pairs}. If so, correct it there. If "
            "they differ, add to a STUDY.toml that names the cache:\n"
            + alias_lines({rare: rare for rare in typos})
        )
    return Study(cache, settings, features, split, notes, memo, path)


def read_study(path: Path) -> tuple[Cache, Settings]:
    """path: a STUDY.toml, or a cache, which has the default settings."""
    if path.suffix.casefold() != ".toml":
        return read_cache(path), Settings(title=path.name)
    if (settings := read_settings(path)).cache is None:
        raise InputError(f'{path} does not name its cache: begin it with cache = "photos.h5"')
    return read_cache(settings.cache), settings


def default_corrections(path: Path) -> Path:
    """The corrections of a cache or a study file that names none."""
    return path.with_suffix(".fixes.csv")


def load_if_small(features: Matrix) -> Matrix:
    """A float32 array where that fits comfortably in memory, and otherwise read on demand."""
    if math.prod(features.shape) <= _IN_MEMORY_VALUES:
        return threaded(loaded, features).astype(np.float32, copy=False)
    return Lazy(
        features.shape,
        lambda rows: features[rows] if isinstance(rows, slice) else take(features, rows),
    )


def _view(cache: Cache, rows: Ints, path: Path) -> Augmentation:
    """Only views of the training `rows` are kept, so that none can leak."""
    view = read_cache(path)
    ours, theirs = cache.provenance.recipe, view.provenance.recipe
    if differences := ours.differences(theirs.under_view_of(ours)):
        raise InputError(f"{path} is not a view of this cache: {'; '.join(differences)}")
    row_of = dict(zip(cache.rows["digest"].iloc[rows], rows.tolist(), strict=True))
    if (found := view.rows["digest"].map(row_of).dropna()).empty:
        raise InputError(f"the view {theirs.view} holds no training photo")
    return Augmentation(found.to_numpy(np.intp), take(view.head_inputs, found.index.to_numpy()))
