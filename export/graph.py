"""A backbone and a last layer as one graph."""

import hashlib
import json
from collections import defaultdict
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from lastlayer.analysis.last_layer import LastLayer
from lastlayer.serve_min.model import METADATA_KEY
from lastlayer.serve_min.runtime import OPSET

IR_VERSION = 8
_GELU = ["Div", "Erf", "Add", "Mul", "Mul"]


class Builder:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph, self._constants = graph, {tensor.name for tensor in graph.initializer}

    def __call__(
        self, operator: str, *inputs: Any, name: str | None = None, **attributes: Any
    ) -> str:
        """Add a node. An input that is not a value's name becomes a constant."""
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        name = name or f"lastlayer/{operator}_{len(self._graph.node)}"
        outputs = [name, f"{name}_indices"] if operator == "TopK" else [name]
        self._graph.node.append(helper.make_node(operator, names, outputs, name, **attributes))
        return name

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        if array.dtype != np.int8:
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        # Named by content, so that gates which share a large matrix store it once.
        name = f"lastlayer/{array.shape}_{hashlib.sha256(array.tobytes()).hexdigest()[:16]}"
        if name not in self._constants:
            self._constants.add(name)
            self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def reorder_gelu(graph: onnx.GraphProto) -> None:
    """Turn torch's x * (0.5 * (erf + 1)) into 0.5 * (x * (erf + 1)), which ONNX Runtime fuses."""
    readers = defaultdict[str, list[onnx.NodeProto]](list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
    for first in graph.node:
        chain = [first]
        while len(chain) < len(_GELU) and len(readers[chain[-1].output[0]]) == 1:
            chain += readers[chain[-1].output[0]]
        if [node.op_type for node in chain] == _GELU:
            x, (add, inner, outer) = first.input[0], chain[2:]
            if (inner.input[1], outer.input[0]) == (add.output[0], x):
                inner.input[0], outer.input[0] = x, inner.input[0]


def compose(
    backbone: onnx.ModelProto | None, layer: LastLayer, metadata: dict[str, Any]
) -> onnx.ModelProto:
    """`backbone` maps `pixels` to `features`; without one the graph takes `features` itself."""
    # The model comes first, since making it from a finished graph would copy all the weights again.
    model = helper.make_model(
        onnx.GraphProto(name="lastlayer"),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="lastlayer",
    )
    width, graph = layer.n_features, model.graph
    if backbone is None:
        graph.input.append(
            helper.make_tensor_value_info("features", TensorProto.FLOAT, ["batch", width])
        )
    else:
        graph.node.extend(backbone.graph.node)
        graph.initializer.extend(backbone.graph.initializer)
        graph.input.extend(backbone.graph.input)
    add, batch = Builder(graph), graph.input[0].type.tensor_type.shape.dim[0].dim_value or "batch"
    example = vars(layer.answer(np.zeros((1, width), np.float32)))
    for name, value in layer.nodes(add, "features").items():
        add("Identity", value, name=name)
        kind = TensorProto.BOOL if example[name].dtype == bool else TensorProto.FLOAT
        shape = [batch, *example[name].shape[1:]]
        graph.output.append(helper.make_tensor_value_info(name, kind, shape))
    helper.set_model_props(model, {METADATA_KEY: json.dumps(metadata)})
    return model
