"""A study: a cache, its settings, and its rows with their roles."""

import contextlib
import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.analysis.checks.lookalikes import copies_of
from lastlayer.analysis.core.arrays import Ints, Mask, Matrix, loaded
from lastlayer.analysis.core.data import Augmentation, Data, OwnHead, without_middle
from lastlayer.analysis.heads.linear import LinearHead
from lastlayer.analysis.policy.conformal import rows_needed
from lastlayer.cache import EXAMPLE_STUDY, Cache, read_cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.matrices import Lazy, subset, take

from ..memo import Memo
from ..settings import Settings, read_settings
from ..threads import threaded
from .corrections import read_lines
from .label_files import UnusedFile, unused_files, with_label_files
from .names import alias_lines, key, match_outputs
from .notices import about_left_out, about_typos, about_unused_file
from .photo_names import public_paths
from .roles import assign_roles
from .split import Role, Split, SplitNotes
from .testimony import Testimony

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

    @property
    def penultimate(self) -> Matrix:
        return without_middle(self.features, self.cache.n_middle)

    def select(self, rows: Ints) -> "Study":
        """Only `rows`, with the roles and folds that they have here."""
        features = load_if_small(subset(self.features, rows))
        cache, split = self.cache.select(rows), self.split.select(rows)
        return replace(
            self, cache=cache, features=features, split=split, notes=self.notes.select(rows)
        )

    @cached_property
    def hidden(self) -> Mask:
        """Photos that no page may show: those dropped here or in a file nearby, and copies."""
        dropped = self.split.dropped.copy()
        for unused in self._unused_files:
            theirs = [row for row, one in unused.standings.items() if one.is_dropped]
            dropped[[row for row in theirs if row not in self.notes.standings]] = True
        return dropped | copies_of(self.penultimate, np.flatnonzero(dropped))

    @cached_property
    def settled(self) -> Mask:
        """Rows whose label a person has confirmed, corrected or dropped."""
        settled = np.zeros(len(self.split.roles), bool)
        settled[[row for row, one in self.notes.standings.items() if one.is_settled]] = True
        settled[self.notes.corrected_rows] = True
        return settled

    @cached_property
    def notices(self) -> list[str]:
        """Lines about labels that exist, and that the figures lack."""
        lines: list[str] = []
        for unused in self._unused_files:
            lines += about_unused_file(unused, self.notes, self.settings.labels)
        return [*lines, *about_left_out(self.notes), *about_typos(self.split, self.notes)]

    @cached_property
    def _unused_files(self) -> list[UnusedFile]:
        return list(unused_files(self.cache, self.path, self.settings)) if self.path else []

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
            unchecked=self.notes.unchecked_labels(),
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
    settings = settings or written
    if settings.labels and settings.labels == written.labels and not settings.labels.is_file():
        raise InputError(f"{path} names the label store {settings.labels}, which does not exist")
    if path:
        settings = with_label_files(path, settings)
    study = make_study(cache, settings, load_if_small(cache.head_inputs), memo or Memo(), path)
    if settings.corrections and study.notes.misspelt:
        _check_spelling(study, settings.corrections)
    return study


def make_study(
    cache: Cache, settings: Settings, features: Matrix, memo: Memo, path: Path | None
) -> Study:
    """From what is loaded already. A study with a `path` also keeps its label store up to date."""
    split, notes = assign_roles(cache, settings, features, memo)
    if path and settings.corrections:
        with contextlib.suppress(OSError):  # a study in a read-only folder still opens
            Testimony(cache, settings).note_new_lines()
    return Study(cache, settings, features, split, notes, memo, path)


def _check_spelling(study: Study, corrections: Path) -> None:
    """Nobody confirmed a new class in a corrections file, as the page asks people to."""
    typed = {key(line.cell) for line in read_lines(corrections)}
    if typos := {rare: meant for rare, meant in study.notes.misspelt.items() if key(rare) in typed}:
        pairs = ", ".join(f"{rare!r} for {meant!r}" for rare, meant in typos.items())
        raise InputError(
            f"{corrections} may misspell a class: {pairs}. If so, correct it there. "
            "If they differ, add to a STUDY.toml that names the cache:\n"
            + alias_lines({rare: rare for rare in typos})
        )


def read_study(path: Path) -> tuple[Cache, Settings]:
    """path: a STUDY.toml, or a cache, which has the default settings."""
    if path.suffix.casefold() != ".toml":
        return read_cache(path), Settings(title=path.name)
    settings = read_settings(path)
    return read_cache(named_cache(path, settings)), settings


def named_cache(study_file: Path, settings: Settings) -> Path:
    if settings.cache is None:
        raise InputError(f'{study_file} does not name its cache: begin it with cache = "photos.h5"')
    return settings.cache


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
