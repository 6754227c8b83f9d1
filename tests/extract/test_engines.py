import copy
import multiprocessing
import signal
import sys
import time
from dataclasses import replace
from multiprocessing import active_children
from unittest.mock import Mock

import numpy as np
import pytest

pytest.importorskip("timm")

import timm
import torch
from safetensors.torch import load_file, save_file

from awkward_photos import BROKEN, READABLE
from helpers import ROOT, SPEC, TINY_MODEL, encoded, picture, run, save_checkpoint, write_photos
from lastlayer.cache import read_cache
from lastlayer.cache.errors import InputError
from lastlayer.extract import batches, decoding, engines, extract
from lastlayer.extract.backbones import load_backbone, remembered
from lastlayer.extract.backbones.timm_models import TimmBackbone
from lastlayer.extract.conversion import converted
from lastlayer.extract.progress import progress_bar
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


def test_a_backbone_that_does_not_convert_runs_in_torch_and_that_is_recorded(
    tmp_path, tiny, monkeypatch, capsys
):
    def extract(name):
        assert run("extract", photos, "--out", tmp_path / name, *tiny) == 0
        return read_cache(tmp_path / name)

    photos = write_photos(tmp_path / "p")
    in_onnx = extract("in onnx")
    monkeypatch.setattr(engines, "converted", Mock(side_effect=InputError("it does not convert")))
    in_torch = extract("in torch")
    assert (in_onnx.provenance.engines, in_torch.provenance.engines) == (["onnx"], ["torch"])
    assert in_torch.head_inputs[:] == pytest.approx(in_onnx.head_inputs[:], abs=1e-5)
    write_photos(photos, ["blue"], 1, seed=9)
    extract("in onnx")
    assert "engine          onnx, torch" in capsys.readouterr().out


def test_sums_keep_float32s_digits(backbone):
    matmul = torch.backends.cuda.matmul
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.allow_tf32 = matmul.allow_fp16_reduced_precision_reduction = True
    matmul.allow_bf16_reduced_precision_reduction = True
    batches.BatchEngine(backbone, "cpu", "float32", 1, 1)
    assert not matmul.allow_tf32 and not torch.backends.cudnn.allow_tf32
    assert not matmul.allow_fp16_reduced_precision_reduction
    assert not matmul.allow_bf16_reduced_precision_reduction


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(remembered, "_may_have_a_gpu", lambda: True)


def test_a_device_must_exist(backbone, two_gpus, monkeypatch):
    def chosen(asked):
        return engines.choose_device(asked, "float32", backbone, print)

    monkeypatch.setattr(TimmBackbone, "fault_on", lambda *_: "")
    assert list(map(chosen, (None, "cuda:1", "cpu:0"))) == ["cuda", "cuda:1", "cpu"]
    for asked in ("cpu:x", "cuda:2", "cuda:", "gpu"):
        with pytest.raises(InputError, match="no device"):
            chosen(asked)


@pytest.mark.parametrize(
    "fault", [torch.OutOfMemoryError("CUDA out of memory"), RuntimeError("no kernel image\nmore")]
)
def test_a_gpu_that_is_full_or_too_old_is_passed_over_unless_it_was_asked_for(
    tmp_path, tiny, two_gpus, monkeypatch, capsys, fault
):
    def to(tensor, *arguments, **options):
        if any(str(one).startswith("cuda") for one in arguments):
            raise fault
        return plain(tensor, *arguments, **options)

    command = ["extract", write_photos(tmp_path / "p"), *tiny, "--out"]
    assert run(*command, tmp_path / "first.h5", "--device", "cpu") == 0
    plain, cause = torch.Tensor.to, str(fault).splitlines()[0]
    monkeypatch.setattr(torch.Tensor, "to", to)
    assert run(*command, tmp_path / "c.h5") == 0
    assert f"CPU, because cuda cannot run {TINY_MODEL}: {cause}\n" in capsys.readouterr().out
    assert read_cache(tmp_path / "c.h5").provenance.device == "cpu"
    assert run(*command, tmp_path / "d.h5", "--device", "cuda") == 1
    assert cause in capsys.readouterr().err


def test_the_second_gpu_is_made_current_before_memory_is_pinned(backbone, monkeypatch):
    engine, events = batches.BatchEngine(backbone, "cpu", "float32", 1, 1), []
    monkeypatch.setattr(torch.cuda, "set_device", events.append)
    monkeypatch.setattr(engine, "_batches", lambda _: events.append("loader") or [])
    engine._device = torch.device("cuda:1")
    assert not list(engine.run([])) and events == [torch.device("cuda:1"), "loader"]


def test_float16_is_the_default_only_where_it_was_measured_and_a_cpu_adds_float32_rows(
    tmp_path, checkpoint, monkeypatch
):
    def made(name, device, **options):
        monkeypatch.setattr("lastlayer.extract.run.choose_device", lambda *_: device)
        return extract(
            photos, tmp_path / name, model=TINY_MODEL, view="size=32", **options
        ).provenance

    def precision(name, device, **options):
        return made(name, device, **options).recipe.precision

    photos, model = (
        write_photos(tmp_path / "p", each=1),
        timm.create_model(TINY_MODEL, num_classes=3),
    )
    monkeypatch.setenv("LASTLAYER_HOME", str(tmp_path))
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: copy.deepcopy(model))
    monkeypatch.setattr(engines, "converted", Mock(side_effect=InputError))
    monkeypatch.setattr(
        "lastlayer.extract.run.make_engine",
        lambda one, _, *rest: engines.make_engine(one, "cpu", *rest),
    )
    assert precision("unmeasured", "cuda") == "float32"
    monkeypatch.setattr("lastlayer.extract.run.FLOAT16_ON_CUDA", [TINY_MODEL])
    assert precision("own weights", "cuda", checkpoint=checkpoint) == "float32"
    assert precision("full", "cpu") == precision("full", "cuda") == "float32"
    assert precision("asked", "cuda", precision="float32") == "float32"
    assert made("half", "cuda:1").engines == ["torch (fast resize)"]
    write_photos(photos, ["blue"], 1, seed=9)
    on_cpu = made("half", "cpu")
    assert (on_cpu.recipe.precision, on_cpu.engines) == (
        "float16",
        ["torch", "torch (fast resize)"],
    )


def test_a_pools_worker_decodes_on_threads(backbone, monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    engine = batches.BatchEngine(backbone, "cpu", "float32", 2, 2)
    assert sum(len(block.features) for block in engine.run([encoded(picture())] * 3)) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="the feed forks only on Linux")
def test_a_killed_decoding_process_is_named_wherever_the_main_one_is(backbone, monkeypatch):
    monkeypatch.setattr(torch.utils.data._utils, "MP_STATUS_CHECK_INTERVAL", 0.1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # another test's loader leaves torch's handler
    engine, before = batches.BatchEngine(backbone, "cpu", "float32", 1, 1), {*active_children()}
    blocks = engine.run([encoded(picture())] * 50)
    next(blocks)
    (worker,) = {*active_children()} - before
    worker.kill()
    time.sleep(0.3)  # the caller's own work, which torch's signal handler would interrupt
    with pytest.raises(OSError, match="a decoding process failed"):
        list(blocks)


def test_progress_in_a_file_is_a_few_lines(capsys):
    with progress_bar("extracting", 6) as bar:
        for _ in range(6):
            time.sleep(0.11)
            bar.update()
    assert capsys.readouterr().err.count("extracting") == 2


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
    assert converted(load_backbone(name, middle=True))


def test_what_cannot_be_exported_stops_before_any_photo(tmp_path, tiny, monkeypatch, capsys):
    command = ["extract", write_photos(tmp_path / "p"), "--out", tmp_path / "c.h5"]
    with monkeypatch.context() as patch:
        patch.setenv("LASTLAYER_HOME", str(tmp_path))
        patch.setattr("lastlayer.extract.backbones.MAX_WEIGHT_BYTES", 100)
        patch.setattr("lastlayer.extract.backbones.torch_networks.MAX_WEIGHT_BYTES", 100)
        assert run(*command, *tiny) == 1 and "at most 2 GB" in capsys.readouterr().err
    other = ["--model", "test_byobnet", "--checkpoint"]
    other.append(save_checkpoint(tmp_path / "weights", "test_byobnet"))
    monkeypatch.setattr(torch.onnx, "export", lambda *_, **__: torch.ones(2).item())
    assert run(*command, *other) == 1 and "cannot be converted" in capsys.readouterr().err
    assert not list(tmp_path.glob("*c.h5*")) and run(*command, *other, "--no-check") == 0


def test_a_conversion_that_is_off_only_on_smooth_images_stops_before_any_photo(
    tmp_path, tiny, monkeypatch, capsys
):
    """As LeViT's is with random weights: it passes on noise."""

    def features(backbone, pixels):
        is_smooth = np.abs(np.diff(pixels)).mean() < 0.5
        return exact(backbone, pixels) * (1.003 if is_smooth else 1)

    exact = TimmBackbone.features
    monkeypatch.setenv("LASTLAYER_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(TimmBackbone, "features", features)
    monkeypatch.setattr("lastlayer.extract.backbones.torch_networks._KNOWN_TO_EXPORT", ())
    assert run("extract", write_photos(tmp_path / "p"), "--out", tmp_path / "c.h5", *tiny) == 1
    assert "differ by 3.0e-03" in capsys.readouterr().err
    assert not list(tmp_path.glob("*c.h5*")) and not list(tmp_path.rglob("*.graph"))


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
    per_core = engines.make_engine(backbone, "cpu", "float32", 1)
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
