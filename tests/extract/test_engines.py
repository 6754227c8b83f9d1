import sys
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("timm")

import timm
import torch
from safetensors.torch import load_file, save_file

from awkward_photos import BROKEN, READABLE
from helpers import ROOT, SPEC, TINY_MODEL, picture, run, save_checkpoint, write_photos
from lastlayer.cache import read_cache
from lastlayer.cache.errors import InputError
from lastlayer.extract import batches, decoding, engines, extract
from lastlayer.extract.backbones import load_backbone
from lastlayer.extract.backbones.timm_models import TimmBackbone
from lastlayer.serve_min import pixels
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
    monkeypatch.setattr("lastlayer.extract.run.CONVERT_ABOVE", 5)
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


def test_a_device_must_exist(backbone, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    chosen = [
        engines.choose_device(asked, "float32", backbone) for asked in (None, "cuda:1", "cpu:0")
    ]
    assert chosen == ["cuda", "cuda:1", "cpu"]
    for asked in ("cpu:x", "cuda:2", "cuda:", "gpu"):
        with pytest.raises(InputError, match="no device"):
            engines.choose_device(asked, "float32", backbone)


def test_float16_is_the_default_only_on_cuda_and_reruns_keep_a_precision(
    tmp_path, checkpoint, monkeypatch
):
    def precision(name, device, **options):
        monkeypatch.setattr("lastlayer.extract.run.choose_device", lambda *_: device)
        options |= {"model": TINY_MODEL, "checkpoint": checkpoint, "view": "size=32"}
        return extract(photos, tmp_path / name, **options).provenance.recipe.precision

    photos, make_engine = write_photos(tmp_path / "p", each=1), engines.make_engine
    monkeypatch.setattr(
        "lastlayer.extract.run.make_engine", lambda one, _, *rest: make_engine(one, "cpu", *rest)
    )
    assert precision("unmeasured", "cuda") == "float32"
    monkeypatch.setattr("lastlayer.extract.run.FLOAT16_ON_CUDA", [TINY_MODEL])
    assert precision("half", "cuda:1") == precision("half", "cpu") == "float16"
    assert read_cache(tmp_path / "half").provenance.engines == ["torch (fast resize)"]
    assert precision("full", "cpu") == precision("full", "cuda") == "float32"
    assert precision("asked", "cuda", precision="float32") == "float32"


def test_float16_overflow_is_not_blamed_on_the_photo(
    tmp_path, tiny, checkpoint, monkeypatch, capsys
):
    state = load_file(checkpoint)
    state["conv1.0.weight"] *= 1e6
    save_file(state, large := tmp_path / "large.safetensors")
    command = ["extract", write_photos(tmp_path / "p", each=2), *tiny, "--checkpoint", large]
    assert run(*command, "--out", tmp_path / "half.h5", "--precision", "float16") == 1
    assert "overflows float16" in capsys.readouterr().err
    assert run(*command, "--out", tmp_path / "c.h5", "--precision", "bfloat16") == 0
    assert np.isfinite(read_cache(tmp_path / "c.h5").features[:]).all()


@pytest.mark.parametrize(
    ("name", "small"),
    [("beit_base_patch16_224", {"depth": 1}), ("hiera_tiny_224", {"stages": (1, 1, 1, 1)})],
    ids=["attention bias", "attention on five axes"],
)
def test_unusual_attention_converts(monkeypatch, name, small):
    model = timm.create_model(name, **small)
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: model)
    assert engines.converted_engine(load_backbone(name), 1).name == "onnx"


def test_what_cannot_be_exported_stops_before_any_photo(tmp_path, tiny, monkeypatch, capsys):
    command = ["extract", write_photos(tmp_path / "p"), "--out", tmp_path / "c.h5"]
    with monkeypatch.context() as patch:
        patch.setattr("lastlayer.extract.backbones.MAX_WEIGHT_BYTES", 100)
        patch.setattr("lastlayer.extract.backbones.torch_networks.MAX_WEIGHT_BYTES", 100)
        assert run(*command, *tiny) == 1 and "at most 2 GB" in capsys.readouterr().err
    other = ["--model", "test_byobnet", "--checkpoint"]
    other.append(save_checkpoint(tmp_path / "weights", "test_byobnet"))
    monkeypatch.setattr(torch.onnx, "export", lambda *_, **__: torch.ones(2).item())
    assert run(*command, *other) == 1 and "cannot be converted" in capsys.readouterr().err
    assert not list(tmp_path.glob("*c.h5*")) and run(*command, *other, "--no-check") == 0


@pytest.mark.parametrize("fit", ["crop", "pad", "squash"])
@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear", "box"])
def test_the_fast_resize_keeps_pillows_geometry(fit, interpolation):
    spec = replace(SPEC, fit=fit, interpolation=interpolation)
    for seed, size in enumerate(np.random.default_rng(0).integers(1, 200, (40, 2)).tolist()):
        image = picture("grey", seed, tuple(size))
        assert (
            np.abs(batches.fast_crop(image, spec) - pixels.crop(image, spec).astype(int)).max() <= 2
        )


@pytest.mark.parametrize("platform", [sys.platform, "darwin"], ids=["processes", "threads"])
def test_the_feed_reads_awkward_photos_as_the_server_does(backbone, monkeypatch, platform):
    photos = [data for data, _ in (BROKEN | READABLE).values()]
    per_core = engines.make_engine(backbone, "cpu", "float32", 1, convert=False)
    in_batches = batches.BatchEngine(backbone, "cpu", "float32", 2, batch_size=len(BROKEN))
    expected = list(per_core.run(photos))
    monkeypatch.setattr(batches, "sys", type("System", (), {"platform": platform}))
    ours = list(in_batches.run(photos))
    assert [one for block in ours for one in block.photos] == [b.photos[0] for b in expected]
    assert np.vstack([block.features for block in ours]) == pytest.approx(
        np.vstack([block.features for block in expected]), abs=1e-5
    )


def test_a_new_cache_needs_no_pass_to_hash_its_photos(tmp_path, tiny, monkeypatch):
    reads, read = [], decoding.read
    monkeypatch.setattr(decoding, "read", lambda file: reads.append(file) or read(file))
    assert run("extract", write_photos(tmp_path / "p"), "--out", tmp_path / "c.h5", *tiny) == 0
    assert len(reads) == 8
