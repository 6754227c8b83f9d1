"""The serving benchmarks still run, at a tiny size."""

import importlib
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from helpers import ROOT, clusters, write_photos


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos", each=2)


def test_serving_speed(benchmark_module, colour_model, photos, capsys):
    benchmark_module("serving_speed").serving(photos, colour_model, count=2, rounds=1)
    printed = capsys.readouterr().out
    assert printed.count("x at p95") == printed.count("for a plain loop") == 4


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_serving_memory(benchmark_module, colour_model, photos, capsys):
    benchmark_module("serving_memory").main(colour_model, photos, requests=2, scale=0.01)
    printed = capsys.readouterr().out
    assert set(re.findall(r"(\d{3}): \d", printed)) == {"200"} and "all mixed, 3" in printed


def test_scaled_decoding(benchmark_module, colour_model, photos, capsys):
    benchmark_module("scaled_decoding").main(colour_model, photos, 1)
    assert "answers changed: 0 of the 1 accepted" in capsys.readouterr().out


def test_drift(benchmark_module, tmp_path):
    pytest.importorskip("onnx")
    (home, labels), (away, away_labels) = clusters(each=60), clusters(each=15, noise=3, seed=1)
    np.save(tmp_path / "f.npy", np.concatenate([home, away]))
    roles = ["home"] * len(home) + ["shifted"] * len(away)
    index = {"set": "a", "source": roles, "role": roles, "label": [*labels, *away_labels]}
    pd.DataFrame(index).to_csv(tmp_path / "index.csv")
    table = benchmark_module("drift").measure(tmp_path / "f.npy", trials=1, batches=2)
    assert table["alarms"].tolist() == [0, 1]


def test_browser_agreement(benchmark_module, colour_model, photos, tmp_path, browser):
    """Its runtime is a stand-in that calls every photo red, which half of them are."""
    from lastlayer.export import web
    from web_runtime import stand_in

    shutil.copy(colour_model / "model.onnx", tmp_path)
    runtime = stand_in((tmp_path / "model.onnx").stat().st_size)
    web.write_site(tmp_path, runtime)
    compare = benchmark_module("browser_agreement").compare
    with ThreadPoolExecutor(1) as thread:  # Playwright allows one session a thread
        table = thread.submit(compare, tmp_path, sorted(photos.rglob("*.jpg")), "chromium").result()
    assert table["same_top_class"].tolist() == [False, False, True, True]
