"""Choose a cache's pixel rules, once, from its photos."""

import contextlib
import itertools
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lastlayer.serve_min import bit_depth, pixels
from lastlayer.serve_min.formats import open_photo
from lastlayer.serve_min.pixels import Fit, PhotoError, Preprocessing, read_photo_bytes
from lastlayer.serve_min.threads import in_parallel, usable_cpus

SURVEYED = 500  # photos of each source
# A centre crop drops more than half of a photo that is this many times as long as it is wide.
_ELONGATED = 2
_ELONGATED_SHARE = 1 / 3


@dataclass(frozen=True)
class PixelRules:
    spec: Preprocessing
    remarks: list[str]


@dataclass(frozen=True)
class _Surveyed:
    elongation: float
    white_levels: dict[str, int]  # empty unless the photo is deep and declares no white


def choose_pixel_rules(
    spec: Preprocessing,
    photos: Mapping[str, Sequence[Path]],
    fit: Fit | None = None,
    earlier: dict[str, Any] | None = None,
) -> PixelRules:
    """The backbone's `spec` with the rules for these photos, and remarks to print.

    photos: the files of each inside source, before sampling and sharding, so that shards agree.
    fit: the user's choice, if any.
    earlier: the `Recipe.preprocessing` of the rows that this run adds to, whose rules are kept.
    """
    surveys = {name: _survey(files) for name, files in photos.items()}
    levels, level_remarks = _white_levels(surveys)
    elongated = [name for name, survey in surveys.items() if _is_elongated(survey)]
    whole: Fit = "squash" if spec.crop_mode == "squash" else "pad"
    found = replace(spec, white_levels=levels, fit=fit or (whole if elongated else "crop"))
    remarks = level_remarks + [
        f"{name}: many photos are over {_ELONGATED} times as long as wide, so all are fitted "
        f"whole (--fit {whole})"
        for name in elongated
        if fit is None
    ]
    if earlier is None:
        return PixelRules(found, remarks)
    kept = with_recorded_rules(spec, earlier)
    kept = replace(kept, fit=fit or kept.fit)
    if not remarks or (kept.fit, kept.white_levels) == (found.fit, found.white_levels):
        return PixelRules(kept, remarks)
    notice = "the cache keeps the pixel rules that its rows were made with; under --overwrite"
    return PixelRules(kept, [f"{notice}, {remark}" for remark in remarks])


def with_recorded_rules(spec: Preprocessing, recorded: dict[str, Any]) -> Preprocessing:
    """The backbone's own transform under the pixel rules of a `Recipe.preprocessing`."""
    stored = Preprocessing.from_json(recorded)
    return replace(spec, rules=stored.rules, fit=stored.fit, white_levels=stored.white_levels)


def _survey(files: Sequence[Path]) -> list[_Surveyed]:
    """A seeded sample of the photos that can be read."""
    shuffled = random.Random(0).sample(files, len(files))
    looked_at = in_parallel(_look_at, shuffled, usable_cpus(), ahead=2 * usable_cpus())
    return list(itertools.islice(filter(None, looked_at), SURVEYED))


def _look_at(file: Path) -> _Surveyed | None:
    with contextlib.suppress(PhotoError):  # extraction lists it, with the cause
        data = read_photo_bytes(file)
        with pixels.reserved_for(data, at_least=1):
            return _measure(data)
    return None


def _measure(data: bytes) -> _Surveyed:
    image, levels = open_photo(data), {}
    if bit_depth.is_deep_grey(image) or bit_depth.is_deep_colour(image):
        samples = bit_depth.read_deep(image, data)
        if samples.declared_white is None:
            levels[samples.kind] = samples.least_white()
    return _Surveyed(max(image.size) / min(image.size), levels)


def _is_elongated(survey: list[_Surveyed]) -> bool:
    count = sum(photo.elongation > _ELONGATED for photo in survey)
    return count > 0 and count >= _ELONGATED_SHARE * len(survey)


def _white_levels(surveys: dict[str, list[_Surveyed]]) -> tuple[dict[str, int], list[str]]:
    """Each kind's level comes from the first source that has it.

    A later source of deeper photos must not darken those that the model is fitted on.
    """
    levels: dict[str, int] = {}
    remarks = []
    for name, survey in surveys.items():
        for kind in sorted({kind for photo in survey for kind in photo.white_levels}):
            white = max(photo.white_levels.get(kind, 0) for photo in survey)
            if kind not in levels:
                levels[kind] = white
                remarks.append(f"{name}: the white level of {kind} photos is {white}")
            elif white < levels[kind]:
                remarks.append(
                    f"{name}: its {kind} photos stay within {white}, so they look dark at the "
                    f"white level {levels[kind]}"
                )
    return levels, remarks
