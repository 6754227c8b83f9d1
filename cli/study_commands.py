"""Commands that work from a fitted study. Each imports what it needs when it runs."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from .arguments import command
from .studies import STUDY_HELP, add_study_arguments, open_as_asked


def add_commands(commands: Any) -> None:
    parser = command(commands, "report", report, "analyse a cache and write the report")
    add = parser.add_argument
    add("--out", type=Path, default=Path("report"), metavar="DIR", help="default: report")
    add_study_arguments(parser)
    add("--bins", type=int, metavar="N", help="bins of the calibration error")
    add("--strict", action="store_true", help="exit with 1 on a failed budget or serious finding")

    add = command(commands, "explain", explain, "draw where the model looked").add_argument
    add("paths", nargs="+", type=Path, metavar="[CACHE] PHOTO", help=f"{STUDY_HELP}, then photos")
    add("--out", type=Path, default=Path("explained"), metavar="DIR", help="default: explained")
    add("--checkpoint", type=Path, metavar="FILE", help="where the cache's checkpoint is now")

    purpose = "compare backbones, views, or a study before and after its photos changed"
    add = command(commands, "compare", compare, purpose).add_argument
    add(
        "first",
        type=Path,
        metavar="STUDY",
        help="a cache or STUDY.toml; it gives photos their roles",
    )
    add("others", nargs="+", type=Path, metavar="OTHER", help="a cache or STUDY.toml")
    add("--out", type=Path, default=Path("comparison"), metavar="DIR", help="default: comparison")


def report(arguments: Namespace) -> int:
    from lastlayer.study.report.page import MEMO_FOLDER
    from lastlayer.study.report.write import write_report

    written = write_report(open_as_asked(arguments, arguments.out / MEMO_FOLDER), arguments.out)
    print(f"{written.summary}\nWrote {written.page}")
    if arguments.strict and (warnings := written.results["warnings"]):
        print("lastlayer: --strict fails on:", *warnings, sep="\n  ", file=sys.stderr)
        return 1
    return 0


def compare(arguments: Namespace) -> None:
    from lastlayer.cache import read_cache
    from lastlayer.study import compare_caches, open_study

    others = [
        open_study(path) if path.suffix.casefold() == ".toml" else read_cache(path)
        for path in arguments.others
    ]
    paths = [arguments.first, *arguments.others]
    names = [path.name for path in paths]
    if len(set(names)) < len(names):
        names = [f"{path.absolute().parent.name}/{path.name}" for path in paths]
    written = compare_caches(open_study(arguments.first), others, arguments.out, names)
    print(f"{written.summary}\nWrote {written.page}")


def explain(arguments: Namespace) -> int:
    import h5py

    from lastlayer.cache.errors import InputError
    from lastlayer.extract.backbones import backbone_of
    from lastlayer.extract.explain import explain_photo
    from lastlayer.serve_min.outputs import writing_folder
    from lastlayer.serve_min.pixels import PhotoError, read_photo_bytes
    from lastlayer.study import fit_study, open_study

    first, *rest = arguments.paths
    names_a_study = first.suffix.casefold() in (".toml", ".h5", ".hdf5") or h5py.is_hdf5(first)
    if names_a_study and not rest:
        raise InputError(f"name at least one photo after {first}")
    study = open_study(first if names_a_study else None)
    backbone, fitted = backbone_of(study.cache, arguments.checkpoint), fit_study(study)
    if not fitted.takes_features:
        raise InputError("explain needs a head that is one linear layer on the features")
    head, layer = fitted.layer.head, fitted.layer
    failed, stems = False, set()
    with writing_folder(arguments.out, "explain", cumulative=True) as output:
        for photo in rest if names_a_study else arguments.paths:
            try:
                seen = explain_photo(backbone, head.weight, head.bias, read_photo_bytes(photo))
            except PhotoError as error:
                print(f"lastlayer: {photo}: {error}", file=sys.stderr)
                failed = True
                continue
            stem = photo.stem
            while stem in stems:
                stem += "+"
            stems.add(stem)
            seen.picture.save(output.draft / (name := f"{stem}.map.png"))
            label = study.split.classes[seen.top]
            if not layer.answer(seen.features).accepted[0]:
                label += " (the gate refuses this photo)"
            print(f"{photo}: {label}, focus {seen.focus:.0%}, drawn in {arguments.out / name}")
    return int(failed)
