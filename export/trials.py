"""The inputs that a graph is verified on."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from lastlayer.cache.errors import InputError
from lastlayer.cache.matrices import take
from lastlayer.serve_min import pixels
from lastlayer.serve_min.finding import files_under, named_like_a_photo
from lastlayer.study import Study
from lastlayer.study.rows.design import Role

from .verify import Trial

if TYPE_CHECKING:
    from lastlayer.extract.backbones import Backbone

_FEATURE_ROWS = 500
_GENERATED_SIDES = (1, 2, 4, 16, 64, 256)


def find_photos(paths: Sequence[Path]) -> list[Path]:
    found = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        found += (
            [f for f in files_under(path) if named_like_a_photo(f)] if path.is_dir() else [path]
        )
    if paths and not found:
        raise InputError(f"there are no photos in {', '.join(map(str, paths))}")
    return list(dict.fromkeys(found))


def cached_rows(study: Study) -> Iterator[Trial]:
    rows = study.design.sample(np.arange(len(study.design.roles)), _FEATURE_ROWS)
    for row, features in zip(rows, take(study.examples.features, rows), strict=True):
        yield Trial(f"row {row}", features[None], features)


def generated_images(backbone: "Backbone") -> Iterator[Trial]:
    """Random colours, from one flat field to fine noise."""
    random = np.random.default_rng(0)
    for side in _GENERATED_SIDES:
        image = Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8))
        batch = pixels.normalise(pixels.crop(image, backbone.spec)[None], backbone.spec)
        yield Trial(f"a generated {side}x{side} image", batch, backbone.features(batch)[0])


def photos(
    paths: Sequence[Path],
    study: Study,
    backbone: "Backbone",
    int8: bool,
    skip: Callable[[str], None],
) -> Iterator[Trial]:
    """A photo that the cache holds is compared with its very row; any other is run through torch.

    Float16 rows are too coarse for the float tolerance, but fine for judging int8.
    """
    cache, design = study.cache, study.design
    row_of = {digest: row for row, digest in enumerate(cache.rows["digest"])}
    exact = cache.provenance.recipe.precision == "float32" and not cache.compact
    reported = np.where(design.has(Role.TEST, Role.SHIFTED), design.labels, -1)
    for path in paths:
        try:
            data = pixels.read_photo_bytes(path)
            batch = pixels.preprocess(data, backbone.spec)
        except pixels.PhotoError as error:
            skip(f"{path}: {error}")
            continue
        row = row_of.get(hashlib.sha256(data).hexdigest())
        cached = row is not None and (exact or int8)
        features = (
            take(study.examples.features, np.array([row])) if cached else backbone.features(batch)
        )
        yield Trial(str(path), batch, features[0], -1 if row is None else int(reported[row]))
