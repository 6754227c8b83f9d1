"""The photos of a page's galleries, as the JSON that photos.js shows."""

import base64
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from lastlayer.cache import EXAMPLE_STUDY

from ..privacy import without_home
from ..results.document import Gallery
from ..rows.split import Role
from ..rows.study import Study
from ..shell import shown_path
from .thumbnails import Original, find_original, thumbnails

MOST_THUMBNAILS = 400
MOST_THUMBNAIL_BYTES = 4_000_000  # a third more in the page
_TOO_MANY = "Some photos are only named, to keep the page small."
_COLUMNS = ("source", "path", "digest")


def photo_data(studies: Sequence[Study], galleries: list[Gallery], store: Path) -> dict[str, Any]:
    """Each photo is stored once. A gallery's `cache` is a place in `studies`."""
    hidden = {photo for study in studies for photo in _left_out(study)}
    photos: dict[tuple[int, int], dict[str, Any]] = {}
    originals: dict[tuple[int, int], Original] = {}
    reasons: dict[str, int] = {}  # why a photo has no picture, numbered
    columns = [[study.cache.rows[name] for name in _COLUMNS] for study in studies]
    for key in dict.fromkeys(_round_robin(galleries)):
        study, row = studies[key[0]], key[1]
        source, path, digest = (str(column.iat[row]) for column in columns[key[0]])
        name = f"{source}/" if len(study.cache.sources) > 1 else ""
        photo = photos[key] = {"number": len(photos), "path": name + study.paths.iat[row]}
        if digest in hidden or (source, path) in hidden:
            reason = "A photo that is left out is never shown."
        elif original := find_original(study.cache, source, path):
            reason = _TOO_MANY
            if len(originals) < MOST_THUMBNAILS:
                originals[key] = original
        else:
            reason = _why_not_found(study, source)
        photo["reason"] = reasons.setdefault(reason, len(reasons))
    room = MOST_THUMBNAIL_BYTES
    for key, content in zip(originals, thumbnails([*originals.values()], store), strict=True):
        if not content:
            photos[key]["reason"] = reasons.setdefault("A photo could not be read.", len(reasons))
        elif (room := room - len(content)) >= 0:
            photos[key]["image"] = f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"
            del photos[key]["reason"]

    def entries(gallery: Gallery) -> list[Any]:
        return [[photos[gallery.cache, one.row]["number"], one.caption] for one in gallery.photos]

    return {
        "photos": list(photos.values()),
        "reasons": list(reasons),
        "galleries": [
            {"title": g.title, "total": g.total, "photos": entries(g)} for g in galleries
        ],
    }


def _why_not_found(study: Study, source_name: str) -> str:
    root = next(source.root for source in study.cache.sources if source.name == source_name)
    if root is None or study.path == EXAMPLE_STUDY:
        return "This cache came without its photos, so they are only named."
    return (
        f"Photos of {source_name} were not found in {without_home(shown_path(root))}. If they have "
        "moved, run your extract command again with their new place and the same --out, and then "
        "the report. The features are kept, so that is quick."
    )


def _left_out(study: Study) -> list[str | tuple[str, str]]:
    """The digest and the (source, path) of each dropped or ignored photo.

    People drop a photo because it should not be seen, so no cache on the page may show it.
    """
    rows = study.cache.rows[study.split.has(Role.IGNORED) | study.hidden]
    return [*rows["digest"].astype(str), *zip(rows["source"], rows["path"], strict=True)]


def _round_robin(galleries: list[Gallery]) -> list[tuple[int, int]]:
    """Every gallery's first photo, then every second, so that all get some of the thumbnails."""
    each = [[(one.cache, photo.row) for photo in one.photos] for one in galleries]
    return [photo for turn in zip_longest(*each) for photo in turn if photo]
