"""`audit` on the CSV that `predict` writes, filled in as a person would."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from helpers import ROOT, clusters, make_cache, run
from lastlayer.cache import read_cache, write_cache
from lastlayer.cache.label_store import Chosen, Kind, LabelStore, Record
from lastlayer.cache.sampling import drawing_order
from lastlayer.review.audit import failure_rate
from lastlayer.serve_min.model import Model
from lastlayer.serve_min.outputs import writing_folder

STORED = ROOT / "tests/stored"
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
    def of(*tables, flags=("--json",), model=shipped[0], **saving):
        files = [tmp_path / f"{number}.csv" for number in range(len(tables))]
        for table, file in zip(tables, files, strict=True):
            if isinstance(table, str):
                file.write_text(table, "utf-8")
            else:
                table.to_csv(file, index=False, **saving)
        capsys.readouterr()
        code, printed = run("audit", model, *files, *flags), capsys.readouterr()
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


def test_checking_suspicious_rows_cannot_sway_the_verdict(audit, answers):
    order = audit(answers)["next"]
    check(answers, order[:20])
    before = audit(answers)
    check(answers, order[21:30], "teapot")
    after = audit(answers)
    for name in ("verdict", "checked", "wrong", "high", "future"):
        assert after[name] == before[name]
    assert after["next"][0] == order[20] and after["out_of_turn"] == 9
    assert after["low"] == 9 / after["automatic"]  # so many are wrong for certain


def test_the_order_is_blind_to_rows_files_and_confidence(audit, answers):
    check(answers, audit(answers)["next"][:30])
    expected, shuffled = audit(answers), answers.sample(frac=1, random_state=0)
    assert audit(shuffled[200:], shuffled[:300], answers.drop(columns="true_label")) == expected
    automatic = answers[answers["decision"] == "answer"]
    in_order = automatic["path"].iloc[drawing_order(automatic["digest"])]
    assert in_order[30:80].tolist() == expected["next"]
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


def test_daily_logs_of_one_file_name_count_each_photo_and_its_checks(audit, answers):
    check(answers, audit(answers)["next"])
    expected, renamed = audit(answers), answers.assign(path="latest.jpg", gate_score="0.5")
    found = audit(renamed[:200], renamed[200:400], renamed[400:])
    assert (found["automatic"], found["checked"]) == (expected["automatic"], 50)


def test_one_photo_has_one_true_label(audit, answers):
    refusal = audit(answers.assign(true_label="doe"), answers.assign(true_label="Cow"))
    assert re.search(r"has two true labels: see .*0.csv, line 2 and .*1.csv, line 2", refusal)


def test_a_checked_copy_at_four_decimals_counts_with_its_original(shipped, audit, answers):
    check(answers, audit(answers)["next"])
    copy = answers.assign(gate_score=answers["gate_score"].astype(float).round(4))
    expected = audit(answers) | {"drift": None}
    assert audit(shipped[1], copy) | {"drift": None} == expected
    assert audit(shipped[1], answers.drop(columns="digest")) | {"drift": None} == expected


def test_repeats_of_a_photo_count_once_and_are_said(audit, answers):
    again = pd.concat([answers[:7].assign(time=f"2031-01-0{day}T10:00:00Z") for day in (1, 2)])
    assert audit(answers, again) == audit(answers) | {"repeats": 14}
    assert "left out 14 repeated answers" in audit(answers, again, flags=())


def test_a_dash_beside_question_marks_is_no_check_and_no_class(audit, answers):
    order = audit(answers)["next"]
    check(answers, order[:9], "?")
    check(answers, order[9:10], "-")
    found = audit(answers)
    assert (found["verdict"], found["wrong"], found["next"]) == ("undecided", 0, order)
    check(answers, order[:2], "None of these")
    found = audit(answers)
    assert (found["checked"], found["wrong"], found["unknown_labels"]) == (2, 2, [])


def test_a_column_truth_gets_a_hint_and_a_decision_may_have_capitals(audit, answers):
    typed = answers.assign(decision=answers["decision"].str.capitalize())
    assert audit(typed) == audit(answers)
    hint = audit(answers.rename(columns={"true_label": "truth"}), flags=())
    assert re.search("If the column truth of .* name it true_label", hint)
    assert "If the column" not in audit(answers.assign(note="x"), flags=())


@pytest.mark.parametrize("place", [1, 8, 10])
def test_rows_that_an_old_server_adds_under_an_inserted_column_are_read(audit, answers, place):
    old = answers.drop(columns=["digest", "time", "true_label"])
    edited = old[:100].copy()
    edited.insert(place, "true_label", "")
    assert audit(edited.to_csv(index=False) + old[100:].to_csv(index=False, header=False)) == audit(
        old
    )


@pytest.mark.parametrize("kept", [5, 60, 150])
def test_a_row_that_a_full_disk_cut_short_costs_at_most_the_next_one(audit, answers, kept):
    lines = answers.assign(path="a.jpg").to_csv(index=False).splitlines(keepends=True)
    lines[300] = lines[300][:kept]
    printed = audit("".join(lines), flags=())
    assert re.search("Left out 1 damaged row of .*0.csv, from line 301", printed) or kept == 5
    assert re.search("n = 59[89]", printed)


def test_titles_and_joined_files_are_read(audit, answers):
    joined = "Answers, week 3\n\n" + "\n".join(
        part.to_csv(index=False) for part in (answers[:9], answers[9:])
    )
    assert audit(joined) == audit(answers)


def test_files_that_hold_no_answers_are_named(audit, answers, tmp_path):
    assert "0.csv holds no answer" in audit(answers[:0])
    assert "has no column 'decision'" in audit("path,label\na.jpg,doe\n")
    assert "save it as UTF-8" in audit(answers.assign(path="é.jpg"), encoding="cp1252")


def test_the_stores_word_is_later_than_the_files(audit, answers, tmp_path):
    order = audit(answers)["next"]
    check(answers, order[:3], "teapot")
    first, second, _, fourth = answers.set_index("path").loc[order[:4]].itertuples()
    LabelStore(tmp_path / "0.labels.db").add(
        [
            Record(Kind.LABEL, first.digest, first.label.lstrip("'")),
            Record(Kind.DROP, second.digest),
            Record(Kind.LABEL, fourth.digest, fourth.label.lstrip("'"), Chosen.RANDOM),
        ]
    )
    found = audit(answers)
    assert (found["checked"], found["wrong"], found["skipped"]) == (3, 1, 1)
    assert found["next"][0] == order[4]


@pytest.mark.parametrize(("count", "wrong", "verdict"), [(236, 21, "broken"), (70, 0, "kept")])
def test_with_every_answer_checked_the_error_is_exact(audit, answers, count, wrong, verdict):
    answers = answers[answers["decision"] == "answer"][:count].copy()
    check(answers, answers["path"])
    check(answers, answers["path"][:wrong], "teapot")
    found = audit(answers)
    assert found["verdict"] == verdict and found["low"] == found["high"] == wrong / count
    assert found["future"][0] < 0.05 < found["future"][1]  # which alone would be undecided


def test_skipping_the_wrong_answers_does_not_make_kept():
    random, everything = np.random.default_rng(0), np.ones(400, bool)
    skipped, none = random.random(400) < 0.1, np.zeros(400, bool)
    for checked in (100, 400):
        unknown = skipped | (np.arange(400) >= checked)
        rate = failure_rate(
            none, ~unknown, unknown, unknown, everything & (np.arange(400) < checked)
        )
        assert rate.low == 0 and rate.high >= skipped.mean()


def test_bounds_on_a_class_of_unknown_size_hold_at_every_look():
    """40 of 200 photos are of the class, and 8 of those are missed. Only automatic answers, which
    half of the class does not get, are checked."""
    random, crossed, last_bounds = np.random.default_rng(0), np.zeros(2), []
    for _ in range(40):
        photo = random.permutation(200)
        own, missed, automatic = photo < 40, photo < 8, (photo < 20) | (photo >= 50)
        may_be_missed, bounds = missed | (photo >= 50), []
        for checked in range(20, 201, 20):
            in_turn = np.arange(200) < checked
            known = in_turn & automatic
            unknowns = may_be_missed & ~known, ~may_be_missed & ~known
            rate = failure_rate(missed & known, own & ~missed & known, *unknowns, in_turn)
            bounds.append((rate.low, rate.high))
        lows, highs = np.transpose(bounds)
        crossed += lows.max() > 0.2, highs.min() < 0.2
        last_bounds.append(bounds[-1])
    assert crossed.max() <= 2 and set(last_bounds) == {(8 / 50, 8 / 20)}


def test_max_missed_is_audited_beside_max_error(shipped, audit, answers, tmp_path):
    model = shutil.copytree(shipped[0], tmp_path / "m")
    (record,) = model.glob("exports/*.json")
    fields = json.loads(record.read_text())
    fields["metadata"]["max_missed"] = {"doe": 0.05}
    record.write_text(json.dumps(fields))
    first = audit(answers, model=model)["next"]
    assert set(answers["decision"][answers["path"].isin(first)]) > {"answer"}
    answers = answers[(answers["top_label"] != "doe") | (answers.index % 30 == 0)].copy()
    automatic = answers["path"][answers["decision"] == "answer"]
    check(answers, automatic)
    assert audit(answers, model=model)["verdict"] == "kept"
    check(answers, automatic[:6], "doe")
    assert audit(answers, model=model)["verdict"] == "undecided"  # the rest may all be doe
    check(answers, set(answers["path"]) - set(automatic), "Cow")
    found = audit(answers, model=model)
    assert found["high"] < 0.05 and (found["verdict"], found["code"]) == ("broken", 1)
    assert found["max_missed"]["doe"]["wrong"] == 6
    words = audit(answers, model=model, flags=())
    assert words.startswith("Broken: the target is that at most 5% of doe photos are missed.")


def test_an_audit_outlives_the_graph_and_learnt_photos_do_not_vouch(
    shipped, audit, answers, tmp_path
):
    model, cache = shutil.copytree(shipped[0], tmp_path / "m"), shipped[0].with_name("c.h5")
    check(answers, audit(answers)["next"])
    expected = audit(answers)
    assert run("export", cache, "--max-error", 0.2, "--out", model) == 0
    assert Model(model).id != expected["model"] and audit(answers, model=model) == expected

    np.save(tmp_path / "x.npy", read_cache(cache).features[:])
    assert run("predict", model, tmp_path / "x.npy", "--csv", tmp_path / "new.csv") == 0
    found = audit(answers, (tmp_path / "new.csv").read_text(), model=model)
    assert (found["model"], found["target"]) == (Model(model).id, 0.2)
    assert found["learnt"] >= 600 and found["automatic"] <= 800 - found["learnt"]
    assert [(one["target"], one["checked"]) for one in found["earlier"]] == [(0.05, 50)]

    (model / "model.onnx").unlink()
    assert audit(answers, model=model) == expected


def test_answers_of_version_0_4_count_as_they_did_and_outlive_its_graph(shipped, audit, tmp_path):
    old = (STORED / "answers-1.csv").read_text()
    expected = audit(old, model=STORED / "model-2.onnx")
    # What version 0.4 gave
    counts = [expected[name] for name in ("automatic", "checked", "wrong", "out_of_turn")]
    assert counts == [41, 25, 1, 6] and expected["next"][:2] == ["x.npy[21]", "x.npy[29]"]
    assert expected["future"] == pytest.approx([0, 0.22340225])

    with writing_folder(model := tmp_path / "m", "export") as output:
        shutil.copy(STORED / "model-2.onnx", output.draft / "model.onnx")
    write_cache(make_cache(["ant", "bee"], each=30), tmp_path / "c.h5")
    assert run("export", tmp_path / "c.h5", "--max-error", 0.2, "--out", model) == 0
    assert audit(old, model=model) == expected

    shutil.rmtree(model / "exports")  # as if version 0.4 had replaced the graph
    found = audit(old, model=model)
    assert (found["checked"], found["wrong"], found["target"]) == (25, 1, 0.2)
    assert "no record of m-8c48096976" in audit(old, model=model, flags=())
    assert "no answer is from this model" in audit(old)  # whose classes are others


def test_stored_answers_checks_and_export_record_audit(capsys):
    assert run("audit", STORED / "export-1", STORED / "answers-2.csv", "--json") == 0
    found = json.loads(capsys.readouterr().out)
    counts = [found[name] for name in ("target", "checked", "wrong", "learnt", "repeats")]
    assert counts == [0.03, 20, 1, 5, 2] and found["drift"]["n"] == 55


@pytest.mark.parametrize(("text", "cause"), [("[]", "is damaged"), ('{"format": 2}', "upgrade")])
def test_an_export_record_that_cannot_be_read_is_named(audit, answers, tmp_path, text, cause):
    (tmp_path / "exports").mkdir()
    (tmp_path / "exports/m-0.json").write_text(text)
    assert cause in audit(answers, model=tmp_path)


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads /proc")
def test_memory_grows_by_little_more_than_each_rows_path_and_digest(shipped, tmp_path):
    for count in (20_000, 80_000):
        numbers = pd.Series(range(count))
        rows = shipped[1].iloc[numbers % 600].reset_index(drop=True)
        rows["path"], rows["digest"] = numbers.map("{}.jpg".format), numbers.map("{:064x}".format)
        rows.to_csv(tmp_path / f"{count}.csv", index=False)
    code = (
        "import sys; from lastlayer.cli.main import main\n"
        "for file in ('20000.csv', '80000.csv'):\n"
        "    main(['audit', sys.argv[1], file])\n"
        "    print(*(one for one in open('/proc/self/status') if 'VmHWM' in one))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, shipped[0]], cwd=tmp_path)
    small, large = map(int, re.findall(rb"VmHWM:\s*(\d+)", printed))
    assert 1024 * (large - small) / 60_000 < 800  # bytes a row; a table of text takes 2,000


def test_drift_comes_from_the_same_file(audit, answers):
    assert audit(answers[:150])["drift"]["drifted"] is True  # all of one class
    assert "No drift verdict" in audit(answers.drop(columns="top_label"), flags=())
    bracketed = answers.replace({"gate_score": {r"^-(.*)": r"(\1)"}}, regex=True)
    assert "No drift verdict" in audit(bracketed, flags=())
