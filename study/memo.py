"""Slow stages remembered between runs, each under a digest of its whole inputs."""

import contextlib
import copy
import functools
import hashlib
import importlib
import json
import math
import zipfile
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple, cast

import numpy as np
import scipy

import lastlayer.analysis
import lastlayer.cache
from lastlayer.analysis.threads import spread
from lastlayer.cache.matrices import slices

from .threads import alone, threaded

Result = TypeVar("Result")
Inputs = TypeVarTuple("Inputs")
_VALUES_WORTH_THREADS = 500_000
_UNREADABLE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)


@functools.cache
def _code_digest() -> str:
    digest = hashlib.sha256()
    for package in (lastlayer.analysis.__file__, lastlayer.cache.__file__, __file__):
        for source in sorted(Path(package).parent.rglob("*.py")):
            digest.update(source.read_bytes())
    digest.update(f"{np.__version__} {scipy.__version__}".encode())
    return digest.hexdigest()


def _digest(matrix: Any) -> str:
    def of_rows(rows: slice) -> bytes:
        return hashlib.sha256(np.ascontiguousarray(matrix[rows]).data).digest()

    runs = [*slices(matrix.shape[0])]
    wide = len(matrix.shape) > 1 and len(runs) > 1
    parts = threaded(spread, of_rows, runs) if wide else map(of_rows, runs)
    return hashlib.sha256(str(matrix.shape).encode() + b"".join(parts)).hexdigest()


class Memo:
    """Keeps results in memory and, given a `folder`, each stage's latest there."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._results: dict[str, Any] = {}
        self._digests: dict[int, tuple[object, str]] = {}

    def stored_in(self, folder: Path) -> "Memo":
        """This memo, with what it holds in memory, but storing in `folder`."""
        other = copy.copy(self)
        other._folder = folder
        return other

    def __call__(self, stage: Callable[[*Inputs], Result], *inputs: *Inputs) -> Result:
        """`stage(*inputs)`. Its text and enum inputs tell one use of a stage from another."""
        if stage.__closure__:
            raise TypeError(f"{stage.__name__} could read more than its inputs")
        name = "-".join([stage.__name__, *(str(i) for i in inputs if isinstance(i, str | Enum))])
        sizes = [0]

        def digest(matrix: Any) -> str:
            sizes.append(math.prod(matrix.shape))
            return self._digest(matrix)

        tree = json.dumps([_code_digest(), name, _encode(inputs, digest)])
        key = hashlib.sha256(tree.encode()).hexdigest()
        if key not in self._results:
            run = threaded if max(sizes) >= _VALUES_WORTH_THREADS else alone
            self._results[key] = self._stored(name, key, lambda: run(stage, *inputs))
        return cast(Result, self._results[key])

    def _digest(self, matrix: Any) -> str:
        if id(matrix) not in self._digests:
            self._digests[id(matrix)] = matrix, _digest(matrix)  # held, so its id stays its own
        return self._digests[id(matrix)][1]

    def _stored(self, name: str, key: str, compute: Callable[[], object]) -> object:
        if self._folder is None:
            return compute()
        path = self._folder / f"{name}.npz"
        with contextlib.suppress(*_UNREADABLE), np.load(path) as stored:
            if stored["key"] == key:
                return _decode(json.loads(stored["tree"].tobytes()), stored)
        result, arrays = compute(), []

        def keep(array: Any) -> str:
            arrays.append(array)
            return f"arr_{len(arrays) - 1}"

        tree = np.frombuffer(json.dumps(_encode(result, keep)).encode(), np.uint8)
        # A torn file fails its checksums and is computed again, so it is written in place.
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            np.savez(path, *arrays, key=key, tree=tree)
        return result


def _encode(value: Any, name_of: Callable[[Any], str]) -> Any:
    """Our records as JSON and plain arrays, since a pickle could run code when loaded."""
    if (kind := type(value)) in (str, int, float, bool):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if hasattr(value, "shape"):
        return {"array": name_of(value)}
    if isinstance(value, dict):
        return {"pairs": _encode(list(value.items()), name_of)}
    if isinstance(value, Enum):
        parts = [value.value]
    elif is_dataclass(value):
        parts = [getattr(value, field.name) for field in fields(value)]
    elif hasattr(value, "_fields"):
        parts = list(value)
    else:
        return [_encode(v, name_of) for v in value] if isinstance(value, list | tuple) else value
    return {"module": kind.__module__, "class": kind.__name__, "parts": _encode(parts, name_of)}


def _decode(tree: Any, arrays: Any) -> Any:
    if not isinstance(tree, dict):
        return [_decode(item, arrays) for item in tree] if isinstance(tree, list) else tree
    if "array" in tree:
        return arrays[tree["array"]]
    if "pairs" in tree:
        return dict(_decode(tree["pairs"], arrays))
    ours = tree["module"].startswith(("lastlayer.analysis.", "lastlayer.study."))
    kind = getattr(importlib.import_module(tree["module"]), tree["class"], None) if ours else None
    if not (isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, tuple | Enum))):
        raise ValueError(f"{tree['class']} is not a result")
    return kind(*_decode(tree["parts"], arrays))
