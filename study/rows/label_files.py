"""Which store and corrections file a study uses, and which others speak of its photos."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lastlayer.cache import Cache, read_cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.hdf5 import close_cache
from lastlayer.cache.label_history import Standing
from lastlayer.cache.label_store import SUFFIX, Kind, LabelStore

from ..settings import Settings, read_settings
from .testimony import Testimony

_CORRECTIONS_SUFFIX = ".fixes.csv"


def cache_file(path: Path, settings: Settings) -> Path:
    """path: a study file with these `settings`, or a cache."""
    return settings.cache if settings.cache and path.suffix.casefold() == ".toml" else path


def label_store(path: Path, settings: Settings) -> LabelStore:
    """It may not exist yet."""
    named = settings.labels
    return LabelStore(named) if named else LabelStore.beside(cache_file(path, settings))


def with_label_files(path: Path, settings: Settings) -> Settings:
    """With the files that apply where the settings name none."""
    beside = [one.with_suffix(_CORRECTIONS_SUFFIX) for one in (path, cache_file(path, settings))]
    corrections = settings.corrections or next(filter(Path.is_file, beside), None)
    return replace(settings, corrections=corrections, labels=label_store(path, settings).file)


def tie_corrections_to_photos(file: Path) -> None:
    """Before a cache is extracted again: its paths may then mean other photos, or none."""
    studies = {file: Settings()}
    for study_file in file.parent.glob("*.toml"):
        with contextlib.suppress(InputError, OSError):  # it need not be a study file
            settings = read_settings(study_file)
            if settings.cache and settings.cache.resolve() == file.resolve():
                studies[study_file] = settings
    for path, settings in studies.items():
        if (settings := with_label_files(path, settings)).corrections:
            with contextlib.suppress(InputError, OSError):  # `report` says what is wrong with it
                close_cache(cache := read_cache(file))
                Testimony(cache, settings).note_new_lines()


class UnusedFile(NamedTuple):
    """setting: the key of a study file that would name it. standings: by row."""

    file: Path
    setting: str
    standings: dict[int, Standing]


def unused_files(cache: Cache, path: Path, settings: Settings) -> Iterator[UnusedFile]:
    """Stores and corrections files beside the cache that say something about its photos."""
    folder, unlabelled = cache_file(path, settings).parent, [""] * len(cache.rows)
    candidates = {file: Settings(labels=file) for file in sorted(folder.glob(f"*{SUFFIX}"))}
    stores = list(candidates)
    for file in sorted(folder.glob(f"*{_CORRECTIONS_SUFFIX}")):
        candidates[file] = Settings(corrections=file)
    for store in stores:
        with contextlib.suppress(InputError, OSError):
            for name in {one.file for one in LabelStore(store).read() if one.kind == Kind.LINE}:
                candidates[folder / name] = Settings(corrections=folder / name, labels=store)
    in_use = {file.resolve() for file in (settings.labels, settings.corrections) if file}
    for file, reading in candidates.items():
        if file.resolve() in in_use:
            continue
        with contextlib.suppress(InputError, OSError):  # it is of other photos, or is damaged
            testimony = Testimony(cache, reading)
            if reading.corrections:
                testimony.records = []  # the store only says which photos the lines mean
            if standings := testimony.standings(unlabelled, [], takes_new_classes=True):
                yield UnusedFile(
                    file, "corrections" if reading.corrections else "labels", standings
                )
