"""A page's photos as the data that its script shows and corrects, each photo stored once."""

import base64
from itertools import zip_longest
from pathlib import Path
from typing import Any

from lastlayer.cache import Cache
from lastlayer.serve_min.spreadsheets import defused

from ..rows.design import Role
from ..rows.photo_names import unique_paths
from ..rows.study import Study
from .document import Gallery
from .thumbnails import Original, find_original, thumbnails

MOST_THUMBNAILS = 400
MOST_THUMBNAIL_BYTES = 4_000_000  # a third more in the page


def album(study: Study, galleries: list[Gallery], store: Path) -> dict[str, Any]:
    """`paths` and `classes` come twice: to be shown, and as cells of fixes.csv.

    Photos of the study's own cache have their class number as `label`, or -1.
    """
    photos: dict[tuple[int, int], dict[str, Any]] = {}
    originals: dict[tuple[int, int], Original] = {}
    caches = {id(cache): cache for cache in [study.cache, *(g.cache for g in galleries)] if cache}
    paths = {number: unique_paths(cache.rows).to_numpy() for number, cache in caches.items()}
    for cache, row in _in_turn(study.cache, galleries):
        if (key := (id(cache), row)) in photos:
            continue
        photos[key] = {"number": len(photos), "path": paths[id(cache)][row]}
        if cache is study.cache:
            photos[key]["cell"] = defused(photos[key]["path"])
            photos[key]["label"] = int(study.design.labels[row])
        if len(originals) < MOST_THUMBNAILS:
            source, path = cache.rows["source"].iat[row], cache.rows["path"].iat[row]
            if original := find_original(cache, str(source), str(path)):
                originals[key] = original
    room = MOST_THUMBNAIL_BYTES
    for key, content in zip(originals, thumbnails([*originals.values()], store), strict=True):
        if content and (room := room - len(content)) >= 0:
            photos[key]["image"] = f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"

    def entries(gallery: Gallery) -> list[Any]:
        number = id(gallery.cache or study.cache)
        return [[photos[number, one.row]["number"], *one[1:]] for one in gallery.photos]

    return {
        "photos": list(photos.values()),
        "galleries": [
            {"title": g.title, "total": g.total, "photos": entries(g)} for g in galleries
        ],
        "classes": [{"name": name, "cell": defused(name)} for name in study.design.classes],
        "applied": _applied(study, paths[id(study.cache)]),
    }


def _in_turn(own: Cache, galleries: list[Gallery]) -> list[tuple[Cache, int]]:
    """Every gallery's first photo, then every second, so that all get some of the thumbnails."""
    each = [[(one.cache or own, photo.row) for photo in one.photos] for one in galleries]
    return [photo for turn in zip_longest(*each) for photo in turn if photo]


def _applied(study: Study, paths: Any) -> list[tuple[object, int]]:
    """The corrections in force, which a saved file must repeat."""
    design, corrections = study.design, study.decisions.corrections
    return [
        (defused(paths[row]), -1 if design.roles[row] == Role.IGNORED else int(design.labels[row]))
        for row in (corrections.rows if corrections else ())
    ]
