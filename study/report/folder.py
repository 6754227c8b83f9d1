"""An output folder in which a command replaces only what it wrote, and only once it has finished.

A manifest there gives each file's command and digests: the latest and the one before, so that a
run which is killed between two renames is not mistaken for the user's edit.
"""

import contextlib
import hashlib
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lastlayer.cache.drafts import sole_draft
from lastlayer.cache.errors import InputError
from lastlayer.serve_min.outputs import MANIFEST_NAME


@dataclass(frozen=True)
class Output:
    """Write into `draft`. Afterwards `kept` names the user's edits that were left in place."""

    draft: Path
    kept: list[str] = field(default_factory=list)


@contextlib.contextmanager
def writing(
    out: Path,
    command: str,
    names: Sequence[str] = (),
    editable: Callable[[str], bool] = lambda name: False,
    cumulative: bool = False,
) -> Iterator[Output]:
    """`names` are checked before the work starts. Earlier files go, unless it is `cumulative`."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out names a folder")
    new, output = not out.exists(), Output(out / ".lastlayer-draft")
    try:
        with sole_draft(out / MANIFEST_NAME) as manifest:
            shutil.rmtree(output.draft, ignore_errors=True)
            folder = _Folder(out, command, _entries(out / MANIFEST_NAME))
            for name in names:
                folder.check(name)
            try:
                output.draft.mkdir()
                yield output
                fresh, stale = folder.plan(output, editable, cumulative)
                with manifest.open() as stream:
                    stream.write(json.dumps({"files": folder.entries}, sort_keys=True).encode())
                for name in stale:
                    (out / name).unlink(missing_ok=True)
                manifest.publish()
                for name in fresh:
                    (output.draft / name).replace(out / name)
            finally:
                shutil.rmtree(output.draft, ignore_errors=True)
    finally:
        if new and out.exists() and not any(out.iterdir()):
            out.rmdir()


def _entries(manifest: Path) -> dict[str, Any]:
    try:
        files = json.loads(manifest.read_bytes())["files"] if manifest.exists() else {}
        return {
            name: {"command": entry["command"], "digests": list(entry["digests"])}
            for name, entry in files.items()
            if not Path(name).anchor and ".." not in Path(name).parts
        }
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{manifest} is damaged; choose another --out") from error


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class _Folder:
    path: Path
    command: str
    entries: dict[str, Any]

    def written(self, name: str) -> list[str]:
        entry = self.entries.get(name)
        return entry["digests"] if entry and entry["command"] == self.command else []

    def is_ours(self, name: str) -> bool:
        return (self.path / name).is_file() and _digest(self.path / name) in self.written(name)

    def check(self, name: str) -> None:
        if not (self.path / name).exists() or self.is_ours(name):
            return
        author = self.entries.get(name, {}).get("command")
        cause = f"was written by `lastlayer {author}`" if author else "is not on record as ours"
        if author == self.command:
            cause = "was changed after lastlayer wrote it"
        raise InputError(
            f"{self.path / name} {cause}, and `lastlayer {self.command}` would replace it. "
            "Move it away or choose another --out; nothing was written"
        )

    def plan(
        self, output: Output, editable: Callable[[str], bool], cumulative: bool
    ) -> tuple[list[str], list[str]]:
        """The files to move in and those to remove, with the entries brought up to date."""
        files = sorted(path for path in output.draft.rglob("*") if path.is_file())
        digests = {path.relative_to(output.draft).as_posix(): _digest(path) for path in files}
        for name, digest in digests.items():
            edited = (self.path / name).exists() and not self.is_ours(name)
            if edited and editable(name) and [digest] == self.written(name)[:1]:
                output.kept.append(name)  # we have nothing new to say in it
            else:
                self.check(name)
        gone = [n for n in self.entries if self.written(n) and n not in digests and not cumulative]
        stale = [name for name in gone if self.is_ours(name)]
        for name in gone:
            del self.entries[name]
        fresh = [name for name in digests if name not in output.kept]
        for name in fresh:
            (self.path / name).parent.mkdir(exist_ok=True, parents=True)
            before = [_digest(self.path / name)] if (self.path / name).exists() else []
            history = list(dict.fromkeys([digests[name], *before]))
            self.entries[name] = {"command": self.command, "digests": history}
        return fresh, stale
