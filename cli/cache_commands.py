"""The commands that make or describe a cache."""

from argparse import Namespace
from functools import partial

from lastlayer.cache import Cache, import_files, merge_shards, read_cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.hdf5 import is_cache, write_draft
from lastlayer.cache.headers import group_remarks, parse_headers
from lastlayer.serve_min.outputs import writing_file

from .descriptions import describe


def extract(arguments: Namespace) -> None:
    from .extraction import extract  # slow to import, and the other commands do without it

    options = {name: value for name, value in vars(arguments).items() if name != "run"}
    if cache := extract(**options, say=partial(print, flush=True)):
        describe(cache, arguments.out)


def import_(arguments: Namespace) -> None:
    given = (arguments.features, arguments.labels, arguments.logits, arguments.classes)
    cache = import_files(*given, arguments.model, parse_headers(arguments.header))
    _write(cache, "import", arguments)
    for remark in group_remarks(cache.rows[cache.extra_columns]):
        print(remark)


def merge(arguments: Namespace) -> None:
    cache, out = merge_shards(arguments.shards), arguments.out
    if out.exists() and any(map(out.samefile, arguments.shards)):
        raise InputError(f"--out would replace the shard {out}; choose another name")
    _write(cache, "merge", arguments)


def _write(cache: Cache, command: str, arguments: Namespace) -> None:
    out = arguments.out
    with writing_file(out, command, recognise=is_cache) as draft:
        if is_cache(out) and not arguments.overwrite:
            raise InputError(f"{out} exists; choose another name, or replace it with --overwrite")
        write_draft(cache, draft)
    describe(cache, out)


def info(arguments: Namespace) -> None:
    describe(read_cache(arguments.cache), arguments.cache, arguments.skipped)
