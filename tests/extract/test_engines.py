import numpy as np
import pytest

pytest.importorskip("timm")

import torch
from safetensors.torch import load_file, save_file

from helpers import ROOT, TINY_MODEL, run, write_photos
from lastlayer.cache import read_cache
from lastlayer.cache.errors import InputError
from lastlayer.extract import batches, engines
from lastlayer.extract.backbones import load_backbone
from lastlayer.extract.backbones.timm_models import TimmBackbone
from lastlayer.serve_min.runtime import OPSET


@pytest.fixture(scope="module")
def backbone(checkpoint):
    return load_backbone(TINY_MODEL, checkpoint, view={"size": 32})


@pytest.fixture(scope="module")
def graph(backbone):
    return backbone.to_onnx()


def test_a_graph_is_pinned_and_says_nothing_of_this_machine(graph):
    assert (graph.ir_version, [one.version for one in graph.opset_import]) == (8, [OPSET])
    for trace in ("site-packages", str(ROOT), ".py", "pkg.torch"):
        assert trace.encode() not in graph.SerializeToString()


def test_the_whole_job_chooses_the_engine_and_it_is_recorded(
    tmp_path, tiny, graph, monkeypatch, capsys
):
    def extract(name, *options):
        assert run("extract", photos, "--out", tmp_path / name, *tiny, *options) == 0
        return read_cache(tmp_path / name)

    def unconvertible(_):
        raise InputError("this backbone cannot be converted to ONNX")

    photos = write_photos(tmp_path / "p")
    monkeypatch.setattr(TimmBackbone, "to_onnx", lambda _: graph)
    small = extract("small")
    monkeypatch.setattr(engines, "CONVERT_ABOVE", 5)
    whole, shard = extract("whole"), extract("shard", "--shard", "1/2")
    assert [one.provenance.engines for one in (small, whole, shard)] == [
        ["torch"],
        ["onnx"],
        ["onnx"],
    ]
    assert (shard.features[:] == whole.features[::2]).all()
    assert small.features[:] == pytest.approx(whole.features[:], abs=1e-5)
    write_photos(photos, ["blue"], 1, seed=9)
    assert extract("whole").provenance.engines == ["onnx", "torch"]
    assert "engine          onnx, torch" in capsys.readouterr().out
    monkeypatch.setattr(TimmBackbone, "to_onnx", unconvertible)
    assert extract("fallen back").provenance.engines == ["torch"]


def test_float32_means_no_tf32(backbone):
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.allow_tf32 = True
    batches.BatchEngine(backbone, "cpu", "float32", 1, 1)
    assert not torch.backends.cuda.matmul.allow_tf32 and not torch.backends.cudnn.allow_tf32


def test_a_device_must_exist(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    chosen = [engines.choose_device(asked, "float32") for asked in (None, "cuda:1", "cpu:0")]
    assert chosen == ["cuda", "cuda:1", "cpu"]
    for asked in ("cpu:x", "cuda:2", "cuda:", "gpu"):
        with pytest.raises(InputError, match="no device"):
            engines.choose_device(asked, "float32")


def test_float16_overflow_is_not_blamed_on_the_photo(
    tmp_path, tiny, checkpoint, monkeypatch, capsys
):
    state = load_file(checkpoint)
    state["conv1.0.weight"] *= 1e6
    save_file(state, large := tmp_path / "large.safetensors")
    monkeypatch.setattr("lastlayer.extract.run.choose_device", lambda *_: "cpu")
    command = ["extract", write_photos(tmp_path / "p", each=2), *tiny, "--checkpoint", large]
    assert run(*command, "--out", tmp_path / "half.h5", "--precision", "float16") == 1
    assert "overflows float16" in capsys.readouterr().err
    assert run(*command, "--out", tmp_path / "c.h5", "--precision", "bfloat16") == 0
    assert np.isfinite(read_cache(tmp_path / "c.h5").features[:]).all()
