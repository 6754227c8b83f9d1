"""A model's last linear layer, as a cache holds it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lastlayer.cache import Outputs
from lastlayer.cache.errors import InputError

Layer = tuple[NDArray[Any], NDArray[Any]]  # weight (outputs, width) and bias (outputs,)


def reproduces(layer: Layer, features: NDArray[Any], logits: NDArray[Any]) -> bool:
    weight, bias = layer
    return (
        weight.shape[1] == features.shape[1]
        and logits.shape == (len(features), len(weight))
        and np.allclose(features @ weight.T + bias, logits, rtol=1e-3, atol=1e-3)
    )


def named_outputs(layer: Layer, classes: Sequence[str] | None, own: object = None) -> Outputs:
    """Named by the user's `classes`, or else by the model's `own` list or dict by index."""
    weight, bias = (np.array(part, np.float32, order="C") for part in layer)
    if len(weight) == 1:  # sigmoid(z) is the second share of softmax([0, z])
        weight, bias = np.pad(weight, [(1, 0), (0, 0)]), np.pad(bias, (1, 0))
    count = len(weight)
    if classes is not None and len(classes) != count:
        raise InputError(f"{len(classes)} class names for a head of {count} outputs")
    if isinstance(own, dict):
        by_index = {str(index): name for index, name in own.items()}
        own = [by_index[str(index)] for index in range(count) if str(index) in by_index]
    names = classes or (own if isinstance(own, list) and len(own) == count else [""] * count)
    return Outputs([str(name) for name in names], [""] * count, weight, bias)
