"""A study's photos as a queue to label, and as shelves to mend."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np

from lastlayer.analysis.checks.label_selection import side_by_side
from lastlayer.analysis.core.arrays import Floats, Ints, Mask, Matrix, take
from lastlayer.cache import Cache, read_cache
from lastlayer.cache.hdf5 import close_cache
from lastlayer.cache.label_history import NO_CLASS
from lastlayer.cache.records import ADDED, photo_files
from lastlayer.study import Settings, Study, read_settings
from lastlayer.study.memo import Memo
from lastlayer.study.rows.label_files import label_store, with_label_files
from lastlayer.study.rows.names import ClassIndex, in_natural_order, key
from lastlayer.study.rows.photo_names import unique_paths
from lastlayer.study.rows.split import Role
from lastlayer.study.rows.study import load_if_small, make_study, named_cache

from .answer_files import file_digest
from .choosing import choose
from .progress import study_status
from .queue import MOST_CLASSES_TO_SHOW, Batch, Photo, Question, Shelf
from .snapshot import Snapshot

_SHORTLIST = 5
_MOST_TO_ARRANGE = 500  # a longer sheet stays in its random order


class Pile:
    """A `Queue`. The cache may grow, and the study file may change, while it is in use.

    names: classes to offer before any photo has them.
    photos_to_come: gives how many are still being extracted.
    """

    takes_new_classes = True
    can_rename_classes = True

    def __init__(
        self,
        study_file: Path,
        names: Sequence[str] = (),
        photos_to_come: Callable[[], int] = lambda: 0,
    ) -> None:
        self.study_file, self._names, self._photos_to_come = study_file, names, photos_to_come
        self.store = label_store(study_file, read_settings(study_file))
        if not self.store.file.exists() and read_settings(study_file).labels:
            self.store.file.touch()  # a study does not open without the store that it names
        self._loaded: tuple[object, Cache, Matrix] | None = None
        self._studied: tuple[object, Study] | None = None
        self._snapshot: Snapshot | None = None
        self._looked_for: tuple[Cache, Mask] | None = None
        self._files: dict[str, tuple[Cache, int]] = {}
        self.study()

    def study(self) -> Study:
        """As the files now are. It is made anew only if one of them has changed."""
        settings = with_label_files(self.study_file, read_settings(self.study_file))
        cache, features = self._cache(settings)
        stored = [record.id for record in self.store.read()]
        state = id(cache), settings, _version(settings.corrections), stored
        if self._studied is None or self._studied[0] != state:
            study = make_study(cache, settings, features, Memo(), self.study_file)
            shown = np.flatnonzero(~study.hidden & ~study.split.has(Role.IGNORED))
            digests = cache.rows["digest"].to_numpy()[shown]
            self._files = {
                digest: (cache, row) for digest, row in zip(digests, shown.tolist(), strict=True)
            }
            self._studied = state, study
        return self._studied[1]

    def _cache(self, settings: Settings) -> tuple[Cache, Matrix]:
        file = named_cache(self.study_file, settings)
        if self._loaded is None or self._loaded[0] != _version(file):
            version, cache = _version(file), read_cache(file)
            self._loaded = version, cache, load_if_small(cache.head_inputs)
        return self._loaded[1:]

    def close(self) -> None:
        """Let go of the cache's file, which Windows cannot replace while it is open."""
        if self._loaded:
            close_cache(self._loaded[1])
        self._loaded = self._studied = None

    def snapshot(self) -> Snapshot:
        study = self.study()
        if self._snapshot is None or self._snapshot.study is not study:
            self._snapshot = Snapshot(study)
        return self._snapshot

    def classes(self) -> list[str]:
        spellings = {key(name): name for name in (*self._names, *self.study().split.classes)}
        return in_natural_order(spellings.values())

    def class_index(self) -> ClassIndex:
        """It also knows their former names, which a sheet or a model's answers may still use."""
        return ClassIndex(self.classes(), self.study().notes.former_names)

    def next_batch(self, count: int, taken: Collection[str] = ()) -> Batch:
        to_come = self._photos_to_come()  # read first: the cache can only have grown since
        now = self.snapshot()
        left_out = now.digests.isin(list(taken)).to_numpy() | self._gone(now.study.cache)
        chosen = choose(now, count, left_out)
        while replaced := [row for row in chosen if _is_replaced(now.study.cache, row)]:
            left_out[replaced] = True
            chosen = choose(now, count, left_out)
        rows = np.array(sorted(chosen, key=now.digests.iat.__getitem__), int)
        if len(rows) <= _MOST_TO_ARRANGE:
            rows = rows[side_by_side(take(now.study.penultimate, rows))]
        photos, classes = _photos(now.study, rows), now.study.split.classes
        questions = [
            Question(photo.digest, photo.path, chosen[row], _shortlist(probabilities, classes))
            for photo, row, probabilities in zip(photos, rows, now.probabilities(rows), strict=True)
        ]
        return Batch(questions, self.classes(), study_status(now, to_come), to_come > 0)

    def _gone(self, cache: Cache) -> Mask:
        """Added photos whose files were deleted, as a day's photos often are."""
        if self._looked_for is None or self._looked_for[0] is not cache:
            added = [source.name for source in cache.sources if source.layout == ADDED]
            gone = cache.rows["source"].isin(added).to_numpy(copy=True)
            gone[gone] = [
                not file.exists() for file in photo_files(cache.rows[gone], cache.sources)
            ]
            self._looked_for = cache, gone
        return self._looked_for[1]

    def shelves(self) -> list[Shelf]:
        now = self.snapshot()
        study, labels = now.study, now.study.split.corrected_labels
        # The surest disagreement first, and the surest agreement last.
        doubt = np.where(now.predicted == labels, -now.confidence, now.confidence)
        rows = np.array([row for _, row in self._files.values()], int)
        rows = rows[np.argsort(-doubt[rows], kind="stable")]
        photos = dict(zip(rows.tolist(), _photos(study, rows), strict=True))
        shelves = [Shelf(name, []) for name in study.split.classes]
        no_class, skipped = Shelf(NO_CLASS, [], False), Shelf("Skipped", [], False)
        for row, photo in photos.items():
            standing = study.notes.standings.get(row)
            if labels[row] >= 0:
                shelves[labels[row]].photos.append(photo)
            elif standing and (standing.label or standing.skips):
                (no_class if standing.label else skipped).photos.append(photo)
        return [shelf for shelf in (*shelves, no_class, skipped) if shelf.photos]

    def photo_file(self, digest: str) -> Path | None:
        if not (found := self._files.get(digest)):
            return None
        file = _file(*found)
        return file if file and file_digest(file) and not _is_replaced(*found) else None


def _file(cache: Cache, row: int) -> Path | None:
    source = next(one for one in cache.sources if one.name == cache.rows["source"].iat[row])
    return source.root and source.file(cache.rows["path"].iat[row])


def _is_replaced(cache: Cache, row: int) -> bool:
    """Whether a new photo has taken the name. Its label would go to the old photo."""
    file = _file(cache, row) if cache.provenance.recipe.from_photos else None
    return file is not None and file_digest(file) not in (None, cache.rows["digest"].iat[row])


def _photos(study: Study, rows: Ints) -> list[Photo]:
    digests, paths = (
        study.cache.rows["digest"].iloc[rows],
        unique_paths(study.cache.rows).iloc[rows],
    )
    return [Photo(*pair) for pair in zip(digests, paths, strict=True)]


def _shortlist(probabilities: Floats, classes: list[str]) -> tuple[str, ...]:
    if len(probabilities) <= MOST_CLASSES_TO_SHOW:
        return ()
    return tuple(in_natural_order(classes[n] for n in np.argsort(-probabilities)[:_SHORTLIST]))


def _version(file: Path | None) -> object:
    status = file and file.stat()
    return status and (status.st_ino, status.st_size, status.st_mtime_ns)
