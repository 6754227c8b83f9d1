"""Start `label` on a folder: extract its first photos, and the rest while the person works."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lastlayer.cache import read_cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.hdf5 import close_cache
from lastlayer.cache.records import ADDED
from lastlayer.extract.options import DEFAULT_MODEL, Options
from lastlayer.extract.sources import list_photos
from lastlayer.serve_min.errors import ServingError
from lastlayer.study.results.words import counted
from lastlayer.study.rows.label_files import tie_corrections_to_photos
from lastlayer.study.shell import command_line

from .extraction import extract


@dataclass
class Extraction:
    """`left` counts down as instalments reach the `cache`."""

    cache: Path
    left: int = 0


@contextlib.contextmanager
def extracting(folder: Path, in_background: bool) -> Iterator[Extraction]:
    """Into NAME.h5 in the working folder. Leaving stops the work, and keeps what is done."""
    state = Extraction(Path(f"{folder.resolve().name}.h5"))
    if state.cache.exists() and not _can_extend(state.cache, folder):
        print(f"Going on with {state.cache} as it is. To add new photos, run its `extract` again.")
        yield state
        return
    photos = list_photos([folder], Options(), say=lambda line: None)
    if (photos.rows["label"] != "").any():  # only class folders need the checks of `extract`
        extract(folder, state.cache)
        yield state
        return
    from lastlayer.extract.run import extract_in_instalments, extract_photos  # they need an extra

    tie_corrections_to_photos(state.cache)
    if not in_background or sys.platform == "win32":  # Windows cannot replace a cache that is open
        extract_photos(photos, state.cache, Options(), print)
        yield state
        return
    stop = threading.Event()
    print(f"Extracting {counted(len(photos.rows))} into {state.cache}.", flush=True)
    instalments = extract_in_instalments(photos, state.cache, Options(), print, stop)
    state.left = next(instalments)

    def extract_the_rest() -> None:
        try:
            for left in instalments:
                state.left = left
        except (InputError, ServingError, OSError) as error:
            print(f"lastlayer: extraction stopped: {error}", file=sys.stderr)

    (worker := threading.Thread(target=extract_the_rest)).start()
    try:
        yield state
    finally:
        stop.set()
        worker.join()
    if state.left:
        again = command_line("lastlayer", "label", folder)
        print(f"Stopped with {counted(state.left)} not extracted. To go on: {again}")


def _can_extend(cache_file: Path, folder: Path) -> bool:
    """Whether a default extraction of `folder` made the cache. Raises if another folder did."""
    close_cache(cache := read_cache(cache_file))
    listed = [source for source in cache.sources if source.layout != ADDED]
    roots = [source.root.resolve() for source in listed if source.root]
    if folder.resolve() not in roots and (not roots or roots[0].is_dir()):
        raise InputError(f"{cache_file} is the cache of other photos: run this in another folder")
    made, recipe = cache.provenance, cache.provenance.recipe
    has_options = made.checkpoint or made.read_with or made.sample or recipe.view
    return len(listed) == 1 and recipe.model == DEFAULT_MODEL and not has_options
