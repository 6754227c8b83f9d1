"""A quick seeded part of benchmarks/promises.py."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest

from helpers import ROOT
from lastlayer.study import fit_study, measure_study

pytest.importorskip("onnx")
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "benchmarks")
    BENCHMARK = SimpleNamespace(**runpy.run_path(ROOT / "benchmarks" / "promises.py"))

INDEPENDENT = BENCHMARK.Scenario([1, 1], 2.0, lambda world: world.draw(150))
GROUPED = BENCHMARK.Scenario(
    [1, 1],
    2.0,
    lambda world: world.draw(60, 6).rename(columns={"unit": "group"}),
    {"clumping": 0.7},
)


def interval_holds(scenario, seed):
    study, world = BENCHMARK.seeded_study(scenario, seed)
    fitted, (fresh, labels) = fit_study(study), world.arrays(10_000)
    reported = measure_study(fitted).headline["test_accuracy"]
    accuracy = np.mean(fitted.layer.head.logits(fresh).argmax(axis=1) == labels)
    return reported.low <= accuracy <= reported.high


def test_the_reported_interval_holds_the_accuracy_on_fresh_rows():
    """An interval that covers 80% of the time would pass this with 2% of sets of seeds."""
    held = [interval_holds(one, seed) for one in (INDEPENDENT, GROUPED) for seed in range(60)]
    assert sum(held) >= 105


@pytest.mark.parametrize("scenario", BENCHMARK.SCENARIOS)
def test_the_exported_graph_delivers_on_fresh_rows(scenario):
    # From 30 photos, a class's acceptance moves by three points from one study to the next.
    got = BENCHMARK.promises(scenario, 16 if scenario == "rare, 1:200" else 4)
    assert abs(got["reported"] - got["accuracy"]) < 0.05
    assert got["worst class accepted"] > got["gate promise"] - 0.025
    assert got["worst class covered"] > 0.915 and got["confidence"] < 0.07
    assert got["over 5% wrong"] <= 0.25
    assert scenario != "another mix" or abs(got["source gap"]) < 0.03
