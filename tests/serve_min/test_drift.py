import csv
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from helpers import ROOT, clusters, run
from lastlayer.cache import from_arrays
from lastlayer.serve_min.answer_table import drift_of_rows
from lastlayer.serve_min.drift import Readings, Reference, detect_drift
from lastlayer.serve_min.model import Model
from lastlayer.study import open_study
from lastlayer.study.drift_reference import drift_reference, reference_rows
from lastlayer.study.fitted import fit_study
from lastlayer.study.sections.drift import section as drift_section

CLASSES = ["ant", "bee", "cow", "doe"]


def readings(count, seed, outside=0.0, sure=0.0, mix=None, burst=1):
    random = np.random.default_rng(seed)
    score, logit = np.repeat(random.normal(size=(2, count // burst)), burst, axis=1)
    predicted = np.repeat(random.choice(4, count // burst, p=mix), burst)
    confidence = 1 / (1 + np.exp(-logit - sure))
    return Readings(score + outside, score + outside < 2, confidence, predicted)


def verdict(known, batch, burst=1):
    reference = Reference(known, np.arange(len(known.predicted)) // burst, burst)
    return detect_drift(reference, batch, CLASSES)


def moved(drift):
    return {signal.name for signal in drift.signals if signal.moved}


def test_p_values_are_those_of_the_textbook_tests():
    known = readings(1000, 0)
    batch = readings(300, 2, outside=0.13, sure=-0.13, mix=[0.31, 0.25, 0.22, 0.22])
    counts = [np.bincount(side.predicted) for side in (known, batch)]
    refused = [(~side.accepted).sum() for side in (known, batch)]
    chances = [stats.binom.pmf(np.arange(n + 1), n, sum(refused) / 1300) for n in (1000, 300)]
    rises = 10 * np.arange(301) - 3 * np.arange(1001)[:, None] >= 10 * refused[1] - 3 * refused[0]
    expected = {
        "gate_score": stats.mannwhitneyu(batch.gate_score, known.gate_score, True, "greater")[1],
        "refused": chances[0] @ rises @ chances[1],
        "confidence": stats.mannwhitneyu(batch.confidence, known.confidence, True, "less")[1],
        "class_mix": stats.chi2_contingency(counts).pvalue,
    }
    for signal in verdict(known, batch).signals:
        p = expected[signal.name]
        assert 1e-4 < p < 0.25, signal.name
        assert signal.p_value / 4 == pytest.approx(p, abs=4 * np.sqrt(p / 5000)), signal.name


@pytest.mark.parametrize(
    ("change", "signals"),
    [
        ({"outside": 2}, {"gate_score", "refused"}),
        ({"sure": -1}, {"confidence"}),
        ({"mix": [0.7, 0.1, 0.1, 0.1]}, {"class_mix"}),
        ({"outside": -1, "sure": 1}, set()),
    ],
)
def test_it_says_what_moved_and_takes_no_improvement_for_drift(change, signals):
    assert moved(verdict(readings(500, 0), readings(50, 1, **change))) == signals


def test_a_few_strangers_are_noticed_and_come_first():
    batch = readings(50, 1)
    batch.gate_score[:8], batch.accepted[:8], batch.confidence[:8] = 9, False, 0.05
    drift = verdict(readings(500, 0), batch)
    assert "refused" in moved(drift) and set(drift.label_first[:8]) == set(range(8))


def test_bursts_raise_no_false_alarms():
    pairs = [(readings(500, n, burst=10), readings(50, n + 99, burst=10)) for n in range(30)]
    assert sum(verdict(*pair, burst=10).drifted for pair in pairs) <= 1
    assert sum(verdict(*pair).drifted for pair in pairs) > 10


def test_the_exported_folder_and_the_report_give_one_verdict(tmp_path, capsys):
    export_model = pytest.importorskip("lastlayer.export").export_model
    x, y = clusters(each=100)
    batches = {"same": clusters(each=15, seed=5)[0], "noisy": clusters(each=15, noise=2, seed=6)[0]}
    cache = from_arrays(
        np.concatenate([x, *batches.values()]),
        [CLASSES[n] for n in y] + [None] * 120,
        columns={"source": ["home"] * 400 + ["same"] * 60 + ["noisy"] * 60},
    )
    study = open_study(cache)
    export_model(study, tmp_path)
    summary, _, first = drift_section(fit_study(study)).tables
    for row in summary.rows:
        np.save(tmp_path / "f.npy", batches[row["source"]])
        call = [sys.executable, "-m", "serve_min", "drift", ".", "f.npy", "--json"]
        printed = json.loads(subprocess.check_output(call, cwd=tmp_path))
        assert (printed["drifted"], printed["n"]) == (row["source"] == "noisy", 60)
        assert (printed["drifted"], printed["p_value"]) == (row["drifted"], row["p_value"])
    assert printed["label_first"] == [f"f.npy[{row['row'] - 460}]" for row in first.rows]
    assert run("drift", tmp_path, tmp_path / "f.npy") == 0
    assert "the median gate score is" in capsys.readouterr().out
    assert run("drift", tmp_path, tmp_path / "Dockerfile") == 1
    assert "none of the inputs" in capsys.readouterr().err


def test_the_reference_is_bounded_out_of_sample_and_knows_its_groups():
    x, y = clusters(each=2000)
    fitted = fit_study(open_study(from_arrays(x, y, columns={"group": np.arange(8000) // 4})))
    reference = drift_reference(fitted.held_out, reference_rows(fitted.split))
    assert len(reference.units) == 2000 and reference.unit_size == pytest.approx(4)
    assert np.isin(
        reference.readings.gate_score, [float(f"{s:.6g}") for s in fitted.held_out.gate_score]
    ).all()


def test_predicts_table_gives_the_verdict_of_the_photos(tmp_path, capsys):
    stored, features = ROOT / "tests/stored/model-2.onnx", tmp_path / "f.npy"
    np.save(features, np.random.default_rng(0).random((300, 16)))
    assert run("drift", stored, features, "--json") == 0
    printed, model = json.loads(capsys.readouterr().out), Model(stored)
    assert run("predict", stored, features, "--csv", tmp_path / "a.csv") == 0
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert any(row["decision"] == "refuse" for row in rows)
    drift, first = drift_of_rows(model.metadata, [{"path": "a", "error": "unreadable"}, *rows])
    assert drift.to_json() | {"label_first": first} == printed
    with pytest.raises(ValueError, match="lacks one"):
        drift_of_rows(model.metadata, [rows[0] | {"gate_score": ""}])
    model.metadata["reference"] = None
    with pytest.raises(ValueError, match="too few labels"):
        drift_of_rows(model.metadata, rows)


def test_a_single_class_drifts_by_its_gate_alone():
    known, same, far = (
        replace(readings(n, seed, outside, mix=[1, 0, 0, 0]), confidence=np.ones(n))
        for n, seed, outside in [(500, 0, 0), (50, 1, 0), (50, 1, 2)]
    )
    reference = Reference(known, np.arange(500), 1)
    assert not detect_drift(reference, same, ["good"]).drifted
    assert moved(detect_drift(reference, far, ["good"])) == {"gate_score", "refused"}


def test_format_1_is_told_to_export_again(tmp_path, capsys):
    assert run("drift", ROOT / "tests/stored/model-1.onnx", tmp_path / "f.npy") == 1
    assert "export it again" in capsys.readouterr().err
