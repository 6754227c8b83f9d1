"""Edits to a user's ONNX graph: our opset, no unused nodes, and no trace of where it was made."""

import copy
from collections.abc import Iterable, Iterator

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter

from lastlayer.serve_min.runtime import OPSET

_DEFAULT_DOMAINS = ("", "ai.onnx")


def _nested(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for inner in _nested(node):
            yield from _graphs(inner)


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    return (node for one in _graphs(graph) for node in one.node)


def inputs_of(node: onnx.NodeProto) -> set[str]:
    """The node's inputs, and those of its subgraphs."""
    inner = (name for graph in _nested(node) for one in _nodes(graph) for name in one.input)
    return {*node.input, *inner}


def at_our_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """Nodes of a later opset are only relabelled, so the caller must compare the outputs."""
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    if foreign := {n.op_type for n in _nodes(model.graph) if n.domain not in _DEFAULT_DOMAINS}:
        raise ValueError(
            f"it has operators from outside standard ONNX ({', '.join(sorted(foreign))}); save it "
            "before any optimiser has run"
        )
    version = next(one.version for one in model.opset_import if one.domain in _DEFAULT_DOMAINS)
    if version < OPSET:
        model.ir_version = max(model.ir_version, 4)  # before that, weights had to be inputs too
        model = onnx.version_converter.convert_version(model, OPSET)
    if newer := {n.op_type for n in _nodes(model.graph) if not onnx.defs.has(n.op_type, OPSET)}:
        model = onnx.inliner.inline_selected_functions(
            onnx.shape_inference.infer_shapes(model),
            [("", name) for name in sorted(newer)],
            inline_schema_functions=True,
        )
    for node in _nodes(model.graph):
        known = onnx.defs.get_schema(node.op_type, OPSET).attributes
        for attribute in [one for one in node.attribute if one.name not in known]:
            node.attribute.remove(attribute)
    return model


def cut(
    model: onnx.ModelProto,
    entry: onnx.ValueInfoProto,
    outputs: Iterable[onnx.ValueInfoProto],
    before: Iterable[onnx.NodeProto] = (),
    after: Iterable[onnx.NodeProto] = (),
) -> onnx.ModelProto:
    """A model of only the nodes and weights that `outputs` need."""
    outputs, kept = list(outputs), []
    needed = {output.name for output in outputs}
    for node in reversed([*before, *model.graph.node, *after]):
        if needed.intersection(filter(None, node.output)):
            kept.append(node)
            needed |= inputs_of(node)
    weights = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    graph = onnx.helper.make_graph(kept[::-1], "backbone", [entry], outputs, weights)
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    return onnx.helper.make_model(
        graph, opset_imports=opsets, ir_version=onnx.helper.find_min_ir_version_for(opsets)
    )


def with_open_batch(model: onnx.ModelProto, batch: int) -> onnx.ModelProto:
    """Make each Reshape to `batch` rows keep its input's rows. Compare the outputs after it."""
    opened = copy.deepcopy(model)
    graph = opened.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    for node in graph.node:
        given = constants.get(node.input[1]) if node.op_type == "Reshape" else None
        shape = onnx.numpy_helper.to_array(given).tolist() if given and given.dims else []
        if shape[:1] == [batch]:
            node.input[1] = f"{node.output[0]}/shape"
            kept = np.array([0, *shape[1:]], np.int64)  # 0 copies the input's side
            graph.initializer.append(onnx.numpy_helper.from_array(kept, node.input[1]))
            del node.attribute[:]
    return opened


def anonymise(model: onnx.ModelProto) -> None:
    """Number every value, and drop the notes in which exporters keep stack traces and paths."""
    numbered = {"": ""}

    def renamed(name: str) -> str:
        return numbered.setdefault(name, f"backbone/{len(numbered)}")

    for graph in _graphs(model.graph):
        del graph.value_info[:]
        for value in (*graph.input, *graph.initializer, *graph.output):
            value.name = renamed(value.name)
        for node in graph.node:
            node.input[:], node.output[:] = map(renamed, node.input), map(renamed, node.output)
            node.name = f"{node.op_type}:{max(node.output)}"
        tensors = [one.t for node in graph.node for one in node.attribute if one.HasField("t")]
        for part in (graph, *graph.node, *graph.input, *graph.initializer, *graph.output, *tensors):
            part.ClearField("doc_string")
            part.ClearField("metadata_props")
