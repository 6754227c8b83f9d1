"""The inputs that a graph is verified on."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lastlayer.analysis.core.arrays import Floats, take
from lastlayer.cache import Recipe
from lastlayer.cache.errors import InputError
from lastlayer.cache.records import photo_files
from lastlayer.serve_min import pixels
from lastlayer.serve_min.finding import files_under, named_like_a_photo
from lastlayer.study import Study
from lastlayer.study.rows.split import Role

INT8_MIN_PHOTOS = 50
# Equal arithmetic shows on a few photos; agreement between precisions is a rate.
_FEW_PHOTOS, _MANY_PHOTOS = 24, 300


@dataclass(frozen=True)
class Trial:
    """An input to the graph, with its features and held-out class if the cache has them."""

    name: str
    batch: Floats
    cached: Floats | None = None
    label: int = -1


def choose_photos(
    recipe: Recipe, study: Study | None, given: Sequence[Path], int8: bool
) -> list[Path]:
    """Those given, or else the cache's own. Requests that cannot be met fail here, at once."""
    if recipe.view.keys() - {"size", "filter"}:
        raise InputError(f"the cache holds altered photos ({recipe.view}); export the plain cache")
    if recipe.precision == "int8" and not int8:
        raise InputError(
            "the cache was extracted in int8, so serving what was measured needs --int8"
        )
    most = _MANY_PHOTOS if int8 or recipe.precision != "float32" else _FEW_PHOTOS
    files = _find_photos(given) if given else []
    if study and not given:
        files = _cached_photos(study, most)
    if int8 and len(files) < INT8_MIN_PHOTOS:
        raise InputError(
            f"int8 is accepted only when verified on at least {INT8_MIN_PHOTOS} photos, and "
            f"{len(files)} were found: add --photos FOLDER"
        )
    return files


def _find_photos(paths: Sequence[Path]) -> list[Path]:
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        found += filter(named_like_a_photo, files_under(path)) if path.is_dir() else [path]
    if not found:
        raise InputError(f"there are no photos in {', '.join(map(str, paths))}")
    return list(dict.fromkeys(found))


def _cached_photos(study: Study, most: int) -> list[Path]:
    """Some of the cache's own photos that are still where they were: one in five is outside."""
    split, found = study.split, list[Path]()
    for rows, count in (
        (split.rows(Role.OUTSIDE), most // 5),
        (np.flatnonzero((split.labels >= 0) | split.has(Role.UNLABELLED)), most),
    ):
        tried = rows[np.argsort(split.keys[rows])[: 20 * most]]
        files = photo_files(study.cache.rows.iloc[tried], study.cache.sources)
        found += [file for file in files if file.is_file()][: count - len(found)]
    return found


def generated_features(class_means: Floats, std: Floats, count: int) -> Floats:
    """Rows on and beyond the lines between class means, so that every decision occurs."""
    random = np.random.default_rng(0)
    start, end = class_means[random.integers(len(class_means), size=(2, count))]
    noise = random.normal(size=start.shape) * random.random((count, 1)) * 2 * std
    return np.asarray(start + random.random((count, 1)) * (end - start) + noise, np.float32)


def photos(
    paths: Iterable[Path],
    study: Study | None,
    spec: pixels.Preprocessing,
    skip: Callable[[str], None],
) -> Iterator[Trial]:
    row_of = {digest: row for row, digest in enumerate(study.cache.rows["digest"] if study else ())}
    for path in paths:
        try:
            batch = pixels.preprocess(data := pixels.read_photo_bytes(path), spec)
        except pixels.PhotoError as error:
            skip(f"Skipped {path}: {error}")
            continue
        if study is None or (row := row_of.get(hashlib.sha256(data).hexdigest())) is None:
            yield Trial(str(path), batch)
        else:
            held_out = study.split.has(Role.TEST, Role.SHIFTED)[row] and not study.data.train[row]
            label = study.split.labels[row] if held_out else -1
            yield Trial(str(path), batch, take(study.features, np.array([row])), label)
