"""The extraction benchmarks still run, at a tiny size."""

import importlib

import pytest

pytest.importorskip("timm")

from helpers import DATA, ROOT, needs_data, write_photos


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


def test_the_feed_and_its_memory(benchmark_module, tmp_path, capfd):
    speed, photos = benchmark_module("extraction_speed"), write_photos(tmp_path, each=1)
    speed.feed(photos, count=4)
    speed.memory(photos, count=10)
    printed = capfd.readouterr().out
    assert printed.count("by CPU time") == printed.count(" MB") == 2


def test_one_timm_family(benchmark_module):
    assert benchmark_module("timm_families").outcome("resnet") == ("test_resnet", "")


@pytest.mark.real
@needs_data("sample")
def test_those_with_real_weights(benchmark_module, tmp_path, capsys):
    speed, photos = benchmark_module("extraction_speed"), write_photos(tmp_path / "p", each=6)
    speed.extraction(photos, count=2)
    speed.siglip2(DATA / "sample" / "oxford" / "images", count=2)
    benchmark_module("half_precision").main(tmp_path, photos, ["mobilenet"])
    printed = capsys.readouterr().out
    assert printed.count("by CPU time") == 4 and "get the same label" in printed
