"""Replacing a file whole, by one writer at a time and never at the cost of an input."""

import contextlib
import errno
import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from .errors import InputError


def refuse_an_input(out: Path, inputs: Iterable[Path | None]) -> None:
    for path in inputs if out.exists() else ():
        if path and path.exists() and path.samefile(out):
            raise InputError(f"--out would replace the input {path}; choose another name")


class _Stream(io.FileIO):
    """Keeps a write error until HDF5 has closed the file; told of a full disk, HDF5 can crash."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.failure else super().truncate(size)


@dataclass(frozen=True)
class Draft:
    """A file that is written beside `target`, and then renamed onto it."""

    target: Path

    @property
    def path(self) -> Path:
        return self.target.with_name(f".{self.target.name}.writing")

    @contextlib.contextmanager
    def open(self) -> Iterator[io.FileIO]:
        try:
            with _Stream(self.path, "w+") as stream:
                yield stream
                if stream.failure:
                    raise stream.failure
                os.fsync(stream.fileno())
        except OSError as error:
            raise OSError(f"cannot write {self.target}: {error.strerror or error}") from error

    def publish(self) -> None:
        try:
            self.path.replace(self.target)
        except PermissionError as error:  # Windows cannot replace a file that is open
            raise OSError(
                f"cannot replace {self.target}: {error.strerror}; close any program that uses it"
            ) from error


@contextlib.contextmanager
def sole_draft(target: Path) -> Iterator[Draft]:
    """Keep other writers from `target`. A draft that a killed writer left is cleared."""
    if target.is_dir():
        raise InputError(f"{target} is a folder; give the cache a file name, such as photos.h5")
    draft = Draft(target.resolve())
    draft.target.parent.mkdir(parents=True, exist_ok=True)
    marker = draft.path.with_suffix(".lock")
    try:
        held = _lock(marker)
    except filelock.Timeout as error:
        raise OSError(f"another command is writing {target}; wait for it to end") from error
    except OSError as error:
        raise OSError(f"cannot write {target}: {error.strerror or error}") from error
    with held:
        try:
            draft.path.unlink(missing_ok=True)
            yield draft
        finally:
            for litter in (draft.path, marker):
                with contextlib.suppress(OSError):
                    litter.unlink()


def _lock(marker: Path) -> contextlib.AbstractContextManager[object]:
    try:
        return filelock.FileLock(marker).acquire(timeout=0)
    except OSError as error:
        if error.errno != errno.ENOLCK:
            raise
        # NFS without a lock service. This kind outlasts a kill, so a dead holder takes a moment.
        return filelock.SoftFileLock(marker.with_suffix(".pid")).acquire(timeout=1)
