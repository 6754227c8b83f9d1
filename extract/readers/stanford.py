"""Stanford Dogs (Khosla, Jayadevaprakash, Yao and Fei-Fei, 2011) in its official layout."""

import math
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import scipy.io

from lastlayer.cache import Source
from lastlayer.cache.errors import InputError
from lastlayer.cache.headers import BOX_COLUMNS

from .listing import Listing, Reading

LAYOUT = "stanford-dogs"


def recognises(root: Path) -> bool:
    return (root / "train_list.mat").exists() or (
        (root / "Images").is_dir() and (root / "Annotation").is_dir()
    )


def read(root: Path, name: str, reading: Reading) -> Listing:
    rows = [
        (f"Images/{file}", split, file.split("/")[0], _box_fraction(root / "Annotation" / file))
        for split in ("train", "test")
        for file in _listed(root / f"{split}_list.mat")
    ]
    columns = ["path", "split", "label", "box_fraction"]
    return Source(name, LAYOUT, root), pd.DataFrame(rows, columns=columns)


def _listed(path: Path) -> list[str]:
    if not path.exists():
        raise InputError(f"{path} is missing: unpack Stanford Dogs' lists.tar beside Images")
    try:
        return [str(cell[0]) for cell in scipy.io.loadmat(path)["file_list"].ravel()]
    except (OSError, KeyError, ValueError, IndexError, scipy.io.matlab.MatReadError) as error:
        raise InputError(f"{path} is not a Stanford Dogs list: {error}") from error


def _box_fraction(photo: Path) -> float:
    """The largest box over the image area, or NaN without an annotation."""
    path = photo.with_suffix("")
    if not path.exists():
        return math.nan
    try:
        tree = ElementTree.parse(path)
        width, height = (float(tree.findtext(f"size/{side}", "")) for side in ("width", "height"))
        boxes = [
            [float(box.findtext(key, "")) for key in BOX_COLUMNS] for box in tree.iter("bndbox")
        ]
        return max((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in boxes) / (width * height)
    except (ElementTree.ParseError, ValueError, ZeroDivisionError) as error:
        raise InputError(f"{path} is not a box annotation: {error}") from error
