"""Choose a cache's pixel rules, once, from its photos."""

import contextlib
import itertools
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from lastlayer.cache import Recipe
from lastlayer.serve_min import bit_depth, pixels
from lastlayer.serve_min.formats import as_photo_errors, channel_pages, open_photo
from lastlayer.serve_min.pixels import Fit, PhotoError, Preprocessing, read_photo_bytes
from lastlayer.serve_min.threads import in_parallel, usable_cpus

from .options import Say

SURVEYED = 500  # photos of each source
# A centre crop drops more than half of a photo that is this many times as long as it is wide.
_ELONGATED = 2
_ELONGATED_SHARE = 1 / 3


def choose_pixel_rules(
    spec: Preprocessing,
    photos: Mapping[str, Sequence[Path | pixels.Picture]],
    fit: Fit | None,
    earlier: Recipe | None,
    say: Say,
) -> Preprocessing:
    """The backbone's `spec` with the `fit`, white levels and page rule that the photos call for.

    `photos` are all that each source lists, so shards agree. An `earlier` cache keeps its rules.
    """
    found, remarks = replace(spec, fit=fit or "crop"), []
    whole: Fit = "squash" if spec.crop_mode == "squash" else "pad"
    for name, given in photos.items():
        survey = _survey(given)
        for kind, white in survey.groupby("kind")["white"].max().astype(int).items():
            # A later source of deeper photos must not darken those that the model is fitted on.
            if (level := found.white_levels.get(str(kind))) is None:
                found = replace(found, white_levels=found.white_levels | {str(kind): white})
                remarks.append(f"{name}: the white level of {kind} photos is {white}")
            elif white < level:
                remarks.append(
                    f"{name}: its {kind} photos stay within {white}, so they look dark at the "
                    f"white level {level}"
                )
        pages, channels = survey["pages"], survey["channels"]
        if any((channels == count).mean() > 0.5 for count in (2, 3)):
            found = replace(found, merge_pages=True)
            remarks.append(f"{name}: a TIFF's first grey pages are merged as red, green and blue")
        if dropped := (pages > (channels if found.merge_pages else 1)).sum():
            say(f"{name}: {dropped} of {len(survey)} photos looked at have pages that are not read")
        if fit is None and (survey["elongation"] > _ELONGATED).mean() >= _ELONGATED_SHARE:
            found = replace(found, fit=whole)
            remarks.append(
                f"{name}: many photos are over {_ELONGATED} times as long as wide, so all are "
                f"fitted whole (--fit {whole})"
            )
    chosen = earlier_rules(spec, earlier) if earlier and earlier.from_photos else found
    chosen = replace(chosen, fit=fit or chosen.fit)
    applies = chosen == replace(found, rules=chosen.rules)
    notice = "the cache keeps the pixel rules that its rows were made with; under --overwrite, "
    for remark in remarks:
        say(remark if applies else notice + remark)
    return chosen


def earlier_rules(spec: Preprocessing, recipe: Recipe) -> Preprocessing:
    """The backbone's own transform under the pixel rules of `recipe`."""
    stored = Preprocessing.from_json(recipe.preprocessing or {})
    chosen = ("rules", "fit", "white_levels", "merge_pages")
    return replace(spec, **{name: getattr(stored, name) for name in chosen})


def _survey(photos: Sequence[Path | pixels.Picture]) -> pd.DataFrame:
    """A seeded sample of the photos that can be read."""
    shuffled = random.Random(0).sample(photos, len(photos))
    looked_at = in_parallel(_look_at, shuffled, usable_cpus(), ahead=2 * usable_cpus())
    readable = list(itertools.islice(filter(None, looked_at), SURVEYED))
    return pd.DataFrame(readable, columns=["elongation", "pages", "channels", "kind", "white"])


def _look_at(photo: Path | pixels.Picture) -> dict[str, Any] | None:
    with contextlib.suppress(PhotoError):  # extraction lists it, with the cause
        data = read_photo_bytes(photo) if isinstance(photo, Path) else photo
        if not isinstance(data, bytes):
            return _measure(pixels.as_new_image(data), b"")
        with pixels.reserved_for(data, at_least=1):
            return _measure(open_photo(data), data)
    return None


def _measure(image: Image.Image, data: bytes) -> dict[str, Any]:
    """Only a photo of over 8 bits that declares no white level has a `kind` and a `white`."""
    seen: dict[str, Any] = {"elongation": max(image.size) / min(image.size)}
    with as_photo_errors():
        seen["pages"] = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
    seen["channels"] = channel_pages(image)
    if bit_depth.is_deep_grey(image) or bit_depth.is_deep_colour(image):
        for page in range(seen["channels"]):
            image.seek(page)
            samples = bit_depth.read_deep(image, data)
            if samples.declared_white is None:
                white = max(samples.least_white(), seen.get("white", 0))
                seen |= {"kind": samples.kind, "white": white}
    return seen
