"""The user's cache folder, and the converted backbones in it, which are safe to delete."""

import contextlib
import functools
import hashlib
import json
import os
import uuid
from importlib import metadata
from pathlib import Path

_FOLDER = "converted-backbones"
_MOST_BYTES = 4 * 10**9  # beyond this, the files that were used longest ago are deleted
_LIBRARIES = ("torch", "timm", "torchvision", "transformers", "onnx", "onnxscript")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def home() -> Path:
    """lastlayer's cache folder. Only its owner may read it, since it holds photos and weights."""
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    try:
        folder = Path(os.environ.get("LASTLAYER_HOME") or f"{caches}/lastlayer").expanduser()
    except RuntimeError as error:
        raise OSError("there is no home folder: set LASTLAYER_HOME to a cache folder") from error
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def key_of(*inputs: object) -> str:
    """A name for what is made from `inputs` by this code and these versions of its libraries."""
    text = json.dumps([_code_version(), *inputs], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def read(name: str) -> bytes | None:
    """None if the file is missing or damaged."""
    try:
        with (path := home() / _FOLDER / name).open("rb") as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return content if hashlib.sha256(content).digest() == checksum else None


def write(name: str, content: bytes) -> None:
    """Does nothing where the folder cannot be written: the file only saves time."""
    with contextlib.suppress(OSError):
        (folder := home() / _FOLDER).mkdir(exist_ok=True)
        draft = folder / f"{name}.{uuid.uuid4().hex}"
        try:
            with draft.open("wb") as file:
                file.writelines([hashlib.sha256(content).digest(), content])
            draft.replace(folder / name)
        finally:
            draft.unlink(missing_ok=True)
        _delete_oldest(folder)


def _delete_oldest(folder: Path) -> None:
    total = 0
    for file in sorted(folder.iterdir(), key=os.path.getmtime, reverse=True):
        total += file.stat().st_size
        if total > _MOST_BYTES:
            file.unlink()


@functools.cache
def _code_version() -> list[str]:
    sources = sorted(Path(__file__).with_name("backbones").glob("*.py"))
    versions = [hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()]
    for name in ("lastlayer", *_LIBRARIES):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    return versions
