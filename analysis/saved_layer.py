"""A `LastLayer` as an .npz file: named arrays, and a JSON `layout` that says how they fit together.

The names in `_KINDS` are the file format. The classes behind them may be renamed or moved.
"""

import json
import zipfile
from collections.abc import Callable
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from .calibration.temperature import Temperature
from .core.covariance import LowRank, Triangular
from .errors import DataError
from .gates.blend import NearestMean
from .gates.columns import FirstColumns
from .gates.energy import Energy
from .gates.hybrid import DistanceAndAngle, TopLogit
from .gates.knn import Neighbour
from .gates.length import Length
from .gates.log_odds import LogOdds
from .gates.mahalanobis import Mahalanobis
from .gates.max_softmax import MaxSoftmax
from .gates.relative_mahalanobis import RelativeMahalanobis
from .gates.vim import Vim
from .gates.weighted_sum import WeightedSum
from .heads.linear import LinearHead
from .last_layer import LastLayer
from .policy.rule import Policy

FORMAT_VERSION = 2
_DAMAGE = (ValueError, KeyError, TypeError, AttributeError, EOFError, zipfile.BadZipFile)


class _Kind(NamedTuple):
    """parts: the stored name of each of the class's fields, in their order."""

    cls: type[Any]
    parts: tuple[str, ...]


_KINDS = {
    "layer": _Kind(LastLayer, ("classes", "head", "calibrator", "gate", "policy")),
    "policy": _Kind(
        Policy,
        ("gate", "allowances", "min_set_probabilities", "min_confidence", "review_probabilities"),
    ),
    "linear": _Kind(LinearHead, ("weight", "bias")),
    "temperature": _Kind(Temperature, ("temperature",)),
    "triangular": _Kind(Triangular, ("matrix",)),
    "low_rank": _Kind(LowRank, ("axes", "scale")),
    "mahalanobis": _Kind(Mahalanobis, ("normalize", "centre", "whitening", "means")),
    "relative_mahalanobis": _Kind(RelativeMahalanobis, ("classes", "centre", "background")),
    "distance_and_angle": _Kind(DistanceAndAngle, ("space",)),
    "nearest_mean": _Kind(NearestMean, ("directions",)),
    "neighbour": _Kind(Neighbour, ("bank", "k")),
    "vim": _Kind(Vim, ("head", "origin", "outside", "alpha")),
    "energy": _Kind(Energy, ("head",)),
    "max_softmax": _Kind(MaxSoftmax, ("head",)),
    "top_logit": _Kind(TopLogit, ("head",)),
    "log_odds": _Kind(LogOdds, ("unused", "used", "softening")),
    "weighted_sum": _Kind(WeightedSum, ("parts", "scales", "offset", "floor")),
    "first_columns": _Kind(FirstColumns, ("gate", "width")),
    "length": _Kind(Length, ("shortest", "longest")),
}
# Format 1 gave a class's name in version 0.4.0, and its fields by position.
_FORMAT_1_KINDS = {
    "LastLayer": "layer",
    "Thresholds": "policy",
    "LinearHead": "linear",
    "Probe": "linear",
    "Temperature": "temperature",
    "Triangular": "triangular",
    "LowRank": "low_rank",
    "Mahalanobis": "mahalanobis",
    "RelativeMahalanobis": "relative_mahalanobis",
    "DistanceAndAngle": "distance_and_angle",
    "NearestMean": "nearest_mean",
    "Neighbour": "neighbour",
    "Vim": "vim",
    "Energy": "energy",
    "MaxSoftmax": "max_softmax",
    "TopLogit": "top_logit",
    "LogOdds": "log_odds",
    "WeightedSum": "weighted_sum",
}


def save(layer: LastLayer, file: Any) -> None:
    arrays: dict[str, Any] = {}
    layout = json.dumps(_describe(layer, "layer", arrays.__setitem__))
    np.savez(file, format=FORMAT_VERSION, layout=np.frombuffer(layout.encode(), np.uint8), **arrays)


def _describe(value: Any, name: str, keep_array: Callable[[str, Any], None]) -> Any:
    """The layout of `value`. Its arrays are kept under their path, such as `layer.head.bias`."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"objects": _describe(value.tolist(), name, keep_array)}
    if isinstance(value, np.ndarray):
        keep_array(name, value)
        return {"array": name}
    if isinstance(value, list):
        return [_describe(item, f"{name}.{n}", keep_array) for n, item in enumerate(value)]
    for kind, (cls, parts) in _KINDS.items():
        if isinstance(value, cls):
            layout = {"kind": kind}
            for part, field in zip(parts, fields(cls), strict=True):
                layout[part] = _describe(getattr(value, field.name), f"{name}.{part}", keep_array)
            return layout
    return value.item() if isinstance(value, np.generic) else value


def load(file: Any) -> LastLayer:
    try:
        with np.load(file, allow_pickle=False) as stored:
            version, layer = int(stored["format"]), None
            if version <= FORMAT_VERSION:
                text = stored["tree" if version == 1 else "layout"].tobytes()
                layer = _build(json.loads(text), stored)
    except _DAMAGE as error:
        raise DataError(f"{file} is damaged, or was not saved by lastlayer") from error
    if version > FORMAT_VERSION:
        raise DataError(f"{file} has the newer format {version}: upgrade lastlayer")
    if not isinstance(layer, LastLayer):
        raise DataError(f"{file} holds no LastLayer")
    return layer


def _build(layout: Any, arrays: Any) -> Any:
    if isinstance(layout, list):
        return [_build(item, arrays) for item in layout]
    if not isinstance(layout, dict):
        return layout
    if "array" in layout:
        return arrays[layout["array"]]
    if "objects" in layout:
        return np.array(layout["objects"], object)
    if "class" in layout:
        cls, parts = _KINDS[_FORMAT_1_KINDS[layout["class"]]]
        return cls(*_build(layout["parts"][: len(parts)], arrays))
    cls, parts = _KINDS[layout["kind"]]
    # A part that was added later is absent from earlier files, and its field has a default.
    names = {part: field.name for part, field in zip(parts, fields(cls), strict=True)}
    return cls(**{names[part]: _build(layout[part], arrays) for part in parts if part in layout})
