"""A checkpoint runs as it was trained, or the user is told what was assumed."""

import argparse
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("timm")

import timm
import torch
import torchvision

from helpers import TINY_MODEL, run, write_photos
from lastlayer.cache import read_cache
from lastlayer.cache.errors import InputError
from lastlayer.extract.backbones import backbone_for, backbone_of, load_backbone
from lastlayer.extract.trained_with import parse_trained_with, preprocessing_as
from lastlayer.serve_min.pixels import Preprocessing


def trained(name=TINY_MODEL, seed=0, **options):
    torch.manual_seed(seed)
    return timm.create_model(name, num_classes=3, **options).eval()


def assert_runs_as(backbone, model):
    batch = torch.randn(2, 3, backbone.spec.height, backbone.spec.width)
    features = backbone.parts(backbone.features(batch.numpy()))[0]
    logits = features @ backbone.outputs.weight.T + backbone.outputs.bias
    assert logits == pytest.approx(model(batch).detach().numpy(), abs=1e-5)


def under(prefix, model):
    return {prefix + key: value for key, value in model.state_dict().items()}


def test_lightning_with_a_moving_average(tmp_path):
    plain, average = trained(), trained(seed=1)
    state = under("model._orig_mod.", plain) | under("model_ema.module.", average)
    state["my_head.weight"] = torch.ones(2, 3)
    torch.save({"epoch": 3, "state_dict": state}, path := tmp_path / "last.ckpt")
    assert_runs_as(load_backbone(TINY_MODEL, path, say=(said := []).append), average)
    remarks = " ".join(said)
    assert "using state_dict.model_ema" in remarks and "my_head.weight, outside" in remarks
    assert "does not record its pool, size, mean, std" in remarks
    asked = {"weights": "state_dict.model"}
    assert_runs_as(load_backbone(TINY_MODEL, path, trained_with=asked), plain)


def test_timms_own_checkpoint_says_how_it_was_trained(tmp_path):
    model = trained(global_pool="max")
    arguments = argparse.Namespace(gp="max", img_size=48, mean=[0.1], std=None, crop_pct=0.8)
    saved = {"arch": TINY_MODEL, "args": arguments, "state_dict": model.state_dict()}
    torch.save(saved, path := tmp_path / "best.pth.tar")
    assert_runs_as(backbone := load_backbone(TINY_MODEL, path), model)
    assert (backbone.spec.width, backbone.spec.mean) == (48, (0.1, 0.1, 0.1))


def as_timm_saves(path, network, **arguments):
    saved = {"arch": "any", "args": argparse.Namespace(**arguments)}
    torch.save(saved | {"state_dict": network.state_dict()}, path)
    return path


def test_the_recorded_model_and_its_keywords_apply(tmp_path):
    model = trained("test_efficientnet", act_layer="silu", bn_eps=0.1)
    keywords = {"act_layer": "silu", "checkpoint_path": "/first/weights.pth"}
    how = {"model": "test_efficientnet", "model_kwargs": keywords, "bn_eps": 0.1}
    path = as_timm_saves(tmp_path / "last.pth.tar", model, **how)
    for asked in [("", path), ("test_efficientnet", path), (str(path), None)]:
        assert_runs_as(backbone := load_backbone(*asked), model)
    recipe = backbone.recipe("float32")
    assert_runs_as(backbone_for(recipe, path), model)
    earlier, said = replace(recipe, trained_with={}), []  # as 0.3.0 recorded it
    without = backbone_for(earlier, path)
    load_backbone(earlier.model, path, earlier=earlier, say=said.append)
    assert "--overwrite" in said[-1]
    pixels = np.ones((1, 3, 160, 160), np.float32)
    assert not np.allclose(without.features(pixels), backbone.features(pixels))


@pytest.mark.parametrize("asked", ["resnet18d", "resnet18.a1_in1k"])
def test_a_model_other_than_the_recorded_one_is_an_error(tmp_path, asked):
    path = as_timm_saves(tmp_path / "m.pth", trained(), model="resnet18.tv_in1k")
    with pytest.raises(InputError, match=rf"as resnet18\.tv_in1k, and --model says {asked}"):
        load_backbone(asked, path)


@pytest.mark.parametrize(
    ("name", "library"), [("resnet18", "timm"), ("mobilenet_v3_small", "torchvision")]
)
def test_a_torchvision_checkpoint_runs(tmp_path, name, library):
    model = torchvision.models.get_model(name, num_classes=3)
    model(torch.randn(4, 3, 64, 64))  # batch statistics, without which the features vanish
    torch.save(under("module.", model.eval()), path := tmp_path / "m.pth")
    assert_runs_as(backbone := load_backbone(name, path), model)
    assert library in backbone.libraries and backbone.width > 3
    assert_runs_as(backbone_for(backbone.recipe("float32"), path), model)


def test_weights_of_no_known_architecture_get_the_onnx_road(tmp_path):
    torch.save(torch.nn.Linear(2, 2).state_dict(), path := tmp_path / "net.pth")
    with pytest.raises(InputError, match=r"does not say which architecture.*FILE\.onnx"):
        load_backbone(str(path))
    with pytest.raises(InputError, match=r"does not fit the --model squeezenet1_1.*FILE\.onnx"):
        load_backbone("squeezenet1_1", path)


def test_what_the_user_gives_is_recorded_and_followed(tmp_path):
    torch.save((model := trained(global_pool="max")).state_dict(), path := tmp_path / "m.pth")
    command = ["extract", write_photos(tmp_path / "p"), "--out", tmp_path / "c.h5"]
    command += ["--model", TINY_MODEL, "--checkpoint", path]
    assert run(*command, "--trained-with", "pool=max", "--trained-with", "size=32x48") == 0
    assert run(*command) == 0 and run(*command, "--trained-with", "pool=avg") == 1
    assert_runs_as(backbone := backbone_of(read_cache(tmp_path / "c.h5")), model)
    assert (backbone.spec.height, backbone.spec.width) == (32, 48)


def test_a_vit_tuned_at_another_size(tmp_path):
    torch.save((model := trained("test_vit", img_size=64)).state_dict(), tmp_path / "m.pth")
    assert_runs_as(backbone := load_backbone("test_vit", tmp_path / "m.pth"), model)
    assert backbone.spec.width == 64


@pytest.mark.parametrize("name", ["deit_tiny_distilled_patch16_224", "levit_128s"])
def test_a_distilled_head_is_one_layer_but_earlier_rows_keep_their_features(tmp_path, name):
    torch.save((model := trained(name)).state_dict(), path := tmp_path / "m.pth")
    recipe = load_backbone(name, path).recipe("float32")
    assert_runs_as(joined := backbone_for(recipe, path), model)
    earlier = backbone_for(replace(recipe, trained_with={}), path)
    assert (earlier.outputs, 2 * earlier.width) == (None, joined.width)


def test_dinov2_runs_at_224_unless_its_rows_did_not(monkeypatch):
    small = timm.create_model("test_vit", img_size=32)
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: small)
    recipe = load_backbone("dinov2").recipe("float32")
    assert recipe.model.startswith("vit_small_patch14_dinov2")
    assert recipe.preprocessing["width"] == 224
    small.set_input_size(img_size=(160, 160))
    assert load_backbone("dinov2", earlier=replace(recipe, trained_with={})).spec.width == 160


def test_any_resize_comes_back_exactly():
    spec = Preprocessing(0, 0, 1, "", "", (), ())
    for size, resize in np.random.default_rng(0).integers(32, 600, (500, 2)).tolist():
        assert preprocessing_as({"size": [size] * 2, "resize": resize}, spec).resize_to[0] == resize


@pytest.mark.parametrize("setting", ["mean=0,485", "std=0", "size=big", "gp=max", "filter=best"])
def test_a_wrong_setting_is_named(setting):
    with pytest.raises(InputError, match=setting.partition("=")[0]):
        parse_trained_with([setting])
