"""A backbone's ONNX graph with int8 arithmetic, for a faster extraction."""

import math
import tempfile
from pathlib import Path

import onnx

from lastlayer.cache.errors import InputError
from lastlayer.serve_min.runtime import quantization

from .backbones import quietly


def to_int8(serialised: bytes) -> onnx.ModelProto:
    """Quantise the matrix products, and fix the batch at one photo.

    They scale their activations on the fly, from the whole batch; with one photo an answer cannot
    depend on its neighbours. Weights get seven bits, because eight overflow on x86 processors
    without VNNI.
    """
    graph = onnx.load_from_string(serialised)
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.graph.initializer}
    products = [node for node in graph.graph.node if node.op_type == "MatMul"]
    if sum(sizes.get(node.input[1], 0) for node in products) <= sum(sizes.values()) / 2:
        raise InputError(
            "int8 extraction suits backbones made of matrix products, such as ConvNeXt and ViT; "
            "for this one use float32 or bfloat16"
        )
    tools = quantization()
    options = {"per_channel": True, "reduce_range": True, "weight_type": tools.QuantType.QInt8}
    with quietly(), tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(serialised)
        tools.quantize_dynamic(source, target, op_types_to_quantize=["MatMul"], **options)
        quantised = onnx.load(target)
    del quantised.graph.value_info[:]
    for value in (*quantised.graph.input, *quantised.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 1
    return quantised
