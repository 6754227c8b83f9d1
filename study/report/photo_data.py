"""The photos of a page's galleries, as the JSON that photos.js shows and corrects."""

import base64
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from lastlayer.serve_min.spreadsheets import defused

from ..rows.photo_names import unique_paths
from ..rows.split import Role
from ..rows.study import Study
from ..sections.document import Gallery
from .thumbnails import Original, find_original, thumbnails

MOST_THUMBNAILS = 400
MOST_THUMBNAIL_BYTES = 4_000_000  # a third more in the page


def photo_data(studies: Sequence[Study], galleries: list[Gallery], store: Path) -> dict[str, Any]:
    """Each photo is stored once. Those of the first study can be relabelled.

    A `cell` is a path or a class as the corrections file holds it. A `label` is a class number,
    or -1.
    """
    own = studies[0]
    every = {id(study): study for study in [*studies, *(one.study for one in galleries)]}
    paths = {key: unique_paths(study.cache.rows).to_numpy() for key, study in every.items()}
    hidden = {photo for study in every.values() for photo in _left_out(study)}
    photos: dict[tuple[int, int], dict[str, Any]] = {}
    originals: dict[tuple[int, int], Original] = {}
    for study, row in _round_robin(galleries):
        if (key := (id(study), row)) in photos:
            continue
        photos[key] = {"number": len(photos), "path": paths[id(study)][row]}
        if study is own:
            photos[key] |= {
                "cell": defused(photos[key]["path"]),
                "label": int(own.split.labels[row]),
            }
        source, path, digest = (
            str(study.cache.rows[c].iat[row]) for c in ("source", "path", "digest")
        )
        if len(originals) == MOST_THUMBNAILS or digest in hidden or (source, path) in hidden:
            continue
        if original := find_original(study.cache, source, path):
            originals[key] = original
    room = MOST_THUMBNAIL_BYTES
    for key, content in zip(originals, thumbnails([*originals.values()], store), strict=True):
        if content and (room := room - len(content)) >= 0:
            photos[key]["image"] = f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"

    def entries(gallery: Gallery) -> list[Any]:
        return [[photos[id(gallery.study), one.row]["number"], *one[1:]] for one in gallery.photos]

    corrected = own.notes.corrections.rows if own.notes.corrections else ()
    return {
        "photos": list(photos.values()),
        "galleries": [
            {"title": g.title, "total": g.total, "photos": entries(g)} for g in galleries
        ],
        "classes": [{"name": name, "cell": defused(name)} for name in own.split.classes],
        # A saved file replaces the one in force, so it must repeat its lines.
        "applied": [
            (defused(paths[id(own)][row]), int(own.split.labels[row])) for row in corrected
        ],
    }


def _left_out(study: Study) -> list[str | tuple[str, str]]:
    """The digest and the (source, path) of each dropped or ignored photo.

    People drop a photo because it should not be seen, so no cache on the page may show it.
    """
    rows = study.cache.rows[study.split.has(Role.IGNORED)]
    return [*rows["digest"].astype(str), *zip(rows["source"], rows["path"], strict=True)]


def _round_robin(galleries: list[Gallery]) -> list[tuple[Study, int]]:
    """Every gallery's first photo, then every second, so that all get some of the thumbnails."""
    each = [[(one.study, photo.row) for photo in one.photos] for one in galleries]
    return [photo for turn in zip_longest(*each) for photo in turn if photo]
