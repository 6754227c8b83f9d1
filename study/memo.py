"""Slow results remembered between runs, each under a digest of all that went into it."""

import contextlib
import functools
import hashlib
import importlib
import json
import os
import zipfile
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

import lastlayer.analysis
import lastlayer.cache
from lastlayer.cache.matrices import Matrix, slices

Result = TypeVar("Result")


@functools.cache
def _code_digest() -> str:
    digest = hashlib.sha256()
    for package in (lastlayer.analysis.__file__, lastlayer.cache.__file__, __file__):
        for source in sorted(Path(package).parent.glob("*.py")):
            digest.update(source.read_bytes())
    digest.update(str([metadata.version(n) for n in ("numpy", "scipy", "matplotlib")]).encode())
    return digest.hexdigest()


def digest_of(*matrices: Matrix) -> str:
    digest = hashlib.sha256()
    for matrix in matrices:
        digest.update(str(matrix.shape).encode())
        for rows in slices(matrix.shape[0]):
            digest.update(np.ascontiguousarray(matrix[rows]).data)
    return digest.hexdigest()


class Memo:
    """Keeps the latest result of each name in `folder`; without one it only computes."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder

    def remember(
        self, name: str, inputs: Callable[[], object], compute: Callable[[], Result]
    ) -> Result:
        if self.folder is None:
            return compute()
        key = hashlib.sha256(f"{_code_digest()} {inputs()!r}".encode()).hexdigest()
        path = self.folder / f"{name}.npz"
        unreadable = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
        with contextlib.suppress(*unreadable), np.load(path) as stored:
            if stored["key"] == key:
                return cast(Result, _decode(json.loads(stored["tree"].tobytes()), stored))
        result = compute()
        arrays: dict[str, Any] = {}
        tree = np.frombuffer(json.dumps(_encode(result, arrays)).encode(), np.uint8)
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}.npz")
        np.savez(draft, key=key, tree=tree, **arrays)
        draft.replace(path)
        return result


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    """Our dataclasses as JSON and plain arrays, since a pickle could run code when loaded."""
    if isinstance(value, np.ndarray):
        arrays[name := f"array{len(arrays)}"] = value
        return {"array": name}
    if is_dataclass(value):
        parts = {field.name: _encode(getattr(value, field.name), arrays) for field in fields(value)}
        return {"module": type(value).__module__, "class": type(value).__name__, "dict": parts}
    if isinstance(value, dict):
        return {"dict": {name: _encode(item, arrays) for name, item in value.items()}}
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(tree: Any, arrays: Any) -> Any:
    if isinstance(tree, list):
        return [_decode(item, arrays) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if "array" in tree:
        return arrays[tree["array"]]
    parts = {name: _decode(item, arrays) for name, item in tree["dict"].items()}
    if "class" not in tree:
        return parts
    ours = tree["module"].startswith(("lastlayer.analysis.", "lastlayer.study."))
    kind = getattr(importlib.import_module(tree["module"]), tree["class"], None) if ours else None
    if not (isinstance(kind, type) and is_dataclass(kind)):
        raise ValueError(f"{tree['class']} is not a result")
    return kind(**parts)
