"""What a row's photo and label are called wherever others may read them."""

import posixpath

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lastlayer.cache.paths import ABSOLUTE

from .split import Split


def public_paths(rows: pd.DataFrame) -> pd.Series:
    """Paths that leave their source's folder lose the folders that they all share, and any home."""
    paths: pd.Series = rows["path"].astype(str)
    leaving = paths.str.match(rf"(?:{ABSOLUTE}|\.\./)")
    for _, full in paths[leaving].groupby(rows["source"][leaving]):
        private = full.str.replace(r"(?i)^(.*/)?(home|Users)/[^/]+/", "", regex=True)
        shared = posixpath.commonprefix(private.tolist()).rfind("/") + 1
        paths = paths.mask(paths.index.isin(full.index), private.str[shared:])
    return paths


def with_source(rows: pd.DataFrame) -> pd.Series:
    return rows["source"].astype(str) + "/" + public_paths(rows)


def unique_paths(rows: pd.DataFrame) -> pd.Series:
    """Public paths, led by their source if two sources use the same one.

    Photos that were added under a reused name also get the start of their digest.
    """
    if (paths := public_paths(rows)).is_unique or (paths := with_source(rows)).is_unique:
        return paths
    return paths.mask(paths.duplicated(keep=False), paths + "#" + rows["digest"].str[:8])


def label_names(rows: pd.DataFrame, split: Split, corrected: bool = False) -> NDArray[np.object_]:
    """The class that each row is scored against or, if `corrected`, has after corrections.

    A row without a class keeps its label as given.
    """
    classes = np.array([*split.classes, ""], object)
    labels = split.corrected_labels if corrected else split.labels
    return np.where(labels >= 0, classes[labels], rows["label"].to_numpy(object))
