"""Models from a folder or the hub are the user's: their names, their training, their paths."""

import hashlib
import json
from dataclasses import replace

import h5py
import pytest

pytest.importorskip("timm")

import huggingface_hub
import timm
import torch

from helpers import TINY_MODEL, make_cache, run, save_checkpoint, write_photos
from lastlayer.cache import Provenance, Recipe, read_cache
from lastlayer.extract.backbones import backbone_for, backbone_of, load_backbone


def save_folder(folder, outputs=3, **config):
    folder.mkdir(parents=True)
    save_checkpoint(folder / "model.safetensors", outputs=outputs)
    config |= {"architecture": TINY_MODEL, "num_classes": outputs}
    config["pretrained_cfg"] = {"input_size": [3, 32, 32], "num_classes": outputs}
    (folder / "config.json").write_text(json.dumps(config))
    return f"local-dir:{folder}"


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (["b", "c", "a"], ["b", "c", "a"]),
        ({2: "0", 0: "1", 1: "2"}, ["1", "2", "0"]),
        ({"cat": 0, "dog": 1, "eel": 2}, ["", "", ""]),
    ],
)
def test_label_names_follow_the_outputs_order(tmp_path, labels, names):
    assert load_backbone(save_folder(tmp_path / "m", label_names=labels)).outputs.names == names


def test_only_timms_own_weights_get_imagenets_names(tmp_path, monkeypatch):
    assert not any(load_backbone(save_folder(tmp_path / "m", 1000)).outputs.names)
    model = timm.create_model(TINY_MODEL)
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: model)
    assert not any(load_backbone("hf-hub:someone/birds").outputs.names)
    assert load_backbone(TINY_MODEL).outputs.wordnet_ids[0] == "n01440764"


@pytest.mark.parametrize(
    ("model", "tuned"),
    [
        ("resnet50.a1_in1k", False),
        ("hf-hub:timm/resnet50.a1_in1k", False),
        ("hf_hub:timm/resnet50.a1_in1k@main", False),
        ("hf-hub:timmy/resnet50", True),
        ("hf-hub:birds", True),
        ("local-dir:resnet50", True),
    ],
)
def test_any_but_timms_own_weights_may_be_tuned(tmp_path, model, tuned):
    made = Provenance(Recipe(model, preprocessing={}))
    assert replace(make_cache(), provenance=made).may_be_tuned == tuned
    assert replace(make_cache(), provenance=replace(made, checkpoint=tmp_path)).may_be_tuned


def test_an_import_may_be_tuned_if_it_has_logits():
    assert make_cache(own=list("abcd")).may_be_tuned and not make_cache().may_be_tuned


def test_a_model_folder_is_found_again_without_its_path_in_the_name(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(home := tmp_path / "alice"))
    name, out = save_folder(home / "birds"), tmp_path / "c.h5"
    command = ["extract", write_photos(home / "p"), "--out", out, "--model", name]
    assert run(*command) == 0 and b"alice" not in out.read_bytes()
    with h5py.File(out, "r+") as file:  # as format 1 had it
        made = json.loads(file.attrs["provenance"])
        assert (made["recipe"]["model"], made["checkpoint"]) == ("local-dir:birds", "~/birds")
        made["recipe"]["model"], made["checkpoint"] = name, None
        file.attrs["provenance"] = json.dumps(made)
    capsys.readouterr()
    assert run(*command) == 0 and "Computed 0 photos" in capsys.readouterr().out
    cache = read_cache(out)
    assert cache.may_be_tuned and backbone_of(cache).name == "local-dir:birds"
    (home / "birds").rename(tmp_path / "moved")
    with pytest.raises(ValueError, match="--checkpoint"):
        backbone_of(cache)
    assert backbone_of(cache, tmp_path / "moved").recipe("float32") == cache.provenance.recipe


@pytest.mark.parametrize("name", [f"{TINY_MODEL}.r160_in1k", f"hf-hub:timm/{TINY_MODEL}.r160_in1k"])
def test_a_cache_gets_the_revision_that_made_it(tmp_path, monkeypatch, name):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    repository = tmp_path / f"models--timm--{TINY_MODEL}.r160_in1k"
    (repository / "refs").mkdir(parents=True)

    def publish(commit, seed):
        save_folder(folder := repository / "snapshots" / commit, 1000)
        save_checkpoint(folder / "model.safetensors", outputs=1000, seed=seed)
        (repository / "refs" / "main").write_text(commit)

    publish(first := "1" * 40, seed=1)
    recipe = load_backbone(name).recipe("float32")
    publish("2" * 40, seed=2)
    assert recipe.revision == first and load_backbone(name).recipe("float32") != recipe
    assert backbone_for(recipe, None).revision == first
    assert load_backbone(f"{name}@{first}").recipe("float32") == recipe


def test_weights_are_recognised_under_other_names_and_by_their_old_digest(checkpoint):
    backbone = load_backbone(TINY_MODEL, checkpoint)
    recipe, model = backbone.recipe("float32"), backbone.network.model
    named = hashlib.sha256()
    for key, tensor in sorted(model.state_dict().items()):
        named.update(key.encode() + tensor.numpy().tobytes())
    backbone_for(replace(recipe, weights_digest=named.hexdigest(), tensors_digest=""), checkpoint)
    backbone.identify(torch.nn.Sequential(*reversed([*model.children()])))
    assert backbone.weights_digest != recipe.weights_digest and backbone.recipe("float32") == recipe
    model.fc.bias.data[0] += 1
    backbone.identify(model)
    assert backbone.recipe("float32") != recipe
