"""Real weights on real photos. These download weights and take minutes: `pytest -m real`."""

import json
import os
import re
import subprocess
import sysconfig
import urllib.request
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

from helpers import DATA, ROOT, SPEC, command, encoded, needs_data, run
from lastlayer.cache import EXAMPLE_CACHE, read_cache
from lastlayer.serve_min.model import Model
from lastlayer.serve_min.pixels import crop

pytestmark = [pytest.mark.real, needs_data("sample")]
SAMPLE = DATA / "sample"
PETS = SAMPLE / "oxford" / "images"


@pytest.fixture(scope="module")
def dog_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dog-model")
    assert run("export", "--out", folder) == 0
    return folder


def test_the_official_layouts_give_the_bundled_features_and_a_report(tmp_path):
    sources = tmp_path / "stanford", SAMPLE / "oxford"
    breeds = sorted((SAMPLE / "stanford" / "Images").iterdir())[:12]
    (sources[0] / "Images").mkdir(parents=True)
    for path in (*breeds, *(SAMPLE / "stanford").glob("*.mat"), SAMPLE / "stanford" / "Annotation"):
        (sources[0] / path.relative_to(SAMPLE / "stanford")).symlink_to(path)
    assert run("extract", *sources, "--out", tmp_path / "c.h5") == 0
    cache, bundled = read_cache(tmp_path / "c.h5"), read_cache(EXAMPLE_CACHE)
    assert cache.n_middle == 1344
    assert replace(cache.provenance.recipe, middle=[]) == bundled.provenance.recipe
    assert len(cache.rows) + len(cache.skipped) == 20_580 + 7_349
    rows = pd.Index(bundled.rows["path"]).get_indexer(cache.rows["path"])
    assert np.allclose(cache.features[:], bundled.features[:][rows], rtol=1e-3, atol=1e-3)
    assert np.allclose(
        cache.rows["box_fraction"], bundled.rows["box_fraction"][rows], equal_nan=True
    )
    assert run("report", tmp_path / "c.h5", "--out", tmp_path) == 0
    headline = json.loads((tmp_path / "results.json").read_text())["headline"]
    assert headline["shifted_accuracy"]["value"] > 0.8
    assert run("export", tmp_path / "c.h5", "--out", tmp_path / "m", "--photos", *breeds[:4]) == 0


def test_the_server_names_a_dog_and_refuses_a_cat(dog_model):
    with subprocess.Popen(
        command("serve", dog_model, "--port", 0), stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            address = server.stdout.readline().split()[-1]
            dog, cat = (
                json.load(
                    urllib.request.urlopen(
                        f"{address}/predict", min(PETS.glob(pattern)).read_bytes()
                    )
                )
                for pattern in ("pug_*.jpg", "Siamese_*.jpg")
            )
        finally:
            server.terminate()
    assert dog["label"] == "pug" and dog["confidence"] > 0.9 and not cat["accepted"]


def test_explain_draws_its_map_on_the_dog(tmp_path, capsys):
    photo = min(PETS.glob("pug_*.jpg"))
    assert run("explain", photo, "--out", tmp_path) == 0
    assert re.search(r": pug, focus [2-9]\d%", capsys.readouterr().out)
    drawn = np.asarray(Image.open(tmp_path / f"{photo.stem}.map.png"), float)
    plain, overlaid = np.split(drawn[..., 0], 2, axis=1)
    heat = overlaid - 0.45 * plain
    trimap = np.asarray(Image.open(PETS.parent / "annotations" / "trimaps" / f"{photo.stem}.png"))
    spec = replace(SPEC, height=len(heat), width=len(heat), crop_fraction=0.95)
    dog = crop(Image.fromarray(trimap != 2).convert("RGB"), spec)[..., 0] > 127
    assert heat[dog].mean() > 2 * heat[~dog].mean()


def no_subject():
    text = Image.new("RGB", (600, 800), "white")
    for line in range(20, 780, 20):
        ImageDraw.Draw(text).text(
            (20, line),
            f"Line {line} of a page about dogs, cats and other things.",
            "black",
            font_size=17,
        )
    noise = [
        np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
        for side in (60, 224, 900)
    ]
    blanks = [Image.new("RGB", (400, 300), colour) for colour in ("white", "black", "grey", "tan")]
    return [encoded(image) for image in (text, *blanks, *map(Image.fromarray, noise))]


def test_blank_noise_and_text_are_refused(dog_model):
    model = Model(dog_model)
    assert not any(model.answer(photo)["accepted"] for photo in no_subject())


def test_the_walkthrough_runs_as_written(tmp_path):
    (tmp_path / "stanford").symlink_to(SAMPLE / "stanford")
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    script = "\n".join(
        re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "walkthrough.md").read_text(), re.S)
    )
    environment = os.environ | {
        "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    }
    printed = subprocess.check_output(
        ["bash", "-ec", script], cwd=tmp_path, env=environment, text=True
    )
    print(printed)
    assert re.findall(r"Can I ship this\? (.*?)\.", printed) == ["Yes", "Yes"]
    assert "Kept: " in printed
    assert len(list((tmp_path / "model" / "exports").glob("*.json"))) == 2
    assert Model(tmp_path / "model").classes == ["hound", "retriever", "spaniel", "terrier"]
