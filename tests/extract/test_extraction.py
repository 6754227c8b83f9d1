import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("timm")

import onnx
import timm
import torch
from onnx import numpy_helper
from safetensors.torch import load_file

from awkward_photos import BROKEN, READABLE
from helpers import TINY_MODEL, picture, run, save_checkpoint, write_photos
from lastlayer.cache import read_cache
from lastlayer.extract import batches, engines, quantise
from lastlayer.extract.backbones import load_backbone
from lastlayer.extract.views import alter, parse_view
from lastlayer.serve_min import pixels


@pytest.fixture(scope="module")
def backbone(checkpoint):
    return load_backbone(TINY_MODEL, checkpoint, view={"size": 32})


def test_features_and_logits_are_timms(tmp_path, checkpoint):
    photos = write_photos(tmp_path / "p", each=2)
    assert (
        run(
            "extract",
            photos,
            "--out",
            tmp_path / "c.h5",
            "--model",
            TINY_MODEL,
            "--checkpoint",
            checkpoint,
        )
        == 0
    )
    cache, model = (
        read_cache(tmp_path / "c.h5"),
        timm.create_model(TINY_MODEL, num_classes=3).eval(),
    )
    model.load_state_dict(load_file(checkpoint))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    batch = torch.stack([transform(Image.open(photos / path)) for path in cache.rows["path"]])
    assert cache.logits[:] == pytest.approx(model(batch).detach().numpy(), abs=1e-5)
    assert cache.rows[["width", "height"]].to_numpy().tolist() == [[64, 48]] * 4


def test_awkward_photos_get_the_servers_pixels_or_are_listed(tmp_path, tiny, backbone, capsys):
    for name, (data, _) in (READABLE | BROKEN).items():
        (tmp_path / f"{name}.jpg").write_bytes(data)
    names = [*READABLE, *BROKEN, "gone"]
    (tmp_path / "p.csv").write_text(
        "path,xmin,ymin,xmax,ymax\n" + "".join(f"{n}.jpg,0,0,32,24\n" for n in names)
    )
    assert run("extract", tmp_path / "p.csv", "--out", tmp_path / "c.h5", *tiny, "--no-check") == 0
    assert "1 absent, 3 unusable" in capsys.readouterr().out
    cache = read_cache(tmp_path / "c.h5")
    assert set(cache.skipped["path"]) == {f"{name}.jpg" for name in (*BROKEN, "gone")}
    assert (cache.rows["box_fraction"] == 0.25).all()
    served = np.concatenate(
        [pixels.preprocess(READABLE[path[:-4]][0], backbone.spec) for path in cache.rows["path"]]
    )
    assert cache.features[:] == pytest.approx(backbone.features(served), abs=1e-5)


def test_a_rerun_computes_only_what_changed(tmp_path, tiny, capsys):
    photos = write_photos(tmp_path / "p")
    run("extract", photos, "--out", tmp_path / "c.h5", *tiny)
    (photos / "red" / "0.jpg").unlink()
    (photos / "red" / "1.jpg").rename(photos / "green" / "moved.jpg")
    picture("blue", 1).save(photos / "red" / "2.jpg")
    picture("blue", 2).save(photos / "red" / "new.jpg")
    capsys.readouterr()
    run("extract", photos, "--out", tmp_path / "c.h5", *tiny)
    assert "Computed 2 photos; 6 were known" in capsys.readouterr().out
    run("extract", photos, "--out", tmp_path / "fresh.h5", *tiny)
    updated, fresh = read_cache(tmp_path / "c.h5"), read_cache(tmp_path / "fresh.h5")
    assert updated.rows.equals(fresh.rows) and (updated.features[:] == fresh.features[:]).all()


def test_nothing_is_overwritten_or_mixed_unasked(tmp_path, tiny, capsys):
    photos, out = write_photos(tmp_path / "p"), tmp_path / "c.h5"
    run("extract", photos, "--out", out, *tiny)
    before = out.read_bytes()
    for source, extra, cause in [
        (
            photos,
            ["--checkpoint", save_checkpoint(tmp_path / "other.safetensors", seed=1)],
            "weights digest",
        ),
        (photos, ["--view", "filter=nearest"], "preprocessing"),
        (photos, ["--sample", 6], "a sample of 6"),
        (photos, ["--shard", "1/2"], "shard"),
        (write_photos(tmp_path / "q", seed=50), [], "would drop"),
    ]:
        assert run("extract", source, "--out", out, *tiny, *extra) == 1
        assert cause in capsys.readouterr().err and out.read_bytes() == before
    assert not list(tmp_path.glob("*.partial*"))
    shutil.move(photos, tmp_path / "renamed")
    assert run("extract", tmp_path / "renamed", "--out", out, *tiny) == 0
    assert run("extract", tmp_path / "q", "--out", out, *tiny, "--overwrite") == 0
    assert read_cache(out).sources[0].root == tmp_path / "q"


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickled_checkpoint_is_refused_unopened(tmp_path):
    (tmp_path / "model.pth").write_bytes(pickle.dumps(Trap(tmp_path / "ran")))
    with pytest.raises(ValueError, match="save_file"):
        load_backbone(TINY_MODEL, tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


def test_class_lists_and_headless_backbones(tmp_path, checkpoint):
    assert load_backbone(TINY_MODEL, checkpoint, classes=["c", "a", "b"]).outputs.names == [
        "c",
        "a",
        "b",
    ]
    with pytest.raises(ValueError, match="2 class names for a head of 3"):
        load_backbone(TINY_MODEL, checkpoint, classes=["a", "b"])
    with pytest.raises(ValueError, match="does not fit"):
        load_backbone("test_vit", checkpoint)
    headless = save_checkpoint(tmp_path / "vit.safetensors", "test_vit", outputs=0)
    plain, large = (load_backbone("test_vit", headless, view=view) for view in ({}, {"size": 192}))
    assert (
        plain.outputs is None
        and large.spec.width == 192
        and plain.weights_digest == large.weights_digest
    )


def test_torch_engine_agrees_and_halves_its_batch_when_memory_runs_out(
    tmp_path, backbone, monkeypatch
):
    files = sorted(write_photos(tmp_path, each=6).glob("*/*.jpg"))
    files.insert(3, tmp_path / "absent.jpg")
    engine = batches.BatchEngine(backbone, "cpu", "float32", 2, batch_size=6)
    per_core = engines.make_engine(backbone, "cpu", "float32", 1)
    forward = engine._forward

    def small_device(crops):
        if len(crops) > 3:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return forward(crops)

    monkeypatch.setattr(engine, "_forward", small_device)
    ours, expected = (list(one.run(files)) for one in (engine, per_core))
    assert engine.batch_size == 2
    infos = [[info for block in blocks for info in block.photos] for blocks in (ours, expected)]
    assert infos[0] == infos[1] and infos[0][3].failure == "absent"
    assert np.vstack([block.features for block in ours]) == pytest.approx(
        np.vstack([block.features for block in expected]), abs=1e-5
    )


def test_int8_stops_where_it_spoils_the_features(tmp_path, monkeypatch, capsys):
    def with_noisy_weights(serialised):
        graph = onnx.load_from_string(serialised)
        for weights in graph.graph.initializer:
            if (values := numpy_helper.to_array(weights)).ndim == 2 and values.dtype == "f4":
                noise = np.random.default_rng(0).standard_normal(values.shape, "f4")
                weights.CopyFrom(numpy_helper.from_array(values + noise, weights.name))
        return graph

    checkpoint = save_checkpoint(tmp_path / "v.safetensors", "test_vit")
    command = ["extract", write_photos(tmp_path / "p"), "--out", tmp_path / "c.h5"]
    command += ["--model", "test_vit", "--checkpoint", checkpoint, "--precision", "int8"]
    with monkeypatch.context() as patch:
        patch.setattr(quantise, "to_int8", with_noisy_weights)
        assert run(*command) != 0
    assert "Leave out --precision int8" in capsys.readouterr().err
    assert not (tmp_path / "c.h5").exists()
    assert run(*command) == 0


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_reduced_precision_is_close_and_recorded(tmp_path, precision):
    options = [
        "--model",
        "test_vit",
        "--checkpoint",
        save_checkpoint(tmp_path / "v.safetensors", "test_vit"),
        "--view",
        "size=32",
        "--no-check",
    ]
    photos = write_photos(tmp_path / "p", each=1)
    for name in ("float32", precision):
        assert (
            run(
                "extract",
                photos,
                "--out",
                tmp_path / name,
                *options,
                "--precision",
                name,
                "--device",
                "cpu",
            )
            == 0
        )
    exact, reduced = read_cache(tmp_path / "float32"), read_cache(tmp_path / precision)
    assert reduced.provenance.recipe.precision == precision
    assert (
        1e-5
        < np.linalg.norm(reduced.features[:] - exact.features[:])
        / np.linalg.norm(exact.features[:])
        < 0.1
    )


def test_views():
    image = picture()
    assert (
        alter(image, parse_view(["rotate=90"])).tobytes()
        == image.transpose(Image.Transpose.ROTATE_90).tobytes()
    )
    assert np.mean(alter(image, parse_view(["brightness=0.5"]))) == pytest.approx(
        np.mean(image) / 2, abs=1
    )
    for setting in ("blur=3", "jpeg=5"):
        assert (
            1 < np.abs(np.asarray(alter(image, parse_view([setting])), float) - image).mean() < 30
        )
    for setting in ("blur=much", "jpeg=0", "filter=x", "tilt=3"):
        with pytest.raises(ValueError, match="view"):
            parse_view([setting])
