"""The HDF5 cache: read, write, merge, and build from arrays. docs/cache.md gives the format."""

from pathlib import Path

from .hdf5 import read_cache, write_cache
from .importing import from_arrays, import_files
from .merge import merge_shards
from .records import Cache, Outputs, Provenance, Recipe, Source

EXAMPLE_STUDY = Path(__file__).with_name("example") / "dogs.toml"
EXAMPLE_CACHE = EXAMPLE_STUDY.with_suffix(".h5")

__all__ = [
    "EXAMPLE_CACHE",
    "EXAMPLE_STUDY",
    "Cache",
    "Outputs",
    "Provenance",
    "Recipe",
    "Source",
    "from_arrays",
    "import_files",
    "merge_shards",
    "read_cache",
    "write_cache",
]
