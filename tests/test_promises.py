"""A quick seeded part of benchmarks/promises.py."""

import runpy

import pytest

from helpers import ROOT

pytest.importorskip("onnx")
BENCHMARK = runpy.run_path(ROOT / "benchmarks" / "promises.py")


@pytest.mark.parametrize("scenario", BENCHMARK["SCENARIOS"])
def test_the_exported_graph_delivers_on_fresh_rows(scenario):
    got = BENCHMARK["promises"](scenario, 4)
    assert abs(got["reported"] - got["accuracy"]) < 0.05 and got["held"] >= 0.5
    assert got["worst class accepted"] > got["gate promise"] - 0.025
    assert got["worst class covered"] > 0.915 and got["confidence"] < 0.07
    assert got["over 5% wrong"] <= 0.25
    assert scenario != "another mix" or abs(got["source gap"]) < 0.03
