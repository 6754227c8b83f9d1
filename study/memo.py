"""Slow steps remembered between runs, each under a digest of the code and of all its inputs."""

import contextlib
import copy
import functools
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple, cast

import numpy as np
import scipy

import lastlayer.analysis
import lastlayer.cache
from lastlayer.analysis.core.threads import spread
from lastlayer.analysis.errors import DataError
from lastlayer.cache.matrices import slices

from . import records
from .threads import threaded

Result = TypeVar("Result")
Inputs = TypeVarTuple("Inputs")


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
    """Calls slow steps on threads. Keeps their results in memory and, given a `folder`, there."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._results: dict[str, Any] = {}
        self._digests: dict[int, tuple[object, str]] = {}

    def stored_in(self, folder: Path) -> "Memo":
        """This memo, with what it holds in memory, but storing in `folder`."""
        other = copy.copy(self)
        other._folder = folder
        return other

    def __call__(self, step: Callable[[*Inputs], Result], *inputs: *Inputs) -> Result:
        """`step(*inputs)`."""
        if step.__closure__:
            raise TypeError(f"{step.__name__} could read more than its inputs")
        encoded = records.encode(inputs, self._digest)
        tree = json.dumps([_code_digest(), step.__module__, encoded])
        name = f"{step.__name__}-{hashlib.sha256(tree.encode()).hexdigest()[:32]}"
        if name not in self._results:
            self._results[name] = self._stored(name, lambda: threaded(step, *inputs))
        return cast(Result, self._results[name])

    def prune(self) -> None:
        """Delete the stored results that this memo was not asked for."""
        for path in self._folder.glob("*.npz") if self._folder else ():
            if path.stem not in self._results:
                path.unlink(missing_ok=True)

    def _digest(self, matrix: Any) -> str:
        if id(matrix) not in self._digests:
            self._digests[id(matrix)] = matrix, _digest(matrix)  # kept, so that its id stays unique
        return self._digests[id(matrix)][1]

    def _stored(self, name: str, compute: Callable[[], object]) -> object:
        if self._folder is None:
            return compute()
        path = self._folder / f"{name}.npz"
        with contextlib.suppress(OSError, DataError):
            return records.load(path)
        result = compute()
        # A torn file fails its checksums and is computed again, so it is written in place.
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            records.save(path, result)
        return result
