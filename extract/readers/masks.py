"""Leave out the masks that a data set keeps beside its photos."""

import contextlib
import math
import re
import statistics
from pathlib import Path

import pandas as pd

from lastlayer.cache.file_names import FILLER_FOLDER, are_masks
from lastlayer.cache.paths import located
from lastlayer.serve_min import pixels

from ..options import Say

_SAMPLED_PAIRS = 15
_MAX_MASK_ENTROPY = 3  # bits, which is eight equally common tones; a photo has 4 to 8
# Unlike "mask", this word may name a photo, as of a bottle's label, so the tones must confirm it.
_LABEL_MARK = re.compile(r"(?i)(?<![^/])labels?/|[-_. ]labels?$")


def find_masks(
    source: str, root: Path, paths: pd.Series, say: Say, labels: pd.Series | str = ""
) -> pd.Series:
    """Which of `paths` are masks, by their names or their tones. Says that they are left out."""
    found = are_masks(paths, labels) | _plain_twins(root, paths, labels)
    if found.any():
        say(f"{source}: left out {found.sum():,} masks, such as {paths[found].iloc[0]}")
    return found


def _plain_twins(root: Path, paths: pd.Series, labels: pd.Series | str) -> pd.Series:
    """`a.png`, `a_label.png` or `labels/a.png` beside `a.jpg`, if they have far fewer tones.

    A sample decides for each pair of such forms, so that a large source is listed quickly.
    """
    names = paths.str.replace(r"\.\w+$", "", regex=True)
    stems = names.str.replace(_LABEL_MARK, "", regex=True)
    files = pd.DataFrame({"path": paths, "label": labels, "marked": stems != names})
    files["stem"] = stems.str.replace(FILLER_FOLDER, "", regex=True)
    twins = files[files.duplicated(["stem", "label"], keep=False)].sort_values("path")
    twins = twins.assign(suffix=[Path(path).suffix for path in twins["path"]])
    pairs = twins.merge(twins, on=["stem", "label"], suffixes=("", "_other"))
    masks = set[str]()
    differ = (pairs["suffix"] != pairs["suffix_other"]) | (pairs["marked"] > pairs["marked_other"])
    for _, kind in pairs[differ].groupby(["suffix", "marked", "suffix_other", "marked_other"]):
        sample = kind.sample(min(len(kind), _SAMPLED_PAIRS), random_state=0)
        own = _usual_entropy(root, sample["path"])
        if own <= _MAX_MASK_ENTROPY and own < _usual_entropy(root, sample["path_other"]) / 2:
            masks.update(kind["path"])
    return paths.isin(masks)


def _usual_entropy(root: Path, paths: pd.Series) -> float:
    """The median entropy of the pictures' grey levels, or NaN if none can be read."""
    entropies = []
    for path in paths:
        with contextlib.suppress(pixels.PhotoError):
            photo = pixels.decode(pixels.read_photo_bytes(located(path, root)), at_least=64)
            entropies.append(photo.image.convert("L").entropy())
    return statistics.median(entropies) if entropies else math.nan
