"""Paths as a cache stores them: relative, so that it can move, and without the user's name."""

import functools
import os
from pathlib import Path

ABSOLUTE = r"/|~/|[A-Za-z]:/"  # how a listed path begins if it does not start at its source


def stored_path(path: Path, folder: Path) -> str:
    """`path` relative to the cache's `folder`, or to `~` if that would name the home folder."""
    if (private := _from_home(path)) and not _from_home(folder):
        return private
    try:
        relative = Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # Windows has no path from one drive to another
        return path.as_posix()
    return f"./{relative}" if _starts_at_home(relative) else relative


def listed_path(path: str, root: Path | None) -> str:
    """A photo's path as its table gives it, or relative to `~` if it names the home folder."""
    if os.path.isabs(path):  # noqa: PTH117 (a Path for each of a million rows is slow)
        return _from_home(Path(path)) or path
    if path.startswith("../") and root and not _from_home(root):
        return _from_home(Path(os.path.normpath(root / path))) or path
    return path


def located(path: str, folder: Path) -> Path:
    """Where a path that `stored_path` or `listed_path` gave leads on this machine."""
    return Path.home() / path[2:] if _starts_at_home(path) else folder / path


def without_home(message: str) -> str:
    for home in _homes():
        message = message.replace(f"{home}{os.sep}", f"~{os.sep}")
    return message


def _starts_at_home(path: str) -> bool:
    return path == "~" or path.startswith("~/")


def _from_home(path: Path) -> str | None:
    home = next((home for home in _homes() if path.is_relative_to(home)), None)
    return None if home is None else Path("~", path.relative_to(home)).as_posix()


def _homes() -> tuple[Path, ...]:
    return _spellings(os.path.expanduser("~"))  # noqa: PTH111 (Path.home raises without one)


@functools.cache
def _spellings(home: str) -> tuple[Path, ...]:
    """The home folder with and without links resolved. None if it is `/`, as in a container."""
    return (Path(home).resolve(), Path(home)) if Path(home).parent.parts and Path(home).name else ()
