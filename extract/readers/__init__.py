"""One layout of photos a file, each with `recognises(path)` and `read(path, name, reading)`."""

from pathlib import Path

from lastlayer.cache.errors import InputError

from . import folders, imagefolder, oxford, parquet, stanford, tabular
from .listing import Listing, Reading

# The first that recognises a source wins.
READERS = (tabular, stanford, oxford, parquet, imagefolder, folders)


def read_source(path: Path, name: str, reading: Reading) -> Listing:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    for reader in READERS:
        if reader.recognises(path):
            listing: Listing = reader.read(path, name, reading)
            return listing
    raise InputError(f"{path} is not a folder of photos or a table. {folders.advice_for([path])}")
