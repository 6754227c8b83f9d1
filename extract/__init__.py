"""Run a backbone over photos into a cache: `extract`, and the readers and backbones behind it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .options import Options, Say, paths

if TYPE_CHECKING:
    from lastlayer.cache import Cache

PathLike = str | os.PathLike[str]


def extract(
    sources: PathLike | Sequence[PathLike], out: PathLike, *, say: Say = print, **options: Any
) -> "Cache":
    """Write the features of the photos in `sources` to `out`, or update it, and return the cache.

    `options` are the fields of `lastlayer.extract.options.Options`. `say` receives each message.
    """
    # Not at the top: the command's parser imports this package, and must start quickly.
    from .run import extract_photos
    from .sources import list_photos

    asked = Options.from_keywords(options)
    return extract_photos(list_photos(paths(sources), asked, say), Path(out), asked, say)
