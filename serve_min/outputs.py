"""The rule for writing: a command replaces only its own unedited output, and only once finished.

A hidden manifest gives each file's command and two digests, the latest and the one before, so that
a run which is killed between two renames is not mistaken for the user's edit.
"""

import contextlib
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .errors import OutputError

if sys.platform != "win32":
    import fcntl

MANIFEST_NAME = ".lastlayer.json"


@dataclass(frozen=True)
class Output:
    """Write into the folder `draft`. Afterwards `kept` names the user's edits that were left."""

    draft: Path
    kept: list[str] = field(default_factory=list)


@contextlib.contextmanager
def writing_file(
    target: Path, command: str, recognise: Callable[[Path], bool] | None = None
) -> Iterator[Path]:
    """Yields a path to write, which is renamed to `target` when the block succeeds.

    recognise: for a format that says what wrote it, whether a file is ours. It gets no manifest.
    """
    if target.is_dir():
        raise OutputError(f"{target} is a folder; give a file name")
    target = target.resolve()
    draft = target.with_name(f".{target.name}.writing")
    with sole_writer(target):
        manifest = Manifest(target.with_name(f".{target.name}{MANIFEST_NAME}"), command, recognise)
        manifest.check(target.name)
        try:
            draft.unlink(missing_ok=True)
            yield draft
            manifest.check(target.name)
            if recognise is None:
                manifest.add(target.name, _digest(draft))
                manifest.save()
            _rename(draft, target)
        finally:
            draft.unlink(missing_ok=True)


@contextlib.contextmanager
def writing_folder(
    out: Path,
    command: str,
    names: Sequence[str] = (),
    editable: Callable[[str], bool] = lambda name: False,
    cumulative: bool = False,
) -> Iterator[Output]:
    """Yields a folder to fill, whose files are moved into `out` when the block succeeds.

    names: files to check before the work starts.
    editable: whether a user's edit of a file may stay, as long as our version of it is unchanged.
    cumulative: keep the command's earlier files that this run does not write again.
    """
    if out.exists() and not out.is_dir():
        raise OutputError(f"{out} is a file; give a folder")
    existed, output = out.exists(), Output(out / ".lastlayer-draft")
    try:
        with sole_writer(out / MANIFEST_NAME):
            manifest = Manifest(out / MANIFEST_NAME, command)
            for name in names:
                manifest.check(name)
            try:
                shutil.rmtree(output.draft, ignore_errors=True)
                output.draft.mkdir()
                yield output
                _move_in(output, manifest, editable, cumulative)
            finally:
                shutil.rmtree(output.draft, ignore_errors=True)
    finally:
        if not existed:
            with contextlib.suppress(OSError):  # only an empty folder goes
                out.rmdir()


class Manifest:
    """What lastlayer wrote in the folder of `path`, and which of it `command` may replace."""

    def __init__(
        self, path: Path, command: str = "", recognise: Callable[[Path], bool] | None = None
    ) -> None:
        self.path, self.folder, self.command = path, path.parent, command
        self._recognise = recognise
        try:
            files = json.loads(path.read_bytes())["files"] if path.exists() else {}
            self.files = {
                name: {"command": entry["command"], "digests": list(entry["digests"])}
                for name, entry in files.items()
                if not Path(name).anchor and ".." not in Path(name).parts
            }
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise OutputError(
                f"{path} is damaged, so the files that lastlayer wrote there cannot be told from "
                "yours: delete it and them"
            ) from error

    def digests(self, name: str) -> list[str]:
        entry = self.files.get(name)
        return entry["digests"] if entry and entry["command"] == self.command else []

    def may_replace(self, name: str) -> bool:
        file = self.folder / name
        if not file.is_file():
            return not file.exists()
        if file.stat().st_size == 0:  # nothing to lose; `mktemp` makes these
            return True
        if self._recognise:
            return self._recognise(file)
        return name in self.files and _digest(file) in self.digests(name)

    def check(self, name: str) -> None:
        if self.may_replace(name):
            return
        cause = "is not on record as lastlayer's output"
        if self.digests(name):
            cause = "was changed after lastlayer wrote it"
        elif name in self.files:
            cause = f"was written by `lastlayer {self.files[name]['command']}`"
        raise OutputError(
            f"{self.folder / name} {cause}, and `lastlayer {self.command}` would replace it. "
            "Move it away or choose another name; nothing was written"
        )

    def add(self, name: str, digest: str) -> None:
        before = [_digest(self.folder / name)] if (self.folder / name).exists() else []
        self.files[name] = {"command": self.command, "digests": [digest, *before]}

    def save(self) -> None:
        draft = self.path.with_suffix(".writing")
        try:
            draft.write_text(json.dumps({"files": self.files}, sort_keys=True))
            _rename(draft, self.path)
        finally:
            draft.unlink(missing_ok=True)


def _move_in(
    output: Output, manifest: Manifest, editable: Callable[[str], bool], cumulative: bool
) -> None:
    drafts = sorted(path for path in output.draft.rglob("*") if path.is_file())
    digests = {path.relative_to(output.draft).as_posix(): _digest(path) for path in drafts}
    for name, digest in digests.items():
        unchanged = manifest.digests(name)[:1] == [digest]
        if editable(name) and unchanged and not manifest.may_replace(name):
            output.kept.append(name)
        else:
            manifest.check(name)
            manifest.add(name, digest)
    earlier = [name for name in manifest.files if manifest.digests(name) and name not in digests]
    for name in [] if cumulative else earlier:
        if manifest.may_replace(name):
            (manifest.folder / name).unlink(missing_ok=True)
        del manifest.files[name]
    manifest.save()
    for name in digests:
        if name not in output.kept:
            (manifest.folder / name).parent.mkdir(parents=True, exist_ok=True)
            _rename(output.draft / name, manifest.folder / name)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _rename(draft: Path, target: Path) -> None:
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    try:
        draft.replace(target)
    except PermissionError as error:  # Windows cannot replace a file that is open
        raise OSError(
            f"cannot replace {target}: {error.strerror}; close any program that uses it"
        ) from error


@contextlib.contextmanager
def sole_writer(target: Path) -> Iterator[None]:
    """Turn other writers of `target` away. The system frees the lock of one that is killed."""
    marker = target.with_name(f".{target.name}.lock")
    try:
        marker.parent.mkdir(parents=True, exist_ok=True)
        descriptor = _lock(marker)
    except (BlockingIOError, FileExistsError) as error:
        stale = f", or delete {marker} if it was killed" if type(error) is FileExistsError else ""
        raise OSError(f"another command is writing {target}; wait for it to end{stale}") from error
    except OSError as error:
        raise OSError(f"cannot write {target}: {error.strerror}") from error
    with os.fdopen(descriptor):
        try:
            yield
        finally:
            marker.unlink(missing_ok=True)


def _lock(marker: Path) -> int:
    """Without `flock`, as on some network file systems, whoever creates the marker has the lock."""
    flags = os.O_RDWR | os.O_CREAT
    if sys.platform == "win32":  # it deletes a temporary file when the process ends
        return os.open(marker, flags | os.O_EXCL | os.O_TEMPORARY)
    try:
        descriptor, created = os.open(marker, flags | os.O_EXCL, 0o666), True
    except FileExistsError:
        descriptor, created = os.open(marker, flags, 0o666), False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not (marker.exists() and os.path.samestat(os.fstat(descriptor), marker.stat())):
            raise BlockingIOError  # its holder has just deleted it
    except OSError as error:
        if (held := isinstance(error, BlockingIOError)) or not created:
            os.close(descriptor)
            raise (BlockingIOError if held else FileExistsError) from error
    return descriptor
