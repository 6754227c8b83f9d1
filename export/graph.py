"""Compose backbone, head, temperature, gate, threshold and prediction set into one graph."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from lastlayer.analysis.distance_gates import (
    Mahalanobis,
    NearestMean,
    Neighbour,
    RelativeMahalanobis,
)
from lastlayer.analysis.gates import Blend, Gate
from lastlayer.analysis.heads import LinearHead
from lastlayer.analysis.logit_gates import Energy, LogOdds, MaxSoftmax, Vim
from lastlayer.cache.errors import InputError
from lastlayer.serve_min.model import METADATA_KEY
from lastlayer.serve_min.runtime import OPSET

IR_VERSION = 8


@dataclass(frozen=True)
class LastLayer:
    """All that a study adds to a backbone."""

    head: LinearHead
    temperature: float
    set_threshold: float
    gate: Gate
    threshold: float


class _Builder:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph

    def __call__(
        self, operator: str, *inputs: Any, name: str | None = None, **attributes: Any
    ) -> str:
        """Add a node. An input that is not a value's name becomes a constant."""
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        name = name or f"lastlayer/{operator}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, names, [name], name, **attributes))
        return name

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        name = f"lastlayer/constant_{len(self._graph.initializer)}"
        dtype = np.float32 if array.dtype.kind == "f" else np.int64
        self._graph.initializer.append(numpy_helper.from_array(array.astype(dtype), name))
        return name

    def linear(self, x: str, head: LinearHead, name: str | None = None) -> str:
        return self("Gemm", x, head.weight, head.bias, transB=1, name=name)

    def across(self, reduction: str, x: str, keep: bool = False) -> str:
        return self(f"Reduce{reduction}", x, [1], keepdims=int(keep))

    def kth_largest(self, x: str, k: int) -> str:
        largest = self("TopK", x, [k], axis=1)
        self._graph.node[-1].output.append(f"{largest}_indices")
        return self.across("Min", largest)

    def unit(self, x: str) -> str:
        return self("Div", x, self("Max", self.across("L2", x, keep=True), 1e-30))

    def squared_distance(self, x: str, gate: Mahalanobis) -> str:
        centred = self("Sub", self.unit(x) if gate.normalize else x, gate.centre)
        white = self("MatMul", centred, gate.whitening)
        closeness = self.linear(
            white, LinearHead(gate.means, -np.square(gate.means).sum(axis=1) / 2)
        )
        nearest = self("Gather", gate.means, self("ArgMax", closeness, axis=1, keepdims=0))
        return self.across("SumSquare", self("Sub", white, nearest))


def _score(add: _Builder, gate: Gate, x: str) -> str:
    """The nodes of `gate.score`."""
    match gate:
        case Mahalanobis():
            return add("Sqrt", add.squared_distance(x, gate))
        case RelativeMahalanobis(classes, background):
            return add("Sub", add.squared_distance(x, classes), add.squared_distance(x, background))
        case Neighbour(bank, k):
            cosine = add.kth_largest(add("MatMul", add.unit(x), bank.T), k)
            return add("Sqrt", add("Relu", add("Sub", 2.0, add("Mul", cosine, 2.0))))
        case NearestMean(directions):
            return add("Sub", 1.0, add.across("Max", add("MatMul", add.unit(x), directions.T)))
        case MaxSoftmax(head):
            return add("Neg", add.across("Max", add("Softmax", add.linear(x, head), axis=1)))
        case Energy(head):
            return add("Neg", add.across("LogSumExp", add.linear(x, head)))
        case LogOdds(used, unused, softening):
            sides = (add("Div", add.linear(x, head), float(softening)) for head in (unused, used))
            return add("Sub", *(add.across("LogSumExp", side) for side in sides))
        case Vim(head, origin, residual, alpha):
            length = add.across("L2", add("MatMul", add("Sub", x, origin), residual))
            return add(
                "Sub", add("Mul", length, alpha), add.across("LogSumExp", add.linear(x, head))
            )
        case Blend(parts, scales, offset):
            scaled = [
                add("Mul", _score(add, part, x), k) for part, k in zip(parts, scales, strict=True)
            ]
            return add("Sum", *scaled, offset)
    raise InputError(f"the {type(gate).__name__} gate cannot be exported")


def compose(
    backbone: onnx.ModelProto | None, layer: LastLayer, metadata: dict[str, Any]
) -> onnx.ModelProto:
    """`backbone` maps `pixels` to `features`; without one the graph takes `features` itself."""
    classes, width = layer.head.weight.shape
    graph = onnx.GraphProto(name="lastlayer")
    if backbone is None:
        graph.input.append(
            helper.make_tensor_value_info("features", TensorProto.FLOAT, ["batch", width])
        )
    else:
        graph.node.extend(backbone.graph.node)
        graph.initializer.extend(backbone.graph.initializer)
        graph.input.extend(backbone.graph.input)
    add = _Builder(graph)
    logits = add.linear("features", layer.head, name="logits")
    p = add("Softmax", add("Div", logits, layer.temperature), axis=1, name="probabilities")
    likely = add("And", add("GreaterOrEqual", p, -layer.set_threshold), add("Greater", p, 0.0))
    add("Or", likely, add("Equal", p, add.across("Max", p, keep=True)), name="in_set")
    score = add("Identity", _score(add, layer.gate, "features"), name="gate_score")
    add("LessOrEqual", score, layer.threshold, name="accepted")
    batch = graph.input[0].type.tensor_type.shape.dim[0].dim_value or "batch"
    for name, kind, shape in (
        ("logits", TensorProto.FLOAT, [batch, classes]),
        ("probabilities", TensorProto.FLOAT, [batch, classes]),
        ("in_set", TensorProto.BOOL, [batch, classes]),
        ("gate_score", TensorProto.FLOAT, [batch]),
        ("accepted", TensorProto.BOOL, [batch]),
    ):
        graph.output.append(helper.make_tensor_value_info(name, kind, shape))
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="lastlayer",
    )
    helper.set_model_props(model, {METADATA_KEY: json.dumps(metadata)})
    return model
