"""An ONNX classifier or encoder, cut before its last linear layer. Nothing here needs torch."""

import ast
import contextlib
import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from lastlayer.cache.errors import InputError
from lastlayer.serve_min import runtime
from lastlayer.serve_min.pixels import Preprocessing
from lastlayer.serve_min.runtime import OPSET, open_session

from ..conversion import CUDA, move_to_cuda
from ..trained_with import TrainedWith, checked, stated_preprocessing
from . import Backbone, Request, check_weights_fit, loading, trial_input
from .heads import Layer, named_outputs, reproduces
from .onnx_graphs import anonymise, at_our_opset, cut, inputs_of, with_open_batch

_AFTER_LOGITS = {
    *("Softmax", "LogSoftmax", "Sigmoid", "Identity", "Dropout"),
    *("Flatten", "Reshape", "Squeeze"),
}
_LUMA = [[0.299, 0.587, 0.114]]
_LICENCE_KEYS = ("license", "licence", "model_license")


@dataclass(frozen=True)
class _Input:
    """The graph's input. A size that it leaves open is 0."""

    name: str
    batch: int
    channels: int
    sides: list[int]
    channels_last: bool


class OnnxBackbone(Backbone):
    libraries = ("onnx",)
    known_to_export = True

    def __init__(self, request: Request) -> None:
        self.checkpoint = path = request.path()
        self.name, self.view = path.name, request.view
        with loading(f"{path} as an ONNX model"):
            model = onnx.load(path, format="protobuf")
            check_weights_fit(self.name, sum(len(one.raw_data) for one in model.graph.initializer))
            metadata = {one.key.casefold(): one.value for one in model.metadata_props}
            entry, recorded = _input_of(model), _recorded_preprocessing(metadata)
            self.trained_with = request.settings(recorded, "channels")
            self.spec = request.viewed(_preprocessing(self.trained_with, entry))
            self.weights_digest = hashlib.sha256(model.graph.SerializeToString()).hexdigest()
            layer = self._cut(model, entry)
        if recorded and _preprocessing(recorded, entry) != _preprocessing(self.trained_with, entry):
            request.say(
                f"Warning: {self.name} calls for {recorded}, and runs with other settings. To "
                "follow the file, leave out --trained-with and add --overwrite"
            )
        self.licence = next((metadata[key] for key in _LICENCE_KEYS if key in metadata), "")
        own_names = _literal(metadata.get("names", ""))
        self.outputs = named_outputs(layer, request.classes, own_names) if layer else None

    def _cut(self, model: onnx.ModelProto, entry: _Input) -> Layer | None:
        """Build our graph, and compare it with the user's own on one input."""
        trial, mixing = trial_input(self.spec, 2), _channel_mixing(entry, self.trained_with)
        theirs = np.einsum("oc,nchw->nohw", mixing, trial[:1]).repeat(entry.batch or 1, axis=0)
        theirs = theirs.transpose(0, 2, 3, 1) if entry.channels_last else theirs
        source, logits, layer = _last_layer(model, {entry.name: theirs})
        self.width = layer[0].shape[1] if layer else logits.shape[1]

        model.graph.output.insert(0, helper.make_empty_tensor_value_info(source))
        del model.graph.output[1:]
        model = at_our_opset(model)
        anonymise(model)
        # Exporters write their example's batch into the graph, not always where it can be undone.
        if not self._opens_batch(model, mixing, trial):
            self._keep_graph(model, mixing, 1, copies=entry.batch or 1)
        same = layer or (np.eye(self.width), np.zeros(self.width))
        if not reproduces(same, self.features(trial[:1]), logits[:1]):
            raise ValueError(f"it gives other results at opset {OPSET}; save it at that opset")
        return layer

    def _keep_graph(
        self, model: onnx.ModelProto, mixing: NDArray[np.float32], batch: int | str, copies: int = 1
    ) -> None:
        """From `pixels` to `features`. `copies` of a photo fill a batch that cannot be opened."""
        before, source = _adapter(_input_of(model), mixing, copies), model.graph.output[0].name
        parts = ["features", *(f"backbone/copy {number}" for number in range(1, copies))]
        after = [
            helper.make_node("Flatten", [source], ["backbone/flat"]),
            helper.make_node("Split", ["backbone/flat"], parts, num_outputs=copies),
        ]
        shapes = {"pixels": [3, self.spec.height, self.spec.width], "features": [self.width]}
        pixels, features = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch, *shape])
            for name, shape in shapes.items()
        )
        self._graph = cut(model, pixels, [features], before, after).SerializeToString()
        self._session = open_session(self._graph, threads=1)

    def _opens_batch(
        self, model: onnx.ModelProto, mixing: NDArray[np.float32], trial: NDArray[np.float32]
    ) -> bool:
        fixed = _input_of(model).batch
        quietly = runtime.onnxruntime.RunOptions()  # type: ignore[attr-defined]
        quietly.log_severity_level = 4
        try:
            self._keep_graph(with_open_batch(model, fixed) if fixed else model, mixing, "batch")
            together = self._session.run(None, {"pixels": trial}, quietly)[0]
            apart = self.features(trial)
        except Exception:  # ONNX Runtime's errors share no narrower base
            return False
        return together.shape == apart.shape and np.allclose(together, apart, 1e-3, 1e-3)

    def features(self, pixels: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.concatenate([self._session.run(None, {"pixels": one[None]})[0] for one in pixels])

    def to_onnx(self) -> onnx.ModelProto:
        return onnx.load_from_string(self._graph)

    def accelerators(self) -> list[str]:
        """The provider can be installed and yet not start, for want of a GPU or a library."""
        installed = CUDA in runtime.onnxruntime.get_available_providers()  # type: ignore[attr-defined]
        return ["cuda"] if installed and move_to_cuda(open_session(self._graph, 1)) else []


load = OnnxBackbone


def _input_of(model: onnx.ModelProto) -> _Input:
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) != 1:
        raise ValueError(f"it has {len(inputs)} inputs, not one batch of images")
    tensor = inputs[0].type.tensor_type
    shape = [max(side.dim_value, 0) for side in tensor.shape.dim]
    channels = [place for place in (1, 3) if len(shape) == 4 and shape[place] in (1, 3)]
    if tensor.elem_type != TensorProto.FLOAT or not (channels or shape[1:] == [0, 0, 0]):
        described = helper.printable_type(inputs[0].type)
        raise ValueError(f"it takes {described}, not float32 images of one or three channels")
    last = channels == [3]
    sides = shape[1:3] if last else shape[2:]
    return _Input(inputs[0].name, shape[0], shape[3 if last else 1] or 3, sides, last)


def _recorded_preprocessing(metadata: dict[str, str]) -> TrainedWith:
    """Ultralytics marks its classifiers, and gives them all the same preprocessing."""
    size = _literal(metadata.get("imgsz", ""))
    if (metadata.get("author"), metadata.get("task")) != ("Ultralytics", "classify") or not size:
        return {}
    height, width = checked({"size": size})["size"]
    resize = height if height == width else "squash"
    return checked({"size": size, "resize": resize, "filter": "bilinear", "mean": 0, "std": 1})


def _preprocessing(settings: TrainedWith, entry: _Input) -> Preprocessing:
    settings = ({"size": entry.sides} if all(entry.sides) else {}) | settings
    spec = stated_preprocessing(settings, "this ONNX file does not say how photos become its input")
    if entry.channels == 1 and len({*zip(spec.mean, spec.std, strict=True)}) > 1:
        raise InputError("this model takes one grey channel, so it has one mean and one std")
    return spec


def _channel_mixing(entry: _Input, settings: TrainedWith) -> NDArray[np.float32]:
    """The matrix that turns red, green and blue into the model's channels."""
    order = np.eye(3)[:: -1 if settings.get("channels") == "bgr" else 1]
    return np.array(_LUMA if entry.channels == 1 else order, np.float32)


def _adapter(entry: _Input, mixing: NDArray[np.float32], copies: int) -> list[onnx.NodeProto]:
    """Nodes from our `pixels` to the graph's own input."""
    nodes, source = [], "pixels"
    if not np.array_equal(mixing, np.eye(3)):
        kernel, source = numpy_helper.from_array(mixing[:, :, None, None]), "backbone/mixed"
        nodes.append(helper.make_node("Constant", [], ["backbone/mixing"], value=kernel))
        nodes.append(helper.make_node("Conv", ["pixels", "backbone/mixing"], [source]))
    if entry.channels_last:
        nodes.append(helper.make_node("Transpose", [source], ["backbone/nhwc"], perm=[0, 2, 3, 1]))
        source = "backbone/nhwc"
    return [*nodes, helper.make_node("Concat", [source] * copies, [entry.name], axis=0)]


def _last_layer(
    model: onnx.ModelProto, feed: dict[str, NDArray[Any]]
) -> tuple[str, NDArray[Any], Layer | None]:
    """The value that holds the features, the logits for `feed`, and the layer between them.

    Without such a layer, the model's first output of one vector a photo is both.
    """
    ends = [output.name for output in model.graph.output]
    tails = [tail for end in ends if (tail := _linear_tail(model, end, set(feed)))]
    extra = {name for logits, node in tails for name in (logits, *node.input[:2])} - {*ends, *feed}
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, sorted(extra)))
    session = open_session(model.SerializeToString(), threads=1)
    values = feed | dict(zip([*ends, *sorted(extra)], session.run(None, feed), strict=True))
    for end, node in tails:
        source, matrix, logits = values[node.input[0]], values[node.input[1]], values[end]
        if not (_is_vectors(source) and _is_vectors(logits)):
            continue
        given = {one.name: helper.get_attribute_value(one) for one in node.attribute}
        by_output = node.op_type == "Conv" or given.get("transB")
        matrix = matrix.reshape(len(matrix), -1).astype(np.float64)
        weight = given.get("alpha", 1) * (matrix if by_output else matrix.T)
        source, logits = (one.reshape(len(one), -1) for one in (source, logits))
        if weight.shape == (logits.shape[1], source.shape[1]):
            # Whatever constants were added on the way make up the bias.
            return node.input[0], logits, (weight, logits[0] - weight @ source[0])
    for end in ends:
        if _is_vectors(values[end]):
            return end, values[end].reshape(len(values[end]), -1), None
    shapes = ", ".join(str(np.shape(values[end])) for end in ends)
    raise ValueError(f"its outputs have the shapes {shapes}, and none is one vector a photo")


def _is_vectors(values: NDArray[Any]) -> bool:
    is_float = isinstance(values, np.ndarray) and values.dtype == np.float32 and values.ndim > 0
    return is_float and sum(side > 1 for side in values.shape[1:]) <= 1


def _linear_tail(
    model: onnx.ModelProto, end: str, inputs: set[str]
) -> tuple[str, onnx.NodeProto] | None:
    """The logits behind the output `end`, and the product with constant weights behind them."""
    varying, makers = set(inputs), dict[str, onnx.NodeProto]()
    for node in model.graph.node:
        if inputs_of(node) & varying:
            varying.update(filter(None, node.output))
            makers |= dict.fromkeys(node.output, node)
    while end in makers and makers[end].op_type in _AFTER_LOGITS:
        end = makers[end].input[0]
    value = end
    while (step := makers.get(value)) is not None:
        moving = [name for name in step.input if name in varying]
        if step.op_type in ("Gemm", "MatMul", "Conv"):
            return (end, step) if moving == [step.input[0]] else None
        if step.op_type not in ("Reshape", "Squeeze") and (step.op_type, len(moving)) != ("Add", 1):
            break
        value = moving[0]
    return None


def _literal(text: str) -> object:
    """Ultralytics stores its lists and dicts as Python source."""
    with contextlib.suppress(SyntaxError, ValueError):
        return ast.literal_eval(text)
    return None
