"""`audit` on the CSV that `predict` writes, filled in as a person would."""

import json

import numpy as np
import pandas as pd
import pytest

from helpers import clusters, make_cache, run
from lastlayer.cache import write_cache

CLASSES = ("007", "=1+1", "Cow", "doe")


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    """A model with a 5% target, and its answers to 600 fresh rows, as text."""
    pytest.importorskip("onnx")
    folder = tmp_path_factory.mktemp("audit")
    write_cache(make_cache(CLASSES, each=200, noise=1.6), folder / "c.h5")
    np.save(folder / "x.npy", clusters(4, 150, noise=1.6, seed=5)[0])
    assert run("export", folder / "c.h5", "--max-error", 0.05, "--out", folder / "m") == 0
    assert run("predict", folder / "m", folder / "x.npy", "--csv", folder / "a.csv") == 0
    return folder / "m", pd.read_csv(folder / "a.csv", dtype=str, keep_default_na=False)


@pytest.fixture
def answers(shipped):
    return shipped[1].assign(true_label="")


@pytest.fixture
def audit(shipped, tmp_path, capsys):
    def of(*tables, flags=("--json",), **saving):
        files = [tmp_path / f"{number}.csv" for number in range(len(tables))]
        for table, file in zip(tables, files, strict=True):
            table.to_csv(file, index=False, **saving)
        capsys.readouterr()
        code, printed = run("audit", shipped[0], *files, *flags), capsys.readouterr()
        if flags and printed.out:
            return json.loads(printed.out) | {"code": code}
        return printed.out + printed.err

    return of


def check(answers, paths, true_label=None):
    """Without a `true_label`, the answers are confirmed."""
    rows = answers["path"].isin(paths)
    answers.loc[rows, "true_label"] = true_label or answers["label"][rows]


def test_following_the_order_ends_in_kept(shipped, audit, answers):
    first = audit(shipped[1])
    assert [first[name] for name in ("verdict", "checked", "low", "high")] == ["undecided", 0, 0, 1]
    decisions = answers.set_index("path")["decision"]
    assert set(decisions) == {"answer", "review", "refuse"}
    assert decisions[first["next"]].tolist() == ["answer"] * 50
    check(answers, first["next"])
    second = audit(answers)
    assert second["verdict"] == "undecided" and second["checked"] == 50
    check(answers, second["next"])
    last = audit(answers)
    assert (last["verdict"], last["checked"], last["wrong"], last["code"]) == ("kept", 100, 0, 0)
    assert last["high"] <= 0.05 and last["drift"]["drifted"] is False


def test_labels_outside_the_classes_are_wrong_and_broken_exits_with_1(audit, answers):
    order = audit(answers)["next"]
    check(answers, order[:15])
    check(answers, order[:15:3], "teapot")
    found = audit(answers)
    assert [found[name] for name in ("verdict", "checked", "wrong", "code")] == ["broken", 15, 5, 1]
    assert found["low"] > 0.05 and "not classes: teapot" in audit(answers, flags=())


def test_checking_suspicious_rows_changes_nothing(audit, answers):
    order = audit(answers)["next"]
    check(answers, order[:20])
    before = audit(answers)
    check(answers, set(answers["path"]) - set(order[:21]), "teapot")
    after = audit(answers)
    for name in ("verdict", "checked", "wrong", "low", "high"):
        assert after[name] == before[name]
    assert after["next"] == [order[20]] and after["out_of_turn"] == after["automatic"] - 21


def test_the_order_is_blind_to_rows_files_and_confidence(audit, answers):
    check(answers, audit(answers)["next"][:30])
    expected, shuffled = audit(answers), answers.sample(frac=1, random_state=0)
    assert audit(shuffled[200:], shuffled[:300], answers.drop(columns="true_label")) == expected
    automatic = answers[answers["decision"] == "answer"]
    for values in (automatic.index.to_series(), automatic["confidence"].astype(float)):
        assert 0.38 < values.rank(pct=True)[automatic["path"].isin(expected["next"])].mean() < 0.62


def test_a_grown_log_is_sampled_anew_and_loses_no_check(audit, answers):
    old = audit(answers[:300])["next"]
    check(answers, old)
    grown = audit(answers)
    assert grown["checked"] < 10 and grown["checked"] + grown["out_of_turn"] == 50
    assert set(grown["next"][:30]) <= set(answers["path"][300:])
    check(answers, grown["next"])
    assert audit(answers)["checked"] > 80


def test_a_spreadsheets_copy_reads_like_the_original(audit, answers):
    check(answers, audit(answers)["next"], None)
    expected = audit(answers)
    saved = answers.replace({"label": {"007": "7"}})
    saved["true_label"] = answers["true_label"].replace(
        {"007": "7", "'=1+1": "=1+1", "Cow": " cow", "": "#N/A"}
    )
    for name in ("gate_score", "confidence", "top_probability"):
        saved[name] = pd.to_numeric(saved[name]).round(9)
    saved = saved.rename(columns={"true_label": "True Label", "decision": "Decision"})
    found = audit(saved, sep=";", decimal=",", encoding="utf-8-sig")
    assert found | {"drift": None} == expected | {"drift": None} and found["wrong"] == 0
    assert found["drift"]["p_value"] == expected["drift"]["p_value"]


def test_other_models_answers_are_set_aside(audit, answers):
    other = answers.assign(model="m-other", true_label="teapot")
    assert audit(other, answers) == audit(answers) | {"set_aside": 600}
    assert "no answer is from this model" in audit(other)
    assert "no column 'model'" in audit(answers.drop(columns="model"))


def test_one_name_may_be_two_photos_but_one_photo_has_one_true_label(audit, answers):
    renamed = answers.assign(path=[f"{n % 300}.jpg" for n in range(600)])
    assert audit(renamed)["automatic"] >= audit(answers)["automatic"] - 3
    refusal = audit(answers.assign(true_label="doe"), answers.assign(true_label="Cow"))
    assert "has two true labels" in refusal and "1.csv, line" in refusal


def test_a_live_log_may_have_rows_from_after_columns_were_added(shipped, answers, tmp_path, capsys):
    answers.assign(note="")[:100].to_csv(log := tmp_path / "log.csv", index=False)
    shipped[1][100:].to_csv(log, index=False, header=False, mode="a")
    assert run("audit", shipped[0], log, "--json") == 0
    assert json.loads(capsys.readouterr().out)["drift"]["n"] == 600


def test_drift_comes_from_the_same_file(audit, answers):
    assert audit(answers[:150])["drift"]["drifted"] is True  # all of one class
    assert "No drift verdict" in audit(answers.drop(columns="top_label"), flags=())
