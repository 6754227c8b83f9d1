"""A memo's results as JSON plus plain arrays, since loading a pickle could run code.

They name modules and classes, so only the code that wrote them can read them.
"""

import importlib
import json
import threading
import zipfile
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np

from lastlayer.analysis.errors import DataError

_OUR_MODULES = ("lastlayer.analysis.", "lastlayer.study.")
_DAMAGE = (ValueError, KeyError, TypeError, AttributeError, EOFError, ImportError)
# NumPy parses headers with `ast`, which Python 3.11.5 to 3.11.7 cannot do on two threads at once.
_LOADING = threading.Lock()


def encode(value: Any, name_array: Callable[[Any], str]) -> Any:
    """A tree for `json.dumps`, in which each array stands as `name_array(array)`."""
    if (kind := type(value)) in (str, int, float, bool):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"objects": encode(value.tolist(), name_array)}
    if hasattr(value, "shape"):
        return {"array": name_array(value)}
    if isinstance(value, dict):
        return {"pairs": encode(list(value.items()), name_array)}
    if isinstance(value, Enum):
        parts = [value.value]
    elif is_dataclass(value):
        parts = [getattr(value, field.name) for field in fields(value)]
    elif hasattr(value, "_fields"):
        parts = list(value)
    else:
        return [encode(v, name_array) for v in value] if isinstance(value, list | tuple) else value
    return {"module": kind.__module__, "class": kind.__name__, "parts": encode(parts, name_array)}


def _decode(tree: Any, arrays: Any) -> Any:
    if not isinstance(tree, dict):
        return [_decode(item, arrays) for item in tree] if isinstance(tree, list) else tree
    if "array" in tree:
        return arrays[tree["array"]]
    if "objects" in tree:
        return np.array(tree["objects"], object)
    if "pairs" in tree:
        return dict(_decode(tree["pairs"], arrays))
    ours = tree["module"].startswith(_OUR_MODULES)
    kind: Any = getattr(importlib.import_module(tree["module"]), tree["class"]) if ours else None
    is_record = isinstance(kind, type) and (is_dataclass(kind) or issubclass(kind, tuple | Enum))
    if kind is None or not is_record or kind.__module__ != tree["module"]:
        raise ValueError(f"{tree['class']} is not one of lastlayer's records")
    parts = _decode(tree["parts"], arrays)
    if not issubclass(kind, tuple | Enum):  # by name, since a field may be keyword-only
        return kind(**{field.name: part for field, part in zip(fields(kind), parts, strict=True)})
    return kind(*parts)


def save(file: Any, value: object) -> None:
    arrays = []

    def keep(array: Any) -> str:
        arrays.append(array)
        return f"arr_{len(arrays) - 1}"

    tree = np.frombuffer(json.dumps(encode(value, keep)).encode(), np.uint8)
    np.savez(file, *arrays, tree=tree)


def load(file: Any) -> Any:
    try:
        with _LOADING, np.load(file, allow_pickle=False) as stored:
            return _decode(json.loads(stored["tree"].tobytes()), stored)
    except (*_DAMAGE, zipfile.BadZipFile) as error:
        raise DataError(f"{file} is damaged, or was not saved by lastlayer") from error
