import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

from lastlayer.export.weights import _rounded_without_bias, with_int8_weights
from lastlayer.serve_min.runtime import open_session


def test_each_row_keeps_its_own_precision_and_what_is_sensitive_stays_exact():
    random = np.random.default_rng(0)
    sizes = np.append(0, 10.0 ** random.uniform(-6, 3, 499))[:, None, None, None]
    weights = {
        "first": random.normal(size=(8, 64)),
        "folded": sizes * random.normal(size=(500, 64, 3, 3)),
        "depthwise": random.normal(size=(64, 1, 3, 3)),
        "mask": np.where(np.eye(64), 0, -np.inf),
    }
    weights = {name: values.astype(np.float32) for name, values in weights.items()}
    make = onnx.helper
    graph = make.make_graph(
        [make.make_node("Identity", [name], [f"{name} out"]) for name in weights],
        "weights",
        [],
        [make.make_tensor_value_info(f"{name} out", 1, w.shape) for name, w in weights.items()],
        [onnx.numpy_helper.from_array(weights[name], name) for name in reversed(weights)],
    )
    network = make.make_model(graph, opset_imports=[make.make_opsetid("", 18)], ir_version=8)
    smaller = with_int8_weights(network)
    onnx.checker.check_model(smaller)
    assert smaller.ByteSize() < 0.3 * network.ByteSize()
    back = dict(zip(weights, open_session(smaller.SerializeToString()).run(None, {}), strict=True))
    for name in ("first", "depthwise", "mask"):
        assert np.array_equal(back[name], weights[name])
    errors = np.abs(back["folded"] - weights["folded"]).max(axis=(1, 2, 3))
    assert (errors[1:] < 0.05 * sizes.ravel()[1:]).all() and errors[0] == 0


def test_rounding_keeps_each_blocks_sum():
    blocks = np.random.default_rng(0).uniform(-127, 127, (99, 64)).astype(np.float32)
    errors = _rounded_without_bias(blocks) - blocks
    assert np.abs(errors.sum(axis=1)).max() < 0.501 and np.abs(errors).max() < 0.75
