"""Oxford-IIIT Pet (Parkhi, Vedaldi, Zisserman and Jawahar, 2012) in its official layout."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from lastlayer.cache import Source
from lastlayer.cache.tables import read_text

from . import stanford
from .listing import Listing, Reading

LAYOUT = "oxford-iiit-pet"
_BACKGROUND = 2
_STANFORD_NAMES = {
    "basset_hound": "basset",
    "english_cocker_spaniel": "cocker_spaniel",
    "german_shorthaired": "German_short-haired_pointer",
    "japanese_chin": "Japanese_spaniel",
    "leonberger": "Leonberg",
    "scottish_terrier": "Scotch_terrier",
    "staffordshire_bull_terrier": "Staffordshire_bullterrier",
    "wheaten_terrier": "soft-coated_wheaten_terrier",
}
_NOT_IN_STANFORD = ["american_bulldog", "american_pit_bull_terrier", "havanese", "shiba_inu"]


def recognises(root: Path) -> bool:
    return (root / "annotations" / "list.txt").exists() and (root / "images").is_dir()


def read(root: Path, name: str, reading: Reading) -> Listing:
    annotations = root / "annotations"
    test = set(_listed(annotations / "test.txt"))
    rows = [
        (
            f"images/{photo}.jpg",
            "test" if photo in test else "train",
            photo.rpartition("_")[0],
            _box_fraction(annotations / "trimaps" / f"{photo}.png"),
        )
        for photo in _listed(annotations / "list.txt")
    ]
    source = Source(
        name, LAYOUT, root, beside=stanford.LAYOUT, aliases=_STANFORD_NAMES, unseen=_NOT_IN_STANFORD
    )
    return source, pd.DataFrame(rows, columns=["path", "split", "label", "box_fraction"])


def _listed(path: Path) -> list[str]:
    lines = read_text(path).splitlines()
    return [line.split()[0] for line in lines if line.strip() and not line.startswith("#")]


def _box_fraction(trimap: Path) -> float:
    """The box around the animal and its outline. The XML files box only the head."""
    if not trimap.exists():
        return math.nan
    with Image.open(trimap, formats=["PNG"]) as image:
        animal = np.asarray(image) != _BACKGROUND
    if not animal.any():
        return math.nan
    height, width = (np.ptp(np.flatnonzero(animal.any(axis=axis))) + 1 for axis in (1, 0))
    return float(height * width / animal.size)
