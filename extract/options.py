"""What an extraction is asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

DEFAULT_MODEL = "convnext_tiny.in12k_ft_in1k"
SHORT_NAMES = {
    "convnext": DEFAULT_MODEL,
    "dinov2": "vit_small_patch14_dinov2.lvd142m",
    "siglip": "hf:google/siglip-base-patch16-224",
    "mobilenet": "mobilenetv3_large_100.ra_in1k",
}
FITS = ("crop", "pad", "squash")
LabelsFrom = Literal["folder", "leaf", "filename"]
PRECISIONS = ("float32", "float16", "bfloat16", "int8")


@dataclass(frozen=True)
class Options:
    """The options of `lastlayer extract`, under the same names."""

    model: str = DEFAULT_MODEL
    checkpoint: Path | None = None
    classes: Path | None = None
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
    precision: str = "float32"
    compact: bool = False
    device: str | None = None
    batch_size: int = 128
    scheduler: str | None = None
    overwrite: bool = False

    def read_with(self) -> list[str]:
        """The words of the command that decide how sources are read. A folder keeps no path."""
        folder = self.photo_folder.absolute().name if self.photo_folder else None
        given = [("--labels", self.labels), ("--photo-folder", folder)]
        given += [("--header", header) for header in self.header]
        return [word for flag, value in given if value for word in (flag, value)]
