"""A backbone that was used before needs no torch, and what is kept of it changes no result."""

import os
import shutil
from importlib import metadata
from pathlib import Path

import pytest

pytest.importorskip("timm")

from helpers import TINY_MODEL, modules_after, picture, run, save_checkpoint, write_photos
from lastlayer.cache import Recipe, read_cache
from lastlayer.extract import user_cache
from lastlayer.extract.backbones import Request, load_backbone, open_backbone
from lastlayer.extract.backbones.remembered import RememberedBackbone, recall_or_load


def test_reruns_new_caches_and_exports_do_without_torch(tmp_path, tiny):
    photos = write_photos(tmp_path / "p")
    extract = ["extract", str(photos), *map(str, tiny), "--out"]
    assert run(*extract, tmp_path / "c.h5") == 0
    picture("blue").save(photos / "red" / "new.jpg")
    calls = [[*extract, str(tmp_path / name)] for name in ("c.h5", "new.h5")]
    calls.append(["export", str(tmp_path / "c.h5"), "--out", str(tmp_path / "m")])
    code = (
        "from lastlayer.extract.backbones import remembered\n"
        "remembered._may_have_a_gpu = lambda: False\n"
        f"from lastlayer.cli.main import main\nassert not any(map(main, {calls!r}))"
    )
    assert not modules_after(code) & {"torch", "timm"}
    rerun, new = read_cache(tmp_path / "c.h5"), read_cache(tmp_path / "new.h5")
    assert rerun.provenance == new.provenance and len(new.rows) == 9
    assert (rerun.head_inputs[:] == new.head_inputs[:]).all()


def test_damaged_files_are_made_again_and_an_unwritable_folder_does_no_harm(
    tmp_path, tiny, monkeypatch
):
    def features(name):
        assert run("extract", photos, *tiny, "--out", tmp_path / name) == 0
        cache = read_cache(tmp_path / name)
        return cache.head_inputs[:].tolist(), cache.logits[:].tolist()

    photos = write_photos(tmp_path / "p")
    expected = features("first.h5")
    shutil.copytree(os.environ["LASTLAYER_HOME"], home := tmp_path / "home")
    monkeypatch.setenv("LASTLAYER_HOME", str(home))
    for file in home.glob("*/*"):
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 2] + b"\x7f" * 400 + whole[len(whole) // 2 + 400 :])
    assert features("damaged.h5") == expected
    monkeypatch.setenv("LASTLAYER_HOME", str(tmp_path / "first.h5"))
    user_cache.write("name", b"content")
    assert user_cache.read("name") is None


def test_other_weights_in_the_same_file_are_noticed(tmp_path):
    weights = save_checkpoint(tmp_path / "weights")
    first, again = (open_backbone(TINY_MODEL, weights) for _ in range(2))
    assert isinstance(again, RememberedBackbone) and again.recipe("") == first.recipe("")
    assert (again.outputs.weight == first.outputs.weight).all()
    save_checkpoint(weights, seed=1)
    assert open_backbone(TINY_MODEL, weights).recipe("") != first.recipe("")
    with pytest.raises(ValueError, match="have changed"):
        again.loaded()


@pytest.mark.parametrize(
    ("model", "revision", "loads"),
    [
        ("resnet50", "", 1),
        ("resnet50@main", "", 2),
        ("hf-hub:someone/birds", "", 2),
        ("hf-hub:someone/birds", "a" * 40, 1),
    ],
)
def test_a_name_that_may_get_other_weights_is_loaded_each_time(
    tmp_path, checkpoint, monkeypatch, model, revision, loads
):
    monkeypatch.setenv("LASTLAYER_HOME", str(tmp_path))
    backbone, asked = load_backbone(TINY_MODEL, checkpoint), []
    request = Request(model, earlier=Recipe(model, revision=revision) if revision else None)
    for _ in range(2):
        recall_or_load(request, lambda one: asked.append(one) or backbone)
    assert len(asked) == loads


def test_the_files_that_were_used_longest_ago_make_room(tmp_path, monkeypatch):
    monkeypatch.setenv("LASTLAYER_HOME", str(tmp_path))
    monkeypatch.setattr(user_cache, "_MOST_BYTES", 2500)
    for age, name in enumerate(["used", "unused"]):
        user_cache.write(name, bytes(1000))
        os.utime(next(tmp_path.rglob(name)), (age, age))
    assert user_cache.read("used") == bytes(1000)
    user_cache.write("new", bytes(1000))
    assert sorted(path.name for path in Path(tmp_path).glob("*/*")) == ["new", "used"]


def test_onnx_runtime_may_be_installed_under_another_name(tmp_path, tiny, monkeypatch):
    version, installed = metadata.version, metadata.version("onnxruntime")
    monkeypatch.setattr(
        metadata, "version", lambda name: version(name.replace("onnxruntime", "not-installed"))
    )
    assert run("extract", write_photos(tmp_path / "p"), *tiny, "--out", tmp_path / "c.h5") == 0
    assert run("export", tmp_path / "c.h5", "--out", tmp_path / "m") == 0
    assert f"onnxruntime=={installed}\n" in (tmp_path / "m" / "requirements.txt").read_text()
