"""Choose a cache's pixel rules, once, from its photos."""

import contextlib
import itertools
import random
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from lastlayer.cache import Recipe
from lastlayer.serve_min import bit_depth, pixels
from lastlayer.serve_min.formats import open_photo
from lastlayer.serve_min.pixels import Fit, PhotoError, Preprocessing, read_photo_bytes
from lastlayer.serve_min.threads import in_parallel, usable_cpus

from .options import Say
from .sources import Photos

SURVEYED = 500  # photos of each source
# A centre crop drops more than half of a photo that is this many times as long as it is wide.
_ELONGATED = 2
_ELONGATED_SHARE = 1 / 3


def choose_pixel_rules(
    spec: Preprocessing, photos: Photos, fit: Fit | None, earlier: Recipe | None, say: Say
) -> Preprocessing:
    """The backbone's `spec` with the `fit` and white levels that these photos call for.

    It looks at all listed photos, so that shards agree. Rows added to `earlier` keep its rules.
    """
    found, remarks = replace(spec, fit=fit or "crop"), []
    whole: Fit = "squash" if spec.crop_mode == "squash" else "pad"
    for name in (source.name for source in photos.sources if not source.outside):
        survey = _survey(photos.rows["file"][photos.rows["source"] == name].tolist())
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
        if fit is None and (survey["elongation"] > _ELONGATED).mean() >= _ELONGATED_SHARE:
            found = replace(found, fit=whole)
            remarks.append(
                f"{name}: many photos are over {_ELONGATED} times as long as wide, so all are "
                f"fitted whole (--fit {whole})"
            )
    chosen = earlier_rules(spec, earlier) if earlier and earlier.from_photos else found
    chosen = replace(chosen, fit=fit or chosen.fit)
    applies = (chosen.fit, chosen.white_levels) == (found.fit, found.white_levels)
    notice = "the cache keeps the pixel rules that its rows were made with; under --overwrite, "
    for remark in remarks:
        say(remark if applies else notice + remark)
    return chosen


def earlier_rules(spec: Preprocessing, recipe: Recipe) -> Preprocessing:
    """The backbone's own transform under the pixel rules of `recipe`."""
    stored = Preprocessing.from_json(recipe.preprocessing or {})
    return replace(spec, rules=stored.rules, fit=stored.fit, white_levels=stored.white_levels)


def _survey(files: list[Path]) -> pd.DataFrame:
    """A seeded sample of the photos that can be read."""
    shuffled = random.Random(0).sample(files, len(files))
    looked_at = in_parallel(_look_at, shuffled, usable_cpus(), ahead=2 * usable_cpus())
    readable = list(itertools.islice(filter(None, looked_at), SURVEYED))
    return pd.DataFrame(readable, columns=["elongation", "kind", "white"])


def _look_at(file: Path) -> dict[str, Any] | None:
    """Only a photo of over 8 bits that declares no white level has a `kind` and a `white`."""
    with contextlib.suppress(PhotoError):  # extraction lists it, with the cause
        data = read_photo_bytes(file)
        with pixels.reserved_for(data, at_least=1):
            image = open_photo(data)
            seen: dict[str, Any] = {"elongation": max(image.size) / min(image.size)}
            if bit_depth.is_deep_grey(image) or bit_depth.is_deep_colour(image):
                samples = bit_depth.read_deep(image, data)
                if samples.declared_white is None:
                    seen |= {"kind": samples.kind, "white": samples.least_white()}
            return seen
    return None
