"""A comparison of backbones does not depend on their order, nor on which have middle layers."""

import json
from dataclasses import replace

import numpy as np
import pytest

from helpers import clusters, run
from lastlayer.cache import from_arrays, write_cache
from lastlayer.study import compare_caches, fit_study, open_study

X, Y = clusters(4, 50, noise=1.6)
NOISE = np.random.default_rng(5).normal(size=X.shape)


@pytest.mark.parametrize("settings", ["", "seed = 3"])
def test_either_order_gives_the_same_tests_and_names_the_labels(tmp_path, monkeypatch, settings):
    monkeypatch.chdir(tmp_path)
    write_cache(from_arrays(X + NOISE, Y, model="one"), "a.h5")
    write_cache(from_arrays(X, Y, model="two").select(np.arange(200)[::-1]), "b.h5")
    (tmp_path / "b.fixes.csv").write_text("path,label\nrow 0,1\nrow 60,2\nrow 120,\n")
    (tmp_path / "a.toml").write_text(f'cache = "a.h5"\n{settings}')
    found = []
    for files in (["a.toml", "b.h5"], ["b.h5", "a.toml"]):
        assert run("compare", *files) == 0
        results = json.loads((tmp_path / "comparison" / "results.json").read_text())
        tables = [results["tables"][name] for name in ("models", "differences", "costs")]
        found.append((tables, results["sections"]["choice"]))
    assert found[0] == found[1]
    assert "came with b.h5, and what you said of 3 photos in" in found[0][1]
    assert ("The settings are those of a.toml" in found[0][1]) == bool(settings)


def with_view(cache, **view):
    recipe = replace(cache.provenance.recipe, view=view)
    return replace(cache, provenance=replace(cache.provenance, recipe=recipe))


PLAIN = from_arrays(X + 2 * NOISE, Y)
DEEP = from_arrays(X + 2 * NOISE, Y, middle=X)


def test_a_cache_with_middle_layers_is_ranked_against_one_without(tmp_path):
    results = compare_caches(open_study(PLAIN), [DEEP], tmp_path, ["last.h5", "all.h5"]).results
    costs = {row["file"]: row["features"] for row in results["tables"]["costs"]}
    assert costs == {"last.h5": 16, "all.h5": 32}


@pytest.mark.parametrize("first", [PLAIN, DEEP], ids=["plain", "deep"])
@pytest.mark.parametrize("view", [PLAIN, DEEP], ids=["plain view", "deep view"])
def test_a_view_meets_the_model_with_the_layers_that_both_have(tmp_path, first, view):
    tables = compare_caches(open_study(first), [with_view(view, blur=0)], tmp_path).results[
        "tables"
    ]
    plain, same = tables["views"]
    with_middle, without = (fit_study(open_study(c)).held_out.correct.mean() for c in (DEEP, PLAIN))
    expected = with_middle if first is view is DEEP else without
    assert plain | {"view": "blur 0"} == same
    assert plain["accuracy"]["value"] == pytest.approx(expected, abs=(with_middle - without) / 4)


def test_two_states_of_a_cache_with_middle_layers(tmp_path):
    results = compare_caches(open_study(DEEP), [DEEP.select(np.arange(190))], tmp_path).results
    assert "190 photos that both were tested on" in results["sections"]["revisions"]
