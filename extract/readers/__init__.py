"""One layout of photos a file, each with `recognises(path)` and `read(path, name)`."""

from importlib import import_module
from pathlib import Path

from lastlayer.cache.errors import InputError

from .listing import Listing

READERS = ("tabular", "stanford", "oxford", "folders")  # the first that recognises a source wins


def read_source(path: Path, name: str) -> list[Listing]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    for reader in (import_module(f".{module}", __name__) for module in READERS):
        if reader.recognises(path):
            return list(reader.read(path, name))
    raise InputError(f"{path} is not a source: give a folder of photos, or a CSV of paths")
