import json
import subprocess
import sys

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

from helpers import write_photos
from lastlayer.cache import read_cache
from lastlayer.cache.errors import InputError
from lastlayer.extract.backbones import load_backbone
from lastlayer.extract.engines import choose_device, make_engine
from lastlayer.extract.trained_with import parse_trained_with
from lastlayer.serve_min.pixels import Preprocessing
from lastlayer.serve_min.runtime import OPSET, onnxruntime, open_session

PLAIN = ["resize=squash", "filter=bilinear", "mean=0.5", "std=0.25"]
RANDOM = np.random.default_rng(0)
WEIGHTS = {
    name: RANDOM.normal(size=shape).astype(np.float32)
    for name, shape in {
        "kernel": (6, 3, 3, 3),
        "grey_kernel": (6, 1, 3, 3),
        "w": (4, 6),
        "w_t": (6, 4),
        "w_conv": (4, 6, 1, 1),
        "w_one": (1, 6),
        "b": (4,),
    }.items()
}
# Its names are those of our own graph's values.
BODY = "a = Conv(x, kernel) pixels = Relu(a) features = GlobalAveragePool(pixels)"
FLAT = f"{BODY} logits = Flatten(features)"
GEMM = f"{FLAT} y = Gemm<transB=1>(logits, w, b)"
PIXELS = RANDOM.normal(size=(3, 3, 16, 16)).astype(np.float32)


def save(path, body=GEMM, shape="N,3,16,16", opset=17, kind="float", metadata=(), **options):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : {opset}]> g ({kind}[{shape}] x) => (y) {{ {body} }}'
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in WEIGHTS.items())
    model.graph.node[0].doc_string = model.doc_string = "File /home/alice/train.py"
    names = {"names": "{1: 'green', 0: 'red', 2: 'blue', 3: 'grey'}"}
    onnx.helper.set_model_props(model, names | dict(metadata))
    onnx.save(model, path, **options)
    return path


def load(path, *settings, **more):
    return load_backbone(str(path), trained_with=parse_trained_with([*PLAIN, *settings]), **more)


def theirs(path, batch):
    session = open_session(path)
    return np.concatenate([session.run(None, {"x": one[None]})[0] for one in batch])


def logits(backbone):
    return backbone.features(PIXELS) @ backbone.outputs.weight.T + backbone.outputs.bias


def softmax(values):
    return np.exp(values) / np.exp(values).sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("body", "opset", "after"),
    [
        (GEMM, 11, np.array),
        (f"{FLAT} y = Gemm<alpha=2.0, beta=0.5>(logits, w_t, b)", 18, np.array),
        (
            f"{FLAT} t = Transpose(w) m = MatMul(logits, t) z = Add(b, m) y = Softmax(z)",
            13,
            softmax,
        ),
        (f"{BODY} z = Conv(features, w_conv, b) y = Flatten(z)", 22, np.array),
        (f"{FLAT} g = Gelu(logits) y = Gemm<transB=1>(g, w, b)", 20, np.array),
    ],
)
def test_the_last_linear_layer_is_found_at_any_opset(tmp_path, body, opset, after):
    backbone = load(path := save(tmp_path / "m.ONNX", body, opset=opset))
    assert after(logits(backbone)) == pytest.approx(theirs(path, PIXELS), abs=1e-4)
    assert (backbone.width, backbone.outputs.names) == (6, ["red", "green", "blue", "grey"])
    graph = backbone.to_onnx()
    onnx.checker.check_model(graph, full_check=True)
    assert (graph.ir_version, [one.version for one in graph.opset_import]) == (8, [OPSET])
    assert b"alice" not in graph.SerializeToString()


def test_one_logit_is_two_classes_and_an_encoder_has_no_head(tmp_path):
    path = save(tmp_path / "m.onnx", f"{FLAT} z = Gemm<transB=1>(logits, w_one) y = Sigmoid(z)")
    shares = softmax(logits(load(path, classes=["no", "yes"])))
    assert shares[:, 1:] == pytest.approx(theirs(path, PIXELS), abs=1e-5)
    encoder = load(path := save(tmp_path / "e.onnx", f"{BODY} y = Identity(features)"))
    assert encoder.outputs is None
    assert encoder.features(PIXELS) == pytest.approx(theirs(path, PIXELS)[:, :, 0, 0], abs=1e-5)


def test_channels_last_blue_first_and_grey(tmp_path):
    body = "t = Transpose<perm=[0, 3, 1, 2]>(x) " + GEMM.replace("(x,", "(t,")
    path = save(tmp_path / "keras.onnx", body, "N,16,16,3")
    keras = load(path, "channels=bgr", "white=255", "mean=102,51,0", "std=1")
    assert keras.spec.mean == (0, 0.2, 0.4) and keras.spec.std == (1 / 255,) * 3
    expected = theirs(path, PIXELS[:, ::-1].transpose(0, 2, 3, 1))
    assert logits(keras) == pytest.approx(expected, abs=1e-4)
    path = save(tmp_path / "grey.onnx", GEMM.replace("kernel", "grey_kernel"), "N,1,16,16")
    grey = np.average(PIXELS, 1, [299, 587, 114], keepdims=True).astype(np.float32)
    assert logits(load(path)) == pytest.approx(theirs(path, grey), abs=1e-4)


@pytest.mark.parametrize(
    ("fixed", "shape", "batch"),
    [
        (1, "s = Constant<value=int64[2] {1, 6}>()", 0),
        (8, "s = Constant<value=int64[2] {8, -1}>()", 0),
        (1, "c = Constant<value=int64[2] {1, 6}>() s = Abs(c)", 1),
        (8, "c = Constant<value=int64[2] {8, 6}>() s = Abs(c)", 1),
    ],
)
def test_a_fixed_batch_is_opened_where_the_graph_allows(tmp_path, capfd, fixed, shape, batch):
    body = GEMM.replace("Flatten(features)", "Reshape<allowzero=1>(features, s)")
    backbone = load(save(tmp_path / "m.onnx", f"{shape} {body}", f"{fixed},3,16,16"))
    assert backbone.to_onnx().graph.input[0].type.tensor_type.shape.dim[0].dim_value == batch
    assert logits(backbone) == pytest.approx(theirs(save(tmp_path / "any.onnx"), PIXELS), abs=1e-4)
    assert not capfd.readouterr().err


def test_a_batch_whose_opening_does_not_even_load_falls_back_to_one(tmp_path):
    scalar = "m = ReduceMean<keepdims=0>(x) s = Constant<value=int64[1] {1}>() r = Reshape(m, s)"
    body = f"{FLAT} {scalar} q = Mul(logits, r) y = Gemm<transB=1>(q, w, b)"
    path = save(tmp_path / "m.onnx", body, "1,3,16,16")
    assert logits(load(path)) == pytest.approx(theirs(path, PIXELS), abs=1e-4)


def test_an_ultralytics_classifier_brings_its_preprocessing_and_licence(tmp_path):
    metadata = {"author": "Ultralytics", "task": "classify", "imgsz": "[16, 16]"}
    path = save(tmp_path / "m.onnx", metadata=metadata | {"license": "AGPL-3.0 License"})
    backbone = load_backbone(str(path), say=(said := []).append)
    assert backbone.spec == Preprocessing(16, 16, 1, "center", "bilinear", (0,) * 3, (1,) * 3)
    assert backbone.licence == "AGPL-3.0 License" and not said
    load(path, say=said.append)
    assert "runs with other settings" in said[0]


def test_weights_past_one_file_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr("lastlayer.extract.backbones.MAX_WEIGHT_BYTES", 100)
    with pytest.raises(InputError, match="at most 2 GB"):
        load(save(tmp_path / "m.onnx"))


@pytest.mark.parametrize("starts", [True, False])
def test_the_cuda_provider_is_used_if_it_starts(tmp_path, monkeypatch, starts):
    cuda, asked = "CUDAExecutionProvider", []
    session = onnxruntime.InferenceSession
    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: [cuda, "CPUExecutionProvider"]
    )
    monkeypatch.setattr(session, "set_providers", lambda _, providers: asked.append(providers[0]))
    monkeypatch.setattr(session, "get_providers", lambda _: [cuda] if starts else [])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: asked.append("preloaded"))
    device = choose_device(None, None, backbone := load(save(tmp_path / "m.onnx")), print)
    asked.clear()
    make_engine(backbone, device, "float32", 1)
    on_cuda = "cuda", ["preloaded", (cuda, {"use_tf32": 0})]
    assert (device, asked) == (on_cuda if starts else ("cpu", []))


def test_preprocessing_is_never_guessed(tmp_path):
    with pytest.raises(InputError, match="Give its resize, filter, mean, std as") as refusal:
        load_backbone(str(save(tmp_path / "m.onnx")))
    assert "0.485" not in str(refusal.value)
    with pytest.raises(InputError, match="Give its size as"):
        load(save(tmp_path / "m.onnx", shape="N,3,H,W"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"body": "y = Conv(x, kernel)"}, "none is one vector a photo"),
        ({"shape": "N,6"}, "not float32 images"),
        ({"kind": "uint8"}, "not float32 images"),
    ],
)
def test_what_is_no_classifier_is_refused_with_the_other_ways(tmp_path, options, cause):
    with pytest.raises(InputError, match=f"{cause}.*lastlayer import"):
        load(save(tmp_path / "m.onnx", **options))


def test_from_photos_to_an_answer_without_torch(tmp_path):
    (home := tmp_path / "alice").mkdir()
    model = save(home / "birds.onnx", save_as_external_data=True, size_threshold=0)
    (home / "m.toml").write_text('resize = 18\nfilter = "bicubic"\nmean = [0.4, 0.5, 0.6]\nstd = 1')
    photos = write_photos(tmp_path / "p", each=30)
    calls = [
        ["extract", photos, "--out", "c.h5", "--model", model, "--trained-with", home / "m.toml"],
        ["export", "c.h5", "--out", "served"],
        ["predict", "served", photos / "green" / "0.jpg", "--json"],
        ["explain", "c.h5", photos / "green" / "0.jpg"],
    ]
    code = (
        "import sys; sys.modules.update(torch=None, timm=None, onnxscript=None)\n"
        "from lastlayer.cli.main import main\n"
        f"assert [*map(main, {[[*map(str, call)] for call in calls]})] == [0, 0, 0, 1]"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    answer = next(json.loads(line) for line in done.stdout.splitlines() if line.startswith("{"))
    assert answer["top"][0]["label"] == "green"
    assert "explain cannot look inside birds.onnx" in done.stderr
    cache = read_cache(tmp_path / "c.h5")
    assert cache.may_be_tuned and cache.provenance.recipe.preprocessing["mean"] == [0.4, 0.5, 0.6]
    for file in filter(lambda file: file.is_file(), (tmp_path / "served").rglob("*")):
        assert b"alice" not in file.read_bytes()
