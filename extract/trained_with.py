"""--trained-with: the settings of a model's training that its files lack or get wrong."""

import math
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lastlayer.cache.errors import InputError
from lastlayer.cache.tables import read_text
from lastlayer.serve_min.pixels import Preprocessing

TrainedWith = dict[str, Any]
Parsers = dict[str, tuple[Callable[[str], Any], str]]  # by name: a parser, and what it takes
FILTERS = ("nearest", "box", "bilinear", "hamming", "bicubic", "lanczos")
PREPROCESSING = ("size", "resize", "crop_pct", "filter", "mean", "std", "white")


def _numbers(text: str, counts: Sequence[int], least: float, most: float) -> list[float]:
    numbers = [float(part) for part in re.split(r"[\s,x]+", text.strip("[]() "))]
    if len(numbers) not in counts or not all(least <= number <= most for number in numbers):
        raise ValueError(text)
    return numbers * (max(counts) // len(numbers))


def _sides(text: str, counts: Sequence[int] = (1, 2)) -> list[int]:
    sides = _numbers(text, counts, 8, 2048)
    if not all(side.is_integer() for side in sides):
        raise ValueError(text)
    return [int(side) for side in sides]


def _one_of(choices: Sequence[str], text: str) -> str:
    return choices[choices.index(text.casefold())]


SETTINGS: Parsers = {
    "size": (_sides, "the input's side in pixels, or HEIGHTxWIDTH"),
    "resize": (
        lambda text: "squash" if text.casefold() == "squash" else _sides(text, [1])[0],
        "the shorter side in pixels before the centre crop, or squash",
    ),
    "crop_pct": (
        lambda text: _numbers(text, [1], 0.1, 2)[0],
        "the crop's share of the resized side",
    ),
    "filter": (partial(_one_of, FILTERS), f"one of {', '.join(FILTERS)}"),
    "mean": (lambda text: _numbers(text, (1, 3), -255, 255), "one number or three"),
    "std": (lambda text: _numbers(text, (1, 3), 1e-6, 255), "one number or three, above 0"),
    "white": (lambda text: int(_one_of(("1", "255"), text)), "1 or 255"),
    "channels": (partial(_one_of, ("rgb", "bgr")), "rgb or bgr"),
    "pool": (str, "a timm pooling"),
    "weights": (str, "a prefix of the checkpoint's keys"),
}


def parse_trained_with(settings: Sequence[str]) -> TrainedWith:
    """Each is NAME=VALUE, or a TOML file of such lines. Later ones win."""
    given: dict[str, object] = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        given |= {name: value} if equals and not Path(setting).is_file() else _read(Path(setting))
    return checked(given)


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'{path} is not TOML, with lines like filter = "box": {error}') from error


def checked(
    given: Mapping[str, Any], parsers: Parsers = SETTINGS, option: str = "--trained-with"
) -> dict[str, Any]:
    """The parsed values of a NAME=VALUE `option`."""
    settings = {}
    for name, value in sorted(given.items()):
        if name not in parsers:
            raise InputError(f"{option} has no {name!r}, only {', '.join(parsers)}")
        parse, wanted = parsers[name]
        try:
            settings[name] = parse(str(value).strip())
        except ValueError as error:
            raise InputError(f"{option} {name} must be {wanted}, not {value!r}") from error
    return settings


def crop_fraction(side: int, resized: int) -> float:
    """side / resized, nudged so that floor(side / fraction) is exactly `resized`."""
    fraction = side / resized
    return fraction if math.floor(side / fraction) == resized else math.nextafter(fraction, 0)


def stated_preprocessing(settings: TrainedWith, reason: str) -> Preprocessing:
    """Preprocessing from `settings` alone. `reason` tells the user why each of them is needed."""
    given = {*settings, *(["resize"] if "crop_pct" in settings else [])}
    if missing := [n for n in ("size", "resize", "filter", "mean", "std") if n not in given]:
        raise InputError(
            f"{reason}, and a wrong guess would lose accuracy unnoticed. Give its "
            f"{', '.join(missing)} as --trained-with NAME=VALUE, from the code that trained it:\n"
            + "".join(f"  {name}: {SETTINGS[name][1]}\n" for name in missing)
            + "Add white=255 if its pixels run to 255, and channels=bgr if blue comes first"
        )
    spec = preprocessing_as(settings, Preprocessing(0, 0, 1.0, "center", "", (), ()))
    if settings.get("channels") == "bgr":  # they are given in the model's order
        return replace(spec, mean=spec.mean[::-1], std=spec.std[::-1])
    return spec


def preprocessing_as(settings: TrainedWith, spec: Preprocessing) -> Preprocessing:
    """`spec` with whatever the `settings` override."""
    height, width = settings.get("size", (spec.height, spec.width))
    resize, white = settings.get("resize"), settings.get("white", 1)
    fraction, mode = (1.0, "squash") if resize == "squash" else (spec.crop_fraction, spec.crop_mode)
    fraction = settings.get("crop_pct", fraction)
    if isinstance(resize, int):
        if height != width:
            raise InputError(f"resize={resize} needs a square input; give crop_pct or squash")
        fraction, mode = crop_fraction(height, resize), "center"
    if max(settings.get("mean", [0])) > white:
        raise InputError("the mean is above 1: for pixels from 0 to 255, add white=255")
    mean, std = (
        tuple(value / white for value in settings[name]) if name in settings else own
        for name, own in (("mean", spec.mean), ("std", spec.std))
    )
    spec = replace(spec, height=height, width=width, crop_fraction=fraction, crop_mode=mode)
    return replace(
        spec, interpolation=settings.get("filter", spec.interpolation), mean=mean, std=std
    )
