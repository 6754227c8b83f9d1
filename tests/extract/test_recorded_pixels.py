"""A cache's pixel rules are chosen once, recorded, and followed by all that runs its backbone."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("timm")

from helpers import picture, run, write_photos
from lastlayer.cache import read_cache
from lastlayer.extract import run as running
from lastlayer.extract.backbones import backbone_of
from lastlayer.extract.explain import explain_photo
from lastlayer.serve_min.pixels import FIRST_RULES


def save_deep(path, seed, bits=12):
    grey = np.asarray(picture("grey", seed).convert("L"), float)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.rint(grey * (2**bits - 1) / 255).astype(np.uint16)).save(path)
    return path


def test_the_white_level_is_printed_and_followed(tmp_path, tiny, capsys):
    dark = save_deep(tmp_path / "deep" / "a" / "dark.png", 0, bits=9)
    save_deep(tmp_path / "deep" / "a" / "full.png", 1)
    (tmp_path / "plain").mkdir()
    tones = np.rint(np.asarray(Image.open(dark)) / 4095 * 255).astype(np.uint8)
    Image.fromarray(tones).save(tmp_path / "plain" / "dark.png")
    assert (
        run(
            "extract",
            tmp_path / "deep",
            tmp_path / "plain",
            "--out",
            tmp_path / "c.h5",
            *tiny,
            "--no-check",
        )
        == 0
    )
    assert "photos is 4095" in capsys.readouterr().out
    cache = read_cache(tmp_path / "c.h5")
    assert (cache.features[0] == cache.features[2]).all()
    weight = np.pad(cache.outputs.weight, [(0, 0), (0, cache.n_middle)])
    seen = explain_photo(backbone_of(cache), weight, cache.outputs.bias, dark.read_bytes())
    assert seen.features[0] == pytest.approx(cache.head_inputs[:1][0], rel=1e-4, abs=1e-6)


def test_a_fit_is_chosen_kept_and_never_mixed(tmp_path, tiny, capsys):
    (photos := tmp_path / "p").mkdir()
    picture(size=(160, 40)).save(photos / "long.jpg")

    def extract(name, *options):
        code = run("extract", photos, "--out", tmp_path / name, *tiny, *options, "--no-check")
        return code or read_cache(tmp_path / name)

    padded, squashed = extract("auto"), extract("asked", "--fit", "squash")
    assert padded.provenance.recipe.preprocessing["fit"] == "pad"
    assert (padded.features[:] != squashed.features[:]).any()
    assert extract("asked").provenance.recipe == squashed.provenance.recipe
    assert extract("asked", "--fit", "pad") == 1
    assert "fit: squash against pad" in capsys.readouterr().err
    base = padded.provenance.recipe
    view, other = (
        extract(fit, "--fit", fit, "--view", "filter=box").provenance.recipe
        for fit in ("pad", "crop")
    )
    assert base.under_view_of(view) == view and base.under_view_of(other) != other


def test_a_cache_under_the_first_rules_keeps_them_and_its_rows(tmp_path, tiny, capsys, monkeypatch):
    first = save_deep(tmp_path / "p" / "a" / "0.png", 0)
    command = ["extract", tmp_path / "p", "--out", out := tmp_path / "c.h5", *tiny, "--no-check"]
    with monkeypatch.context() as patch:
        patch.setattr(
            running, "choose_pixel_rules", lambda spec, *_: replace(spec, rules=FIRST_RULES)
        )
        assert run(*command) == 0
    before = read_cache(out)
    Image.open(first).save(first.with_name("1.png"), compress_level=0)
    capsys.readouterr()
    assert run(*command) == 0 and "Computed 1 photos; 1 were known" in capsys.readouterr().out
    after = read_cache(out)
    assert after.provenance.recipe == before.provenance.recipe
    assert (after.features[:] == before.features[0]).all()
    assert backbone_of(after).spec.rules == FIRST_RULES
    assert run(*command, "--overwrite") == 0 and "Computed 2 photos" in capsys.readouterr().out


def test_blank_photos_are_counted_and_named_through_reruns_and_merges(tmp_path, tiny, capsys):
    photos = write_photos(tmp_path / "p", each=1)
    Image.new("RGB", (40, 40), "white").save(photos / "red" / "empty.png")
    for shard in (1, 2, 1, 2):
        run("extract", photos, "--out", tmp_path / f"{shard}.h5", "--shard", f"{shard}/2", *tiny)
    capsys.readouterr()
    assert run("merge", tmp_path / "1.h5", tmp_path / "2.h5", "--out", tmp_path / "c.h5") == 0
    said = capsys.readouterr().out
    assert "Kept 1 blank" in said and "p/red/empty.png: blank" in said
