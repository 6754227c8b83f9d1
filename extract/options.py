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
LabelsFrom = Literal["folder", "leaf", "filename", "none"]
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
    labels: LabelsFrom | None = None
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
        converted = {
            option.name: convert[option.type](given[option.name])
            for option in fields(cls)
            if option.type in convert and given.get(option.name) is not None
        }
        return cls(**given | converted)

    def read_with(self) -> list[str]:
        """The options that decide the photos' classes, for the cache to record. No full paths."""
        named = {"--photo-folder": self.photo_folder, "--names": self.names}
        given: list[tuple[str, str | None]] = [("--labels", self.labels)]
        given += [(flag, path.absolute().name) for flag, path in named.items() if path]
        given += [("--header", header) for header in self.header]
        return [word for flag, value in given if value for word in (flag, value)]


def paths(given: Any) -> list[Path]:
    return [Path(text) for text in _texts(given)]


def _texts(given: Any) -> list[str]:
    return [str(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]
