"""Run a backbone over photos into a cache: `extract`, and the readers and backbones behind it."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lastlayer.cache import Cache

PathLike = str | os.PathLike[str]


def extract(
    sources: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    say: Callable[[str], None] = print,
    **options: Any,
) -> "Cache":
    """Write the features of the photos in `sources` to `out`, or update it, and return the cache.

    `options` are the fields of `lastlayer.extract.options.Options`. `say` receives each message.
    """
    # Not at the top: the command's parser imports this package, and must start quickly.
    from .options import Options, paths
    from .run import extract_photos
    from .sources import photos_for

    asked = Options.from_keywords(options)
    return extract_photos(photos_for(paths(sources), asked, say), paths(out)[0], asked, say)
