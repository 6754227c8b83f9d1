"""Progress bars, and the check of each block of features as it arrives."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from lastlayer.cache.errors import InputError

from .decoding import Block

_SECONDS_ON_A_TERMINAL, _SECONDS_IN_A_FILE = 0.1, 60.0  # between two updates


def progress_bar(title: str, total: int, items: Any = None, **more: Any) -> "tqdm[Any]":
    interval = _SECONDS_ON_A_TERMINAL if sys.stderr.isatty() else _SECONDS_IN_A_FILE
    return tqdm(items, title, total, unit=" photos", mininterval=interval, miniters=1, **more)


def checked(
    blocks: Iterable[Block], names: Sequence[object], precision: str, **bar_options: Any
) -> Iterator[Block]:
    """The `blocks` for the photos with these `names`. Stops at features that are not finite."""
    done = 0
    with progress_bar("extracting", len(names), smoothing=0.02, **bar_options) as bar:
        for block in blocks:
            if not (finite := np.isfinite(block.features).all(axis=1)).all():
                places = np.flatnonzero([not one.failure for one in block.photos])
                name = names[done + places[finite.argmin()]]
                raise InputError(
                    f"the backbone overflows float16 on {name}; use --precision bfloat16 or "
                    "float32, with --overwrite or another --out"
                    if precision == "float16"
                    else f"the backbone gives NaN or infinity for {name}; check its weights"
                )
            done += len(block.photos)
            bar.update(len(block.photos))
            yield block
