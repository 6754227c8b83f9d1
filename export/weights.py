"""A backbone's weights stored in 8 bits, while its arithmetic stays in float32."""

import math

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from .graph import Builder

_LONGEST_BLOCK, _SHORTEST_BLOCK = 64, 8
# The first layers are tiny, and rounding them costs a ResNet more than all the others together.
_FIRST_SHARE_IN_FLOAT = 0.02


def with_int8_weights(network: onnx.ModelProto) -> onnx.ModelProto:
    """A weight gets a scale for each column and each short block of a row. No photos are needed.

    Batch normalisation, folded into a convolution, makes its channels differ widely in size, so no
    block spans two rows. Rows that do not divide into blocks, as in depthwise kernels, are small
    and stay float. A runtime folds the added nodes when it loads the graph.
    """
    chosen, smaller = _worth_rounding(network.graph), onnx.ModelProto()
    smaller.CopyFrom(network)
    del smaller.graph.initializer[:], smaller.graph.node[:]
    add = Builder(smaller.graph)
    for tensor in network.graph.initializer:
        if tensor.name in chosen:
            _add_rounded(add, tensor)
        else:
            smaller.graph.initializer.append(tensor)
    smaller.graph.node.extend(network.graph.node)
    return smaller


def _block_length(tensor: TensorProto) -> int:
    return math.gcd(math.prod(tensor.dims[1:]), _LONGEST_BLOCK)


def _worth_rounding(graph: onnx.GraphProto) -> set[str]:
    sizes = {
        tensor.name: math.prod(tensor.dims)
        for tensor in graph.initializer
        if tensor.data_type == TensorProto.FLOAT
        and _block_length(tensor) >= _SHORTEST_BLOCK
        and np.isfinite(numpy_helper.to_array(tensor)).all()  # a mask may hold minus infinity
    }
    in_order = list(dict.fromkeys(n for node in graph.node for n in node.input if n in sizes))
    ends = np.cumsum([sizes[name] for name in in_order])
    in_float = _FIRST_SHARE_IN_FLOAT * sum(sizes.values())
    return {name for name, end in zip(in_order, ends, strict=True) if end > in_float}


def _add_rounded(add: Builder, tensor: TensorProto) -> None:
    """Add constants and nodes that give `tensor` back, under its own name."""
    weight = numpy_helper.to_array(tensor)
    columns = _largest(weight, axis=0)
    blocks = (weight / columns).reshape(-1, _block_length(tensor))
    scales = _largest(blocks, axis=1) / np.float32(127)
    steps = _rounded_without_bias(blocks / scales).clip(-127, 127).astype(np.int8)
    restored = add("Mul", add("Cast", steps, to=TensorProto.FLOAT), scales)
    add("Mul", add("Reshape", restored, weight.shape), columns, name=tensor.name)


def _rounded_without_bias(blocks: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each block keeps its sum: inputs after a ReLU are all positive, so errors would add up."""
    floors, fractions = np.divmod(blocks, 1)
    ranks = np.argsort(np.argsort(-fractions, axis=1, kind="stable"), axis=1)
    return np.asarray(floors + (ranks < np.rint(fractions.sum(axis=1, keepdims=True))))


def _largest(values: NDArray[np.float32], axis: int) -> NDArray[np.float32]:
    """A size to divide by: never zero, even for a dead channel."""
    return np.asarray(np.maximum(np.abs(values).max(axis, keepdims=True), np.float32(1e-30)))
