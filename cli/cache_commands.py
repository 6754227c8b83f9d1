"""Commands that make or describe a cache. Each imports what it needs when it runs."""

import argparse
import re
from argparse import Namespace
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from lastlayer.extract.options import (
    FITS,
    PRECISIONS,
    SHORT_NAMES,
    LabelsFrom,
    Options,
)

from .arguments import command

if TYPE_CHECKING:
    from lastlayer.cache import Cache


def add_commands(commands: Any) -> None:
    _add_extract(command(commands, "extract", extract, "run a backbone over photos"))

    importer = command(commands, "import", import_, "cache features from another tool")
    add, arrays = importer.add_argument, " as .npy, .npz or safetensors; FILE:NAME picks an array"
    add("--features", type=Path, required=True, metavar="FILE", help=f"(rows, width){arrays}")
    add("--labels", type=Path, required=True, metavar="L.csv", help="a label for each row")
    add("--logits", type=Path, metavar="FILE", help=f"(rows, outputs){arrays}")
    add("--classes", type=Path, metavar="FILE", help="names of the logits' columns, one a line")
    add("--model", default="imported", metavar="NAME", help="what made the features")
    _add_header(importer)
    _add_cache_output(importer)

    add = command(commands, "info", info, "say what is in a cache and what made it").add_argument
    add("cache", type=Path, metavar="CACHE")
    add("--skipped", action="store_true", help="name every absent, unusable or blank photo")

    merger = command(commands, "merge", merge, "join the shards of a job array")
    merger.add_argument("shards", nargs="+", type=Path, metavar="SHARD")
    _add_cache_output(merger)


def _add_header(parser: argparse.ArgumentParser) -> None:
    summary = "the table's column that holds the path, label or split, as in label=breed"
    parser.add_argument(
        "--header", action="append", default=[], metavar="NAME=COLUMN", help=summary
    )


def _add_cache_output(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument("--out", type=Path, required=required, metavar="CACHE")
    parser.add_argument("--overwrite", action="store_true", help="replace the cache at --out")


def _add_extract(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sources", nargs="+", type=Path, metavar="SOURCE", help="folders or CSVs; the first is home"
    )
    _add_cache_output(parser, required=False)
    add("--dry-run", action="store_true", help="only print the sources, classes, counts and roles")
    add("--study", type=Path, metavar="STUDY.toml", help="check the sources under its settings")
    add(
        "--no-check",
        dest="check",
        action="store_false",
        help="go on where `report` or `export` would refuse",
    )
    add(
        "--labels",
        choices=get_args(LabelsFrom),
        help="a photo's class is its top folder (default), its own folder, or in its file name",
    )
    _add_header(parser)
    add("--photo-folder", type=Path, metavar="DIR", help="where a table's paths start")
    models = f"{', '.join(SHORT_NAMES)}, a timm name, hf:OWNER/NAME, hf:FOLDER or FILE.onnx"
    add("--model", default="", metavar="MODEL", help=f"{models} (default: convnext)")
    add("--checkpoint", type=Path, metavar="FILE", help="your own timm or torchvision weights")
    add("--classes", type=Path, metavar="FILE", help="names of the head's outputs, one a line")
    add(
        "--names",
        type=Path,
        metavar="FILE",
        help="for siglip2: a class a line, or NAME: DESCRIPTION",
    )
    repeated = {"action": "append", "default": []}
    for flag, kind, metavar, summary in (
        ("--outside", Path, "SOURCE", "a further source whose photos should all be refused"),
        ("--columns", Path, "CSV", "extra columns to join by path"),
        (
            "--trained-with",
            str,
            "NAME=VALUE",
            "your model's size, resize, filter, mean, std or pool, or a TOML file of these",
        ),
        ("--view", str, "NAME=VALUE", "filter, size, rotate, jpeg, blur or brightness"),
    ):
        add(flag, type=kind, metavar=metavar, help=summary, **repeated)  # type: ignore[arg-type]
    add(
        "--fit",
        choices=FITS,
        help="how a photo fills the input (default: crop, unless many are long)",
    )
    add("--sample", type=_count, metavar="N", help="a stratified sample of about N photos")
    add("--shard", type=_shard, metavar="I/N", help="only the I-th of N parts, for `merge`")
    add("--scheduler", metavar="ADDRESS", help="run on the Dask cluster at this address")
    add(
        "--precision",
        choices=PRECISIONS,
        help="default: the cache's own; on CUDA, float16 where it was measured; else float32",
    )
    add("--compact", action="store_true", help="store float16 features and no logits")
    add("--device", help="cpu, cuda, cuda:1 or mps (default: the best that is present)")
    add("--batch-size", type=_count, default=Options.batch_size, metavar="N", help="on a GPU")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/([1-9]\d*)", text)
    if not found or int(found[1]) > int(found[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I at most N, such as 2/8")
    return int(found[1]), int(found[2])


def extract(arguments: Namespace) -> None:
    from .descriptions import describe
    from .extraction import extract

    names = [*(field.name for field in fields(Options)), "dry_run", "study"]
    options = {name: getattr(arguments, name) for name in names}
    if cache := extract(
        arguments.sources, arguments.out, say=partial(print, flush=True), **options
    ):
        describe(cache, arguments.out)


def import_(arguments: Namespace) -> None:
    from lastlayer.cache import import_files
    from lastlayer.cache.headers import group_remarks, parse_headers

    given = (arguments.features, arguments.labels, arguments.logits, arguments.classes)
    cache = import_files(*given, arguments.model, parse_headers(arguments.header))
    _write(cache, "import", arguments)
    for remark in group_remarks(cache.rows[cache.extra_columns]):
        print(remark)


def merge(arguments: Namespace) -> None:
    from lastlayer.cache import merge_shards
    from lastlayer.cache.errors import InputError

    cache, out = merge_shards(arguments.shards), arguments.out
    if out.exists() and any(map(out.samefile, arguments.shards)):
        raise InputError(f"--out would replace the shard {out}; choose another name")
    _write(cache, "merge", arguments)


def _write(cache: "Cache", command: str, arguments: Namespace) -> None:
    from lastlayer.cache.errors import InputError
    from lastlayer.cache.hdf5 import is_cache, write_draft
    from lastlayer.serve_min.outputs import writing_file

    from .descriptions import describe

    out = arguments.out
    with writing_file(out, command, recognise=is_cache) as draft:
        if is_cache(out) and not arguments.overwrite:
            raise InputError(f"{out} exists; choose another name, or replace it with --overwrite")
        write_draft(cache, draft)
    describe(cache, out)


def info(arguments: Namespace) -> None:
    from lastlayer.cache import read_cache

    from .descriptions import describe

    describe(read_cache(arguments.cache), arguments.cache, arguments.skipped)
