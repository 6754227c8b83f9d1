"""The pooled middle layers: what they are, and which caches have them."""

import numpy as np
import pytest

pytest.importorskip("timm")

import torch
from timm.models import ResNet

from helpers import TINY_MODEL, picture, run, save_checkpoint, write_photos
from lastlayer.cache import read_cache
from lastlayer.extract.backbones import load_backbone, trial_input
from lastlayer.extract.backbones.middle_layers import pooled
from lastlayer.extract.backbones.torch_networks import recording


@pytest.mark.parametrize(
    ("model", "layers"),
    [
        ("test_convnext", ["stages.0", "stages.1", "stages.2"]),
        ("test_resnet", ["layer1", "layer2", "layer3"]),
        ("test_vit", ["blocks.0", "blocks.2", "blocks.3"]),
    ],
)
def test_they_are_each_channels_mean_and_deviation_and_leave_the_features_alone(
    tmp_path, model, layers
):
    weights = save_checkpoint(tmp_path / "weights", model)
    plain, both = (load_backbone(model, weights, middle=middle) for middle in (False, True))
    pixels, expected = trial_input(plain.spec, 2), []
    with recording({name: plain.network.model.get_submodule(name) for name in layers}) as outputs:
        features = plain.features(pixels)
    for output in map(np.asarray, outputs.values()):
        places, axes = (output[:, 1:], 1) if output.ndim == 3 else (output, (2, 3))
        expected.append(np.hstack([places.mean(axes), places.std(axes)]))
    last, middle = both.parts(both.features(pixels))
    assert (last == features).all() and middle == pytest.approx(np.hstack(expected), abs=1e-5)
    assert both.middle == [one.shape[1] for one in expected]


def test_deviations_do_not_overflow_float16_and_wide_layers_are_cut():
    output = torch.tensor([-6e4, 6e4]).repeat(1, 600, 2, 1).half()
    assert pooled(output)[0].tolist() == pytest.approx([0] * 512 + [6e4] * 512)


def test_a_model_has_none_if_timm_lacks_them_or_would_change_its_features(checkpoint, monkeypatch):
    def doubled(*arguments, **options):
        last, middle = intermediates(*arguments, **options)
        return 2 * last, middle

    plain, intermediates = load_backbone(TINY_MODEL, checkpoint), ResNet.forward_intermediates
    monkeypatch.setattr(ResNet, "forward_intermediates", doubled)
    changing = load_backbone(TINY_MODEL, checkpoint, middle=True)
    monkeypatch.delattr(ResNet, "forward_intermediates")
    pixels = trial_input(plain.spec)
    for backbone in (changing, load_backbone(TINY_MODEL, checkpoint, middle=True)):
        assert not backbone.middle and (backbone.features(pixels) == plain.features(pixels)).all()


def test_a_cache_without_them_goes_on_until_it_is_overwritten(tmp_path, tiny, capsys):
    photos, out = write_photos(tmp_path / "p"), tmp_path / "c.h5"
    command = ["extract", photos, "--out", out, *tiny]
    assert run(*command, "--layers", "last") == 0
    picture("blue").save(photos / "red" / "new.jpg")
    capsys.readouterr()
    assert run(*command) == 0 and (without := read_cache(out)).middle is None
    said = capsys.readouterr().out
    assert "Computed 1 photos" in said and "`extract --overwrite` adds them" in said
    assert run(*command, "--layers", "all") == 1 and "middle layers" in capsys.readouterr().err
    assert run(*command, "--overwrite") == 0 and (cache := read_cache(out)).n_middle
    assert cache.features[:] == pytest.approx(without.features[:], abs=1e-6)
    assert cache.logits[:] == pytest.approx(without.logits[:], abs=1e-6)
    assert run(*command, "--layers", "last") == 1 and "middle layers" in capsys.readouterr().err
    assert run(*command, "--overwrite", "--compact") == 0
    assert read_cache(out).middle[:] == pytest.approx(cache.middle[:], rel=1e-3, abs=1e-6)


def test_shards_with_and_without_them_do_not_merge(tmp_path, tiny, capsys):
    command = ["extract", write_photos(tmp_path / "p"), *tiny, "--out"]
    assert run(*command, tmp_path / "1.h5", "--shard", "1/2") == 0
    assert run(*command, tmp_path / "2.h5", "--shard", "2/2", "--layers", "last") == 0
    assert run("merge", tmp_path / "1.h5", tmp_path / "2.h5", "--out", tmp_path / "c.h5") == 1
    assert "middle layers" in capsys.readouterr().err
