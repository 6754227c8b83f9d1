"""What is wrong and what to do next, wherever they are told."""

import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from helpers import ROOT, clusters, make_cache, run
from lastlayer.analysis.statistics.intervals import Estimate
from lastlayer.cache import Outputs, Provenance, Recipe, from_arrays, write_cache
from lastlayer.extract.options import DEFAULT_MODEL
from lastlayer.study import fit_study, measure_study, open_study
from lastlayer.study.sections import heads, learning_curve, mistakes


def fit(features, labels):
    return fit_study(open_study(from_arrays(features, labels)))


@pytest.mark.parametrize(
    ("budget", "failure"),
    [
        ("test_accuracy = {min = 0.5}", None),
        ("test_accuracy = {min = 0.999}", "must be at least 99.9%, and is "),
        ("outside_accepted = {max = 0.1}", "no photos here can measure it"),
    ],
)
def test_a_failed_budget_is_told_everywhere_and_fails_strict(tmp_path, capsys, budget, failure):
    pytest.importorskip("onnx")
    write_cache(make_cache(["a", "b"], noise=2), tmp_path / "c.h5")
    (study := tmp_path / "s.toml").write_text(f'cache = "c.h5"\n[budgets]\n{budget}')
    assert run("report", study, "--out", tmp_path / "r", "--strict") == bool(failure)
    assert run("report", study, "--out", tmp_path / "r") == 0
    told = [capsys.readouterr().out]
    assert run("export", study, "--out", tmp_path / "m") == 0
    told += [capsys.readouterr().out, (tmp_path / "m" / "MODEL_CARD.md").read_text("utf-8")]
    told.append((tmp_path / "r" / "report.html").read_text("utf-8").partition("</header>")[0])
    for text in told:
        assert failure in text if failure else "Budget not met" not in text


def test_a_drop_elsewhere_is_a_note_and_guessing_blocks():
    def measured(cache):
        return measure_study(fit_study(open_study(cache)))

    fine = measured(make_cache(shifted=50))
    assert fine.verdict.ship and fine.notes == []
    assert "Accuracy drops by" in str(measured(make_cache(shifted=50, shifted_noise=4)).notes)
    assert "better than guessing" in measured(make_cache(noise=200)).verdict.reason


def test_the_confusion_matrix_is_scikit_learns():
    fitted = fit(*clusters(5, 30, noise=2))
    section, counts = mistakes.section(fitted), np.zeros((5, 5))
    for pair, cell in section.matrix.cells.items():
        counts[pair] = cell.total
    expected = confusion_matrix(fitted.split.labels, fitted.held_out.predicted)
    assert (counts == expected).all()
    assert section.tables[0].rows[0]["rows"] == (expected * (1 - np.eye(5))).max()


def test_a_next_step_is_given_where_its_fault_is_measured():
    def steps(features, labels):
        sections = measure_study(fit(features, labels), details=True).sections
        return " ".join(step.action for section in sections for step in section.next_steps)

    x, y = clusters(4, 100, noise=0.7)
    assert steps(x, y) == "Add outside photos. Once it is in use, check some of its answers."
    noisy = np.where(np.arange(400) % 8, y, (y + np.arange(400) // 8 % 3 + 1) % 4)
    assert "suspect labels" in steps(x, noisy)
    split_in_two = steps(x, np.where(y == 3, 3 + np.arange(400) % 2, y))
    assert "Look at 3 and 4" in split_in_two or "Look at 4 and 3" in split_in_two
    assert "Add more photos" in steps(*clusters(4, 20, width=200, noise=3.5))


@pytest.mark.parametrize(
    ("each", "device", "changed", "advised"),
    [
        (2500, "cpu", {}, True),
        (100, "cpu", {}, False),
        (2500, "cuda", {}, False),
        (2500, "cpu", {"trained_with": {"size": [144, 144]}}, False),
        (2500, "cpu", {"model": "resnet18"}, False),
    ],
)
def test_many_photos_on_a_cpu_are_told_of_the_smaller_input(each, device, changed, advised):
    provenance = Provenance(replace(Recipe(DEFAULT_MODEL), **changed), device=device)
    cache = replace(from_arrays(*clusters(4, each)), provenance=provenance)
    steps = heads.section(fit_study(open_study(cache))).next_steps
    assert any("--trained-with size=144" in step.reason for step in steps) == advised


def test_the_learning_curve_foretells_twice_the_photos():
    exact = {n: Estimate(1 - 2 / n**0.5, 0, 1, 1000) for n in (100, 200, 360)}
    assert learning_curve.accuracy_when_doubled(exact) == pytest.approx(1 - 2 / 720**0.5)
    x, y = clusters(6, 60, width=200, noise=6)
    half = fit(x[::2], y[::2])
    curve = learning_curve.learning_curve(half, half.head)
    doubled = learning_curve.accuracy_when_doubled(curve)
    real = measure_study(fit(x, y)).headline["test_accuracy"]
    assert list(curve) == [45, 90, 162] and curve[162].value + 0.03 < doubled
    assert real.low < doubled < real.high


def test_a_stored_study_file_gives_the_keys_and_columns_that_it_gave(tmp_path):
    stored = ROOT / "tests" / "stored"
    cache = make_cache(each=40, shifted=15, outside=20)
    write_cache(replace(cache, rows=cache.rows.assign(site=["n", "s"] * 120)), tmp_path / "c.h5")
    (tmp_path / "s.toml").write_bytes((stored / "study-1.toml").read_bytes())
    assert run("report", tmp_path / "s.toml", "--out", tmp_path) == 0
    then = json.loads((stored / "results-1.json").read_text())
    now = json.loads((tmp_path / "results.json").read_text())
    assert then["format"] == now["format"] and then.keys() <= now.keys()
    del then["tables"]["suspects"]  # a table without rows is left out
    for part in ("headline", "served", "tables"):
        assert then[part].keys() <= now[part].keys()
    for name, (row,) in then["tables"].items():
        assert row.keys() <= now["tables"][name][0].keys(), name


def test_it_says_why_the_own_head_is_served():
    x, y = clusters(4, 100, width=200, noise=6)
    centres = clusters(4, 1, width=200, noise=0)[0]
    layer = Outputs(list("0123"), [""] * 4, centres / 36, -(centres**2).sum(axis=1) / 72)
    fitted = fit_study(open_study(replace(from_arrays(x, y), outputs=layer)))
    assert "because training on your photos did not do" in heads.section(fitted).sentence


def test_the_card_names_small_classes_as_text():
    pytest.importorskip("onnx")
    from lastlayer.export.card import results_card

    fitted = fit_study(open_study(make_cache(["<b>", "[x](y)"], each=30)))
    card = results_card(measure_study(fitted), fitted.classifier, {}, [])
    assert r"class by class for \<b>, \[x](y)." in card
