"""Every benchmark still runs, at a tiny size. Those that compare with a peer check its results."""

import importlib
import re
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from helpers import ROOT, TINY_MODEL, clusters, run, write_photos
from lastlayer.cache import Outputs, from_arrays, write_cache

pytest.importorskip("onnx")
RUN_BY_OTHER_BENCHMARKS = {"published_recipe", "sklearn_study", "timing"}


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.fixture(scope="module")
def few_dogs(tmp_path_factory):
    """A study like the example. Its backbone knows four breeds, and five cats to refuse."""
    folder, ids = tmp_path_factory.mktemp("dogs"), [f"n0200000{number}" for number in range(9)]
    (x, y), centres = clusters(9, 500, noise=1.5), clusters(9, 1, noise=0)[0]
    place = (np.arange(len(y)) + 2) % 10  # the first row must be from home
    at_home = (y < 4) & (place > 1)
    columns = {
        "source": np.where(at_home, "home", "away"),
        "split": np.select([place < 4, place < 6], ["test", "val"], "train"),
    }
    names = [f"kind{number}" for number in range(9)]
    labels = [f"{ids[n]}-{names[n]}" if n < 4 else f"cat{n}" for n in y]
    weight, bias = centres / 1.5**2, -np.square(centres).sum(axis=1) / 2 / 1.5**2
    head = Outputs(names, ids, weight.astype(np.float32), bias.astype(np.float32))
    cache = replace(from_arrays(x, labels, columns=columns), outputs=head)
    write_cache(cache.select(np.flatnonzero((y < 4) | (place == 0))), folder / "dogs.h5")
    (folder / "dogs.toml").write_text('cache = "dogs.h5"\nhead = "own"\n')
    return folder / "dogs.toml"


@pytest.fixture(scope="module")
def suite_folder(tmp_path_factory):
    """One set of six classes, whose shifted photos are noisier, and whose names are exact."""
    folder = tmp_path_factory.mktemp("suite")
    (home, labels), (away, away_labels) = clusters(6, 50), clusters(6, 40, noise=3, seed=1)
    roles = ["home"] * len(home) + ["shifted"] * len(away)
    index = {"set": "grocery", "source": roles, "role": roles, "label": [*labels, *away_labels]}
    pd.DataFrame(index).to_csv(folder / "index.csv")
    np.save(folder / "convnext.npy", np.concatenate([home, away]))
    text, names = clusters(6, 1, noise=0)[0], [f"grocery/{label}" for label in range(6)]
    np.savez(folder / "siglip2.npz", rows=range(len(home)), features=home, names=names, text=text)
    return folder


def test_every_benchmark_has_a_test():
    tests = "".join(path.read_text("utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    tested = re.findall(r'(?:benchmark_module\(|"benchmarks" / )"(\w+)', tests)
    benchmarks = {path.stem for path in (ROOT / "benchmarks").glob("*.py")}
    assert benchmarks - set(tested) == RUN_BY_OTHER_BENCHMARKS


def test_run(benchmark_module, monkeypatch, capsys):
    pytest.importorskip("timm")
    runner = benchmark_module("run")
    monkeypatch.setitem(runner.BENCHMARKS, "extraction", (print, ["photos"]))
    runner.main(["extraction", "serving", "--photos", "here"])
    assert capsys.readouterr().out == "here\nserving: not run without --float and --int8\n"


def test_times_are_not_compared_where_results_differ(benchmark_module):
    speed = benchmark_module("fit_speed")
    for difference in (0.2, np.nan):
        with pytest.raises(SystemExit, match="disagree"):
            speed.agree("difference", difference, 0.1)


def test_fit_speed(benchmark_module, monkeypatch, capsys):
    speed = benchmark_module("fit_speed")
    monkeypatch.setattr(speed, "ROUNDS", 1)
    speed.main([(200, 64)])
    printed = capsys.readouterr().out
    assert "for scikit-learn" in printed and " ms" in printed and "import lastlayer: " in printed


@pytest.mark.parametrize(
    ("name", "peers"),
    [("probe", []), ("gate", ["pytorch_ood"]), ("temperature", ["netcal", "probmetrics"])],
)
def test_one_analysis(benchmark_module, few_dogs, capsys, name, peers):
    for peer in peers:
        pytest.importorskip(peer)
    getattr(benchmark_module("analysis_speed"), name)(few_dogs)
    assert re.search(r"for scikit.learn", capsys.readouterr().out)


def test_whole_reports(benchmark_module, few_dogs, monkeypatch, capsys):
    speed = benchmark_module("analysis_speed")
    monkeypatch.setattr(speed, "TOLERANCE", 0.02)  # with so few rows, the folds matter more
    speed.study(few_dogs, repeats=1)
    monkeypatch.setattr(speed, "usable_cpus", lambda: 0)  # keep no core busy
    speed.small_and_wide(width=16, repeats=1)
    printed = capsys.readouterr().out
    assert "18 figures" in printed and printed.count("Rerun") == 2 and "on busy cores" in printed


def test_size(benchmark_module, tmp_path, capsys):
    benchmark_module("size").main(200, 3, tmp_path, width=16)
    printed = capsys.readouterr().out
    assert printed.count(" GB") == 2 and "test accuracy, probe" in printed


def test_large_probe(benchmark_module, capsys):
    large = benchmark_module("large_probe")
    large.compare("tiny", *large.generated(2000, 4, width=32))
    converged, streamed = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out))
    assert converged > 70 and abs(converged - streamed) < 5


def test_names(benchmark_module, suite_folder):
    right = benchmark_module("names").measure(suite_folder, trials=1).loc["mean"]
    assert len(right) == 7 and right.min() > 0.8


def test_unknown_classes_and_near_copies(benchmark_module, suite_folder, capsys):
    suite = benchmark_module("suite")
    ((name, x, labels),) = suite.home_sets(suite_folder)
    figures = suite.unknown_classes(x, labels, seed=0)
    assert name == "grocery" and figures["known, learned gate"] > figures["new, learned gate"]
    suite.grocery(suite_folder)
    assert capsys.readouterr().out.count("on its test") == 2


def test_error_target(benchmark_module, suite_folder):
    pytest.importorskip("mapie")
    suite = benchmark_module("suite")
    figures = suite.error_target(*next(suite.home_sets(suite_folder))[1:], seed=0)
    assert (
        figures["lastlayer automatic"] > 0.5
        and figures["lastlayer wrong"] < 0.1
        and "MAPIE wrong" in figures
    )


def test_suspects(benchmark_module, few_dogs, capsys):
    suspects = benchmark_module("suspects")
    suspects.main(few_dogs, finders=[suspects.lastlayer])
    recalls = re.findall(r"recall ([\d.]+)%", capsys.readouterr().out)
    assert len(recalls) == 3 and float(recalls[0]) > 50


def test_suspects_peer(benchmark_module, few_dogs, capsys):
    pytest.importorskip("cleanlab")
    benchmark_module("suspects").main(few_dogs)
    assert capsys.readouterr().out.count("cleanlab: precision") == 3


def test_audit(benchmark_module, suite_folder, monkeypatch):
    audit = benchmark_module("audit")
    monkeypatch.setattr(audit, "ANSWER_COUNTS", [100])
    simulated = audit.simulated(runs=400)
    kept, broken = (simulated[f"{verdict} %"].tolist() for verdict in ("kept", "broken"))
    assert kept[0] == broken[-1] == 100 and not simulated["undecided %"].any()
    assert 0 < broken[2] < 7 and 0 < kept[3] < 7  # false verdicts, at the target and just above it
    assert audit.on_real_shifts(suite_folder / "convnext.npy", runs=2)["automatic"].item() > 0


def test_backbones(benchmark_module, checkpoint, tmp_path, monkeypatch, capsys):
    backbones = benchmark_module("backbones")
    monkeypatch.setattr(backbones, "SHORT_NAMES", [TINY_MODEL])
    for name in ("extract", "load_backbone"):
        monkeypatch.setattr(
            backbones, name, partial(getattr(backbones, name), checkpoint=checkpoint)
        )
    backbones.main(tmp_path, write_photos(tmp_path / "photos", each=8))
    assert re.search(rf"CPU ms a photo.*\n{TINY_MODEL} +onnx", capsys.readouterr().out)


def test_maps(benchmark_module, tiny, tmp_path, capsys):
    """The animal fills every photo, so the whole map is on it."""
    home, away = write_photos(tmp_path / "home", each=8), write_photos(tmp_path / "away", seed=50)
    assert not run("extract", home, away, *tiny, "--out", tmp_path / "pets.h5")
    (outlines := away / "annotations" / "trimaps").mkdir(parents=True)
    for photo in away.glob("red/*"):
        Image.new("L", (64, 48), 1).save(outlines / f"{photo.stem}.png")
    benchmark_module("maps").main(away, tmp_path / "pets.h5")
    assert "peak on the animal 100" in capsys.readouterr().out


def test_half_precision(benchmark_module, checkpoint, tmp_path, monkeypatch, capsys):
    half = benchmark_module("half_precision")
    monkeypatch.setattr(half, "extract", partial(half.extract, checkpoint=checkpoint))
    half.main(tmp_path, write_photos(tmp_path / "photos", each=6), [TINY_MODEL])
    assert "of 12 photos, 12 get the same label" in capsys.readouterr().out


def test_middle_layers(benchmark_module, monkeypatch, tmp_path, checkpoint, capsys):
    benchmark = benchmark_module("middle_layers")
    tiny = partial(benchmark.extract, model=TINY_MODEL, checkpoint=checkpoint, view=["size=32"])
    monkeypatch.setattr(benchmark, "extract", tiny)
    monkeypatch.setattr(benchmark, "GIVEN", 20)
    benchmark.main(tmp_path / "caches", [write_photos(tmp_path / "colours", each=15)], 5)
    accuracies = re.findall(r"colours +([\d.]+)", capsys.readouterr().out)
    assert len(accuracies) == 2 and min(map(float, accuracies)) > 80


def test_faster_backbones(benchmark_module, monkeypatch, tmp_path, checkpoint, capsys):
    benchmark = benchmark_module("faster_backbones")
    tiny = {"model": TINY_MODEL, "checkpoint": checkpoint, "trained_with": "size=32"}
    monkeypatch.setattr(benchmark, "CHOICES", {"tiny": tiny})
    monkeypatch.setattr(benchmark_module("middle_layers"), "GIVEN", 20)
    benchmark.main(tmp_path / "caches", write_photos(tmp_path / "colours", each=15))
    accuracies = re.findall(r"tiny +[\d.]+ +([\d.]+)", capsys.readouterr().out)
    assert len(accuracies) == 2 and min(map(float, accuracies)) > 80


@pytest.mark.real
def test_waiting(benchmark_module, monkeypatch, tmp_path, browser, capsys):
    benchmark = benchmark_module("waiting")
    monkeypatch.setattr(benchmark, "SECONDS_A_PHOTO", 0)
    monkeypatch.setattr(benchmark, "SMALL_CACHE", 4)
    benchmark.measure(write_photos(tmp_path / "colours", each=70), tmp_path / "work", browser)
    printed = capsys.readouterr().out
    assert "To 'It can ship" in printed and len(re.findall(r": [\d.]+ s$", printed, re.M)) == 10


def test_fine_tuning(benchmark_module, monkeypatch, tmp_path):
    pytest.importorskip("fastai")
    benchmark = benchmark_module("fine_tuning")
    monkeypatch.setattr(benchmark_module("middle_layers"), "GIVEN", 32)
    monkeypatch.setattr(benchmark, "DEFAULT_MODEL", TINY_MODEL)
    untrained = partial(benchmark.vision_learner, pretrained=False)
    monkeypatch.setattr(benchmark, "vision_learner", untrained)
    photos = benchmark.draw(write_photos(tmp_path, each=20), 0)
    accuracy, seconds = benchmark.fine_tune(photos, epochs=1)
    assert photos["given"].sum() == 32 and (8 * accuracy).is_integer() and seconds > 0
