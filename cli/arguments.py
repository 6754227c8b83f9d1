"""The commands' arguments. A command's own module is imported only when it runs."""

import pkgutil
import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, get_args

from lastlayer.extract.options import FITS, PRECISIONS, SHORT_NAMES, Layers, Options

_STUDY_HELP = "a cache or a STUDY.toml (default: the bundled dog study)"
Run = Callable[[Namespace], int | None]


def command(commands: Any, name: str, run: Run, summary: str) -> ArgumentParser:
    parser: ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    parser.set_defaults(run=run)
    return parser


def lazy(function: str) -> Run:
    """function: `module:name`, in this package."""
    return lambda arguments: pkgutil.resolve_name(f"{__package__}.{function}")(arguments)


def add_cache_commands(commands: Any) -> None:
    summary = "run a backbone over photos"
    _add_extract(command(commands, "extract", lazy("cache_commands:extract"), summary))

    summary = "cache features from another tool"
    parser = command(commands, "import", lazy("cache_commands:import_"), summary)
    add, arrays = parser.add_argument, " as .npy, .npz or safetensors; FILE:NAME picks an array"
    add("--features", type=Path, required=True, metavar="FILE", help=f"(rows, width){arrays}")
    add("--labels", type=Path, required=True, metavar="L.csv", help="a label for each row")
    add("--logits", type=Path, metavar="FILE", help=f"(rows, outputs){arrays}")
    add("--classes", type=Path, metavar="FILE", help="names of the logits' columns, one a line")
    add("--model", default="imported", metavar="NAME", help="what made the features")
    _add_header(parser)
    _add_cache_output(parser)

    summary = "say what is in a cache and what made it"
    add = command(commands, "info", lazy("cache_commands:info"), summary).add_argument
    add("cache", type=Path, metavar="CACHE")
    add("--skipped", action="store_true", help="name every absent, unusable or blank photo")

    summary = "join the shards of a job array"
    parser = command(commands, "merge", lazy("cache_commands:merge"), summary)
    parser.add_argument("shards", nargs="+", type=Path, metavar="SHARD")
    _add_cache_output(parser)


def _add_header(parser: ArgumentParser) -> None:
    add = parser.add_argument
    summary = "the table's column that holds the path, label or split, as in label=breed"
    add("--header", action="append", default=[], metavar="NAME=COLUMN", help=summary)


def _add_cache_output(parser: ArgumentParser, required: bool = True) -> None:
    parser.add_argument("--out", type=Path, required=required, metavar="CACHE")
    parser.add_argument("--overwrite", action="store_true", help="replace the cache at --out")


def _add_extract(parser: ArgumentParser) -> None:
    add, repeated = parser.add_argument, partial(parser.add_argument, action="append", default=[])
    add("sources", nargs="+", type=Path, metavar="SOURCE", help="folders or CSVs, main one first")
    _add_cache_output(parser, required=False)
    add("--dry-run", action="store_true", help="only print the sources, classes, counts and roles")
    add("--study", type=Path, metavar="STUDY.toml", help="check the sources under its settings")
    summary = "go on where `report` or `export` would refuse"
    add("--no-check", dest="check", action="store_false", help=summary)

    summary = "where a photo's class is: folder (the top one; default), leaf, filename or none"
    repeated("--labels", metavar="[SOURCE=]RULE", help=summary)
    _add_header(parser)
    add("--photo-folder", type=Path, metavar="DIR", help="where a table's paths start")
    repeated("--outside", type=Path, metavar="SOURCE", help="photos that should all be refused")
    repeated("--columns", type=Path, metavar="CSV", help="extra columns to join by path")

    models = f"{', '.join(SHORT_NAMES)}, a timm name, hf:OWNER/NAME, hf:FOLDER or FILE.onnx"
    add("--model", default="", metavar="MODEL", help=f"{models} (default: convnext)")
    add("--checkpoint", type=Path, metavar="FILE", help="your own timm or torchvision weights")
    add("--classes", type=Path, metavar="FILE", help="names of the head's outputs, one a line")
    summary = "for siglip2: a class a line, or NAME: DESCRIPTION"
    add("--names", type=Path, metavar="FILE", help=summary)
    summary = "your model's size, resize, filter, mean, std or pool, or a TOML file of these"
    repeated("--trained-with", metavar="NAME=VALUE", help=summary)
    repeated("--view", metavar="NAME=VALUE", help="filter, size, rotate, jpeg, blur or brightness")
    summary = "how a photo fills the input (default: crop, unless many are long)"
    add("--fit", choices=FITS, help=summary)

    add("--sample", type=_count, metavar="N", help="a stratified sample of about N photos")
    add("--shard", type=_shard, metavar="I/N", help="only the I-th of N parts, for `merge`")
    add("--scheduler", metavar="ADDRESS", help="run on the Dask cluster at this address")
    summary = "default: the cache's own; on CUDA, float16 where it was measured; else float32"
    add("--precision", choices=PRECISIONS, help=summary)
    summary = "last: store no middle layers (default: the cache's own, else all)"
    add("--layers", choices=get_args(Layers), help=summary)
    add("--compact", action="store_true", help="store float16 features and no logits")
    add("--device", help="cpu, cuda, cuda:1 or mps (default: the best that is present)")
    add("--batch-size", type=_count, default=Options.batch_size, metavar="N", help="on a GPU")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/([1-9]\d*)", text)
    if not found or int(found[1]) > int(found[2]):
        raise ArgumentTypeError(f"{text!r} is not I/N with I at most N, such as 2/8")
    return int(found[1]), int(found[2])


def add_study_commands(commands: Any) -> None:
    summary = "analyse a cache and write the report"
    parser = command(commands, "report", lazy("study_commands:report"), summary)
    add = parser.add_argument
    add("--out", type=Path, default=Path("report"), metavar="DIR", help="default: report")
    add_study_arguments(parser)
    add("--bins", type=int, metavar="N", help="bins of the calibration error")
    add("--strict", action="store_true", help="exit with 1 unless the verdict is to ship")

    summary = "draw where the model looked"
    add = command(commands, "explain", lazy("explain_command:explain"), summary).add_argument
    add("paths", nargs="+", type=Path, metavar="[CACHE] PHOTO", help=f"{_STUDY_HELP}, then photos")
    add("--out", type=Path, default=Path("explained"), metavar="DIR", help="default: explained")
    add("--checkpoint", type=Path, metavar="FILE", help="where the cache's checkpoint is now")

    summary = "compare backbones, views, or a study before and after its photos changed"
    add = command(commands, "compare", lazy("study_commands:compare"), summary).add_argument
    add("first", type=Path, metavar="STUDY", help="a cache or STUDY.toml, which sets the roles")
    add("others", nargs="+", type=Path, metavar="OTHER", help="a cache or STUDY.toml")
    add("--out", type=Path, default=Path("comparison"), metavar="DIR", help="default: comparison")


def add_study_arguments(parser: ArgumentParser) -> None:
    """Those that `report` and `export` share, so that what was measured is what ships."""
    add = parser.add_argument
    add("study", nargs="?", type=Path, metavar="CACHE|STUDY.toml", help=_STUDY_HELP)
    add("--accept", type=float, metavar="SHARE", help="share of photos of its classes to accept")
    summary = "most wrong among automatic answers, or none; the rest go to review"
    add("--max-error", type=share_or_none, default=SUPPRESS, metavar="SHARE", help=summary)


def share_or_none(text: str) -> float | None:
    return None if text.casefold() == "none" else float(text)
