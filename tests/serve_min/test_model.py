import hashlib
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from helpers import ROOT, encoded, picture
from lastlayer.serve_min.errors import ServingError
from lastlayer.serve_min.integrity import SEAL_KEY, seal
from lastlayer.serve_min.model import FORMAT_VERSION, METADATA_KEY, Model

onnx = pytest.importorskip("onnx")
GREEN = encoded(picture("green", 77))


@pytest.fixture
def graph(colour_model):
    """The colour model without a seal, and with 3 MiB of weights whose loss breaks no syntax."""
    graph = onnx.load(colour_model / "model.onnx")
    weights = np.random.default_rng(0).random(3 * 2**18, np.float32)
    graph.graph.initializer.append(onnx.numpy_helper.from_array(weights, "ballast"))
    (metadata,) = (entry.value for entry in graph.metadata_props if entry.key == METADATA_KEY)
    onnx.helper.set_model_props(graph, {METADATA_KEY: metadata})
    return graph


def loaded(tmp_path, content):
    (tmp_path / "model.onnx").write_bytes(content)
    return Model(tmp_path)


def test_a_sealed_graph_is_valid_onnx_and_answers_the_same(graph, tmp_path):
    plain = graph.SerializeToString()
    reread = onnx.load_from_string(seal(plain))
    onnx.checker.check_model(reread)
    assert [entry.key for entry in reread.metadata_props] == [METADATA_KEY, SEAL_KEY]
    assert loaded(tmp_path, seal(plain)).answer(GREEN) == loaded(tmp_path, plain).answer(GREEN)


def test_the_id_is_the_graphs_digest_in_every_format(graph, tmp_path):
    plain = graph.SerializeToString()
    expected = "m-" + hashlib.sha256(plain).hexdigest()[:10]
    assert loaded(tmp_path, seal(plain)).answer(GREEN)["model"] == expected
    stored = [Model(ROOT / f"tests/stored/model-{n}.onnx").answer(np.ones(16)) for n in (1, 2)]
    assert len({expected, *(answer["model"] for answer in stored)}) == 3


def test_a_zeroed_stretch_is_refused_wherever_it_lies(graph, tmp_path):
    sealed = seal(graph.SerializeToString())
    for length in (100, 2**20):
        for start in (0, 2**20, *range(len(sealed) - length, len(sealed) - length - 1000, -37)):
            with pytest.raises(ServingError, match=r"damaged|cannot be loaded|not exported"):
                loaded(tmp_path, sealed[:start] + bytes(length) + sealed[start + length :])


def test_changed_metadata_is_refused(graph, tmp_path):
    sealed = seal(graph.SerializeToString())
    for changed in (b"grain", b'gr"en', b"gr\xffen"):
        with pytest.raises(ServingError, match="damaged"):
            loaded(tmp_path, sealed.replace(b"green", changed))


def test_a_newer_format_says_so(graph, tmp_path):
    onnx.helper.set_model_props(graph, {METADATA_KEY: json.dumps({"format": FORMAT_VERSION + 1})})
    with pytest.raises(ServingError, match="newer model format"):
        loaded(tmp_path, seal(graph.SerializeToString()))


def leaves_in_an_empty_home(tmp_path, *arguments):
    """What a fresh interpreter writes under its home folder, with no variable to guide it."""
    (home := tmp_path / "home").mkdir()
    kept = {name: os.environ[name] for name in ("PYTHONPATH", "SYSTEMROOT") if name in os.environ}
    subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=tmp_path,
        env=kept | {"HOME": str(home), "USERPROFILE": str(home)},
        check=True,
    )
    return [path for path in home.rglob("*") if path.is_file()]


def test_an_exported_folder_leaves_no_device_id(colour_model, tmp_path):
    shutil.copytree(ROOT / "serve_min", tmp_path / "serve_min")
    (tmp_path / "a.jpg").write_bytes(GREEN)
    call = ["-m", "serve_min", "predict", colour_model, "a.jpg"]
    assert not leaves_in_an_empty_home(tmp_path, *call)


def test_quantisation_leaves_no_device_id(tmp_path):
    code = "from lastlayer.serve_min.runtime import quantization; quantization().QuantType"
    assert not leaves_in_an_empty_home(tmp_path, "-c", code)


def test_a_clusters_worker_leaves_no_device_id(tmp_path):
    pytest.importorskip("timm")
    pytest.importorskip("distributed")
    assert not leaves_in_an_empty_home(tmp_path, "-c", "import lastlayer.extract.cluster")


def test_onnx_runtime_is_imported_in_one_place():
    importing = [
        path.relative_to(ROOT).as_posix()
        for folder in ("analysis", "cache", "cli", "export", "extract", "serve_min", "study")
        for path in (ROOT / folder).rglob("*.py")
        if re.search(r"^\s*(from|import) onnxruntime", path.read_text("utf-8"), re.MULTILINE)
    ]
    assert importing == ["serve_min/runtime.py"]
