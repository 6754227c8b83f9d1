"""What says "Not yet", and that the step which it names clears it."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

from helpers import clusters, make_cache, run
from lastlayer.cache import from_arrays, write_cache
from lastlayer.study import Settings, fit_study, judge, measure_study, open_study

TARGET = {"max_error": 0.05}
X, Y = clusters(4, 100, noise=1.0)


def fit(cache, **settings):
    return fit_study(open_study(cache, Settings(**settings)))


def with_sources(*more):
    """more: each source's name, features and labels."""
    names, features, labels = zip(("home", X, Y), *more, strict=True)
    columns = {"source": np.repeat(names, [len(one) for one in labels])}
    return from_arrays(np.vstack(features), np.concatenate(labels).astype(str), columns=columns)


AWAY, AWAY_LABELS = clusters(4, 60, noise=0.7, seed=1)
SITE = "site", AWAY + 3, AWAY_LABELS
CASES = {
    "learn_from": (with_sources(SITE), {}),
    "max_outside": (with_sources(("things", AWAY, ["thing"] * 240)), {}),
    "max_missed": (from_arrays(X, Y), {"confidence": {"max_missed": {"1": 0.001}}}),
    "remake": (make_cache(own=["ant", "bee", "cow", "doe"], split=["test"] * 480), {}),
}


@pytest.mark.parametrize("key", CASES)
def test_the_line_that_a_step_names_clears_the_verdict(tmp_path, key):
    cache, settings = CASES[key]
    verdict = judge(fit(cache, **settings))
    line, table = re.search(r"set (\w+ = .+) under (\[\w+\])", verdict.step).groups()
    assert verdict.answer == "Not yet." and line.startswith(key)
    write_cache(cache, tmp_path / "c.h5")
    (tmp_path / "s.toml").write_text(f'cache = "c.h5"\n{table}\n{line}')
    assert judge(fit_study(open_study(tmp_path / "s.toml"))).ship


def test_a_poor_model_is_told_a_target_that_it_can_keep():
    cache = make_cache(each=200, noise=2.6)
    target = re.search(r"--max-error ([\d.]+\d)", judge(fit(cache)).step)[1]
    assert judge(fit(cache, confidence={"max_error": float(target)})).ship


def test_learn_from_is_advised_beside_the_sources_that_it_has_and_not_once_it_is_set():
    cache = with_sources(SITE, ("shop", -3 * np.roll(AWAY, 3, axis=1), AWAY_LABELS))
    steps = [one.step for one in judge(fit(cache, roles={"learn_from": ["shop"]})).blockers]
    assert 'learn_from = ["shop", "site"]' in str(steps)
    both = measure_study(fit(cache, roles={"learn_from": ["shop", "site"]}), details=True)
    assert "learn_from" not in str([both.verdict, both.notes, both.next_steps])


def test_wrong_labels_lead_to_a_second_look_and_few_labels_to_more(tmp_path):
    x, y = clusters(4, 60, noise=0.6)
    slipped = np.where(np.arange(240) % 12, y, (y + np.arange(240) // 12 % 3 + 1) % 4)
    write_cache(from_arrays(x, slipped), tmp_path / "c.h5")
    study = open_study(tmp_path / "c.h5", Settings(confidence=TARGET))
    verdict = judge(fit_study(study))
    assert verdict.step.startswith("Mending a few wrong labels")
    assert "lastlayer label" in verdict.command
    assert judge(fit(from_arrays(x, y), confidence=TARGET)).ship
    few = judge(fit(from_arrays(x[::8], y[::8]), confidence=TARGET))
    assert "more labelled photos" in few.step


def test_a_flawless_model_ships():
    fitted = fit(from_arrays(*clusters(3, 75, noise=0.2)), confidence=TARGET)
    assert fitted.held_out.correct.all() and judge(fitted).answer == "Yes."


def test_a_newly_found_class_is_a_note():
    x, y = clusters(3, 100, noise=0.4)
    results = measure_study(fit(from_arrays(x[:201], y[:201]), confidence=TARGET))
    assert results.verdict.ship and "count as wrong: 2" in str(results.notes)


def test_a_level_that_cannot_be_promised_blocks_only_if_it_was_asked_for():
    cache = make_cache(["a", "b"], each=15, noise=0.2)
    default = measure_study(fit(cache))
    assert default.verdict.ship and "not the 98% asked for" in str(default.notes)
    assert "not the 99% asked for" in judge(fit(cache, gate={"accept": 0.99})).reason


def test_strict_and_results_follow_the_verdict_and_notices_are_notes(tmp_path, capsys):
    write_cache(make_cache(["a", "b"], each=15, noise=0.2), tmp_path / "c.h5")
    (tmp_path / "other.fixes.csv").write_text("path,label\nrow 0,b\n")
    for options, ship in [((), True), (("--max-error", 0.01), False)]:
        code = run("report", tmp_path / "c.h5", "--out", tmp_path / "r", "--strict", *options)
        results = json.loads((tmp_path / "r" / "results.json").read_text())
        assert results["verdict"]["ship"] == ship == (code == 0) == (not results["warnings"])
        assert bool(results["verdict"]["step"]) != ship
        assert "other.fixes.csv" in results["notes"][0]
        assert "other.fixes.csv has labels" in capsys.readouterr().out


def test_a_cache_from_photos_without_middle_layers_is_told_so():
    cache = from_arrays(X, Y)
    photos = replace(cache, provenance=replace(cache.provenance, versions={"timm": "1.0"}))
    caches = cache, photos, replace(photos, middle=X[:, :2].astype(np.float32))
    told = ["middle layers" in str(measure_study(fit(one)).notices) for one in caches]
    assert told == [False, True, False]


def test_a_pile_with_a_few_labels_is_told_to_label_more_and_noise_to_change_backbone():
    x, y = clusters(4, 60, noise=200)
    pile = judge(fit(from_arrays(x, np.where(np.arange(240) % 20, "", y.astype(str)))))
    assert "guessing" in pile.reason and pile.step == "Label more photos."
    assert "another backbone" in judge(fit(from_arrays(x, y))).step


def test_runs_are_named_where_they_keep_a_model_from_beating_guessing():
    rng = np.random.default_rng(0)
    x = np.repeat(rng.normal(size=(12, 32)), 25, axis=0) + 0.5 * rng.normal(size=(300, 32))
    cache = make_cache(["a", "b"], each=150)
    cache = replace(cache, features=x.astype(np.float32))
    verdict = judge(fit(cache))
    assert "guessing" in verdict.reason and "near_copies = false" in verdict.step
    assert judge(fit(cache, splits={"near_copies": False})).ship


def test_a_level_that_falls_short_is_one_figure_everywhere():
    results = measure_study(fit(make_cache(["a", "b"], each=24, noise=0.2)))
    assert "promise to accept 97.9%" in str(results.notes)
    assert "set to accept 97.9%" in str(results.sections)
