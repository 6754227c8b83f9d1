"""What an extraction is asked to do."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, Self

DEFAULT_MODEL = "convnext_tiny.in12k_ft_in1k"
SHORT_NAMES = {
    "convnext": DEFAULT_MODEL,
    "dinov2": "vit_small_patch14_dinov2.lvd142m",
    "siglip": "hf:google/siglip-base-patch16-224",
    "siglip2": "hf:google/siglip2-base-patch16-224",
    "mobilenet": "mobilenetv3_large_100.ra_in1k",
}
# benchmarks/half_precision.py finds that these give the same answers in float16.
FLOAT16_ON_CUDA = [SHORT_NAMES[name] for name in ("convnext", "dinov2", "mobilenet")]
FITS = ("crop", "pad", "squash")
LABEL_RULES = ("folder", "leaf", "filename", "none")
Layers = Literal["all", "last"]
PRECISIONS = ("float32", "float16", "bfloat16", "int8")
Say = Callable[[str], None]  # receives each message for the user


@dataclass(frozen=True)
class Options:
    """The options of `lastlayer extract`, under the same names.

    An empty `model` is the one that `checkpoint` records, or else the default. Without `layers`
    a cache keeps those that it has, and a new one gets the middle layers too.
    """

    model: str = ""
    checkpoint: Path | None = None
    classes: Path | None = None
    names: Path | None = None
    trained_with: Sequence[str] = ()
    outside: Sequence[Path] = ()
    columns: Sequence[Path] = ()
    labels: Sequence[str] = ()  # each is RULE, or SOURCE=RULE
    header: Sequence[str] = ()
    photo_folder: Path | None = None
    view: Sequence[str] = ()
    fit: Literal["crop", "pad", "squash"] | None = None
    sample: int | None = None
    shard: tuple[int, int] | None = None
    precision: str | None = None
    layers: Layers | None = None
    compact: bool = False
    device: str | None = None
    batch_size: int = 128
    scheduler: str | None = None
    overwrite: bool = False
    check: bool = True

    @classmethod
    def from_keywords(cls, given: dict[str, Any]) -> Self:
        """From Python a path may be text, and one value may stand for a list."""
        convert: dict[Any, Any] = {str: str, Path | None: Path}
        convert |= {Sequence[str]: _texts, Sequence[Path]: paths}
        given = {name: value for name, value in given.items() if value is not None}
        for option in fields(cls):
            if option.type in convert and option.name in given:
                given[option.name] = convert[option.type](given[option.name])
        return cls(**given)

    def read_with(self) -> list[str]:
        """The options that decide the photos' classes, for the cache to record. No full paths."""
        words = []
        for rule in self.labels:
            words += ["--labels", Path(rule).name if Path(rule).is_absolute() else rule]
        for flag, path in {"--photo-folder": self.photo_folder, "--names": self.names}.items():
            if path:
                words += [flag, path.absolute().name]
        for header in self.header:
            words += ["--header", header]
        return words


def paths(given: Any) -> list[Path]:
    return [Path(text) for text in _texts(given)]


def _texts(given: Any) -> list[str]:
    return [str(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]
