"""Every subcommand's arguments."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path

from lastlayer.extract.options import DEFAULT_MODEL, PRECISIONS, Options
from lastlayer.serve_min import commands as serving

from . import cache_commands, study_commands

_STUDY = "a cache or a STUDY.toml (default: the bundled dog study)"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lastlayer",
        description="Run an image backbone once; probe, calibrate, gate and serve its last layer.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[..., int | None], summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(run=run)
        return subparser

    add = command(
        "report", study_commands.report, "analyse a cache and write the report"
    ).add_argument
    add("study", nargs="?", type=Path, metavar="CACHE|STUDY.toml", help=_STUDY)
    add("--out", type=Path, default=Path("report"), metavar="DIR", help="default: report")
    add("--accept", type=float, metavar="SHARE", help="share of inside photos the gate accepts")
    add("--bins", type=int, metavar="N", help="bins of the calibration error")

    _add_extract(command("extract", cache_commands.extract, "run a backbone over photos"))

    importer = command("import", cache_commands.import_, "cache features from another tool")
    add = importer.add_argument
    add("--features", type=Path, required=True, metavar="F.npy", help="(rows, width)")
    add("--labels", type=Path, required=True, metavar="L.csv", help="a label for each row")
    add("--logits", type=Path, metavar="Z.npy", help="(rows, outputs)")
    add("--classes", type=Path, metavar="FILE", help="names of the logits' columns, one a line")
    add("--model", default="imported", metavar="NAME", help="what made the features")
    _add_cache_output(importer)

    add = command(
        "info", cache_commands.info, "say what is in a cache and what made it"
    ).add_argument
    add("cache", type=Path, metavar="CACHE")
    add("--skipped", action="store_true", help="name every absent or unreadable photo")

    merger = command("merge", cache_commands.merge, "join the shards of a job array")
    merger.add_argument("shards", nargs="+", type=Path, metavar="SHARD")
    _add_cache_output(merger)

    add = command("explain", study_commands.explain, "draw where the model looked").add_argument
    add("paths", nargs="+", type=Path, metavar="[CACHE] PHOTO", help=f"{_STUDY}, then photos")
    add("--out", type=Path, default=Path("explained"), metavar="DIR", help="default: explained")
    add("--checkpoint", type=Path, metavar="FILE", help="where the cache's checkpoint is now")

    add = command(
        "compare", study_commands.compare, "compare backbones, heads or views"
    ).add_argument
    add(
        "first", type=Path, metavar="CACHE", help="a cache or STUDY.toml; it gives rows their roles"
    )
    add("others", nargs="+", type=Path, metavar="CACHE")
    add("--out", type=Path, default=Path("comparison"), metavar="DIR", help="default: comparison")

    add = command("export", study_commands.export, "write one verified ONNX graph").add_argument
    add("study", nargs="?", type=Path, metavar="CACHE|STUDY.toml", help=_STUDY)
    add("--out", type=Path, required=True, metavar="DIR")
    add("--int8", action="store_true", help="quantise the backbone; needs photos to verify on")
    add(
        "--photos",
        nargs="+",
        type=Path,
        default=[],
        metavar="PATH",
        help="photos or folders to verify on",
    )
    add("--checkpoint", type=Path, metavar="FILE", help="where the cache's checkpoint is now")

    serving.add_commands(commands)
    return parser


def _add_cache_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="CACHE")
    parser.add_argument("--overwrite", action="store_true", help="replace what is at --out")


def _add_extract(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sources", nargs="+", type=Path, metavar="SOURCE", help="folders or CSVs; the first is home"
    )
    _add_cache_output(parser)
    add("--model", default=DEFAULT_MODEL, metavar="TIMM_NAME", help="default: %(default)s")
    add("--checkpoint", type=Path, metavar="FILE", help="your own safetensors weights for --model")
    add("--classes", type=Path, metavar="FILE", help="names of the head's outputs, one a line")
    repeated = {"action": "append", "default": []}
    for flag, kind, metavar, summary in (
        ("--outside", Path, "SOURCE", "a further source whose photos should all be refused"),
        ("--columns", Path, "CSV", "extra columns to join by path"),
        ("--view", str, "NAME=VALUE", "filter, size, rotate, jpeg, blur or brightness"),
    ):
        add(flag, type=kind, metavar=metavar, help=summary, **repeated)  # type: ignore[arg-type]
    add("--sample", type=_count, metavar="N", help="only a stratified sample of N photos")
    add("--shard", type=_shard, metavar="I/N", help="only the I-th of N parts, for `merge`")
    add("--scheduler", metavar="ADDRESS", help="run on the Dask cluster at this address")
    add("--precision", choices=PRECISIONS, default=Options.precision, help="default: %(default)s")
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
