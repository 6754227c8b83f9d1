"""The `export` command."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from .arguments import add_study_arguments, command


def add_commands(commands: Any) -> None:
    parser = command(commands, "export", export, "write one verified ONNX graph")
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR")
    add_study_arguments(parser)
    add("--int8", action="store_true", help="store the backbone in 8 bits, for a small download")
    add("--web", action="store_true", help="add DIR/web, a static site that runs in the browser")
    add(
        "--photos",
        nargs="+",
        type=Path,
        default=[],
        metavar="PATH",
        help="photos or folders to verify on (default: some of the cache's own)",
    )
    add("--checkpoint", type=Path, metavar="FILE", help="where the cache's checkpoint is now")


def export(arguments: Namespace) -> None:
    from lastlayer.export import export_model
    from lastlayer.study.shell import command_line

    from .study_commands import open_as_asked

    study = open_as_asked(arguments, _memo_folder())
    done = export_model(
        study,
        arguments.out,
        photos=arguments.photos,
        int8=arguments.int8,
        web=arguments.web,
        checkpoint=arguments.checkpoint,
    )
    study.memo.prune()
    print(f"{done.summary}\nWrote {done.graph} ({done.graph.stat().st_size / 1e6:.1f} MB)")
    if site := done.site:
        size = sum(file.stat().st_size for file in site.iterdir()) / 1e6
        try_it = command_line("python", "-m", "http.server", "-b", "127.0.0.1", "-d", site)
        print(f"Wrote {site} ({size:.1f} MB), for any static host. To try it: {try_it}")


def _memo_folder() -> Path | None:
    """For the latest export's fit. It describes every photo, so it stays out of what is shipped."""
    from lastlayer.extract import user_cache

    try:
        return user_cache.home() / "latest-export"
    except OSError:  # it only saves time
        return None
