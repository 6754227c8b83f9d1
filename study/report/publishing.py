"""What a page that others will see may say of the user's files."""

import base64
import io
import posixpath
import re
from dataclasses import replace

import pandas as pd

from lastlayer.cache import Cache, Recipe

_THUMBNAIL = 128
_HOME = r"(?i)(?:[^\s:'\"]*[/\\])?(?:[A-Z]:[/\\])?\b(?:home|Users)[/\\][^/\\]+[/\\]"


def public_paths(rows: pd.DataFrame) -> pd.Series:
    """Paths that leave their source's folder lose the folders that they all share, and any home."""
    paths: pd.Series = rows["path"].astype(str)
    leaving = paths.str.match(r"/|\.\./|~/|[A-Za-z]:/")
    for _, full in paths[leaving].groupby(rows["source"][leaving]):
        private = full.str.replace(r"(?i)^(.*/)?(home|Users)/[^/]+/", "", regex=True)
        shared = posixpath.commonprefix(private.tolist()).rfind("/") + 1
        paths = paths.mask(paths.index.isin(full.index), private.str[shared:])
    return paths


def public_skipped(cache: Cache) -> pd.DataFrame:
    skipped = cache.skipped.reset_index(drop=True)
    reasons = [re.sub(_HOME, "~/", reason) for reason in skipped["reason"]]
    return skipped.assign(path=public_paths(skipped), reason=reasons)


def public_recipe(recipe: Recipe) -> Recipe:
    """A model that is named by its folder keeps only the last part."""
    found = re.fullmatch(
        r"(local-dir:|(?=[/~]|[A-Za-z]:[/\\])).*[/\\]([^/\\]+)[/\\]?", recipe.model
    )
    return replace(recipe, model=found[1] + found[2]) if found else recipe


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def thumbnail(cache: Cache, row: int) -> str | None:
    """The photo's pixels and nothing else of its file; None if it is not at hand."""
    name, path = cache.rows["source"].iat[row], str(cache.rows["path"].iat[row])
    source = next(source for source in cache.sources if source.name == name)
    if source.root is None or not (file := source.file(path)).is_file():
        return None
    from lastlayer.serve_min import pixels  # slow to import, and most reruns have no photos

    recorded = cache.provenance.recipe.preprocessing
    spec = pixels.Preprocessing.from_json(recorded) if recorded else None
    try:
        image = pixels.decode(pixels.read_photo_bytes(file), _THUMBNAIL, spec).image
    except pixels.PhotoError:
        return None
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.info.clear()
    image.save(encoded := io.BytesIO(), "JPEG", quality=80)
    return data_url("image/jpeg", encoded.getvalue())
