"""Matrices as other tools save them: .npy, .npz or safetensors. Nothing is unpickled."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from .errors import InputError

_NAMES = {
    "features": {"features", "feats", "embeddings", "embedding", "embeds", "x"},
    "logits": {"logits"},
}
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I8": "i1", "U8": "u1"}


def read_array(given: Path, what: str) -> NDArray[Any]:
    """The array of `what`, features or logits, that a file holds. `FILE:NAME` picks one."""
    stem, _, ending = given.name.rpartition(":")
    path, name = (given.with_name(stem), ending) if stem and not given.exists() else (given, None)
    with path.open("rb") as file:
        start = file.read(9)
    try:
        if start.startswith(b"PK"):
            with np.load(path, allow_pickle=False) as arrays:
                return np.asarray(arrays[_choose(arrays.files, name, what, path)])
        if start[8:] == b"{" and not start.startswith(b"\x93NUMPY"):
            tensors = dict(safetensors.deserialize(path.read_bytes()))  # type: ignore[no-untyped-call]
            return _from_safetensors(**tensors[_choose(tensors, name, what, path)])
        return np.lib.format.open_memmap(path, mode="r")
    except InputError:
        raise
    except Exception as error:  # NumPy, zipfile and safetensors raise many types for a damaged file
        raise InputError(
            f"{path} is not a .npy, .npz or safetensors file of numbers: {error}"
        ) from error


def _choose(names: Collection[str], asked: str | None, what: str, path: Path) -> str:
    if any(name.endswith("data.pkl") for name in names):
        raise InputError(f"{path} is a torch pickle, which is not loaded: save it with numpy.save")
    likely = [name for name in names if len(names) == 1 or name.casefold() in _NAMES[what]]
    found = likely if asked is None else [name for name in names if name == asked]
    if len(found) != 1:
        raise InputError(
            f"{path} holds the arrays {', '.join(sorted(names)) or '(none)'}: name the {what} as "
            f"{path}:NAME"
        )
    return found[0]


def _from_safetensors(dtype: str, shape: list[int], data: bytes) -> NDArray[Any]:
    if dtype == "BF16":  # NumPy lacks it; it is the upper half of a float32
        return np.ndarray(shape, "<f4", np.frombuffer(data, "<u2").astype("<u4") << 16)
    if dtype not in _DTYPES:
        raise ValueError(f"its type is {dtype}; save it as float32")
    return np.ndarray(shape, _DTYPES[dtype], data)
