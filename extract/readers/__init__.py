"""One layout of photos a file, each with `recognises(path)` and `read(path, name, reading)`."""

from importlib import import_module
from pathlib import Path

from lastlayer.cache.errors import InputError

from .listing import Listing, Reading

# The first that recognises a source wins.
READERS = ("tabular", "stanford", "oxford", "imagefolder", "folders")


def read_source(path: Path, name: str, reading: Reading) -> list[Listing]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    for reader in (import_module(f".{module}", __name__) for module in READERS):
        if reader.recognises(path):
            return list(reader.read(path, name, reading))
    raise InputError(f"{path} is not a source: give a folder of photos, or a CSV of paths")
