import csv
import io
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from awkward_photos import READABLE
from helpers import ROOT, SPEC, clusters, encoded, json_lines, make_cache, picture, run
from lastlayer import Classifier
from lastlayer.analysis.policy.rule import ACCEPT_ALL
from lastlayer.serve_min import batches
from lastlayer.serve_min.errors import PhotoError, ServingError
from lastlayer.serve_min.model import Model
from lastlayer.serve_min.pixels import preprocess
from lastlayer.study import Settings, fit_study, open_study
from lastlayer.study.settings import Confidence

GREEN = encoded(picture("green", 77))


def test_decisions_reach_words_json_and_a_safe_csv(tmp_path, capsys):
    export_model = pytest.importorskip("lastlayer.export").export_model
    cache = make_cache(["=1+1", "@b", "cow", "-d"], outside=20)
    study = open_study(cache, Settings(confidence=Confidence(max_error=0.1)))
    export_model(study, tmp_path / "m")
    np.save(tmp_path / "f.npy", features := cache.features[:] * 1.01)  # off the thresholds
    answers = fit_study(study).layer.answer(features)
    expected = np.select([answers.automatic, answers.accepted], ["answer", "review"], "refuse")
    assert set(expected) == {"answer", "review", "refuse"}
    call = "predict", tmp_path / "m", tmp_path / "f.npy"
    assert run(*call, "--json", "--csv", tmp_path / "a.csv") == 0
    printed = json_lines(capsys.readouterr().out)
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [a["decision"] for a in printed] == [row["decision"] for row in rows] == list(expected)
    assert {row["label"] for row in rows} == {"'=1+1", "'@b", "cow", "'-d", ""}
    assert not any(row["prediction_set"].startswith(("=", "@", "-")) for row in rows)
    assert [float(row["gate_score"]) for row in rows] == [a["gate"]["score"] for a in printed]
    assert run(*call) == 0
    assert capsys.readouterr().out.count("for review") == (expected == "review").sum()


def test_csv_lists_a_bad_photo_shows_progress_and_replaces_no_photo(
    colour_model, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(batches, "_PROGRESS_SECONDS", 0)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "=a.jpg").write_bytes(b"")
    (tmp_path / "b.jpg").write_bytes(GREEN)
    assert run("predict", colour_model, ".", "--csv", "out.csv") == 1
    bad, good = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert (bad["path"], bad["error"], good["label"]) == ("'=a.jpg", "the file is empty", "green")
    printed = capsys.readouterr()
    assert printed.out == "Wrote out.csv: 1 answer, 1 unreadable\n" and "2 of 2" in printed.err
    assert run("predict", colour_model, "--csv", "b.jpg", "=a.jpg") == 1
    assert (tmp_path / "b.jpg").read_bytes() == GREEN


def test_answer_takes_a_path_bytes_an_image_or_a_list(colour_model, tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(GREEN)
    model = Model(colour_model)
    forms = [path, str(path), bytearray(GREEN), Image.open(io.BytesIO(GREEN))]
    assert model.answer(forms) == [model.answer(one) for one in forms] == [model.answer(GREEN)] * 4
    with pytest.raises(PhotoError, match=r"gone\.jpg: No such file"):
        model.answer([path, tmp_path / "gone.jpg"])
    with pytest.raises(ServingError, match="not dict"):
        model.answer({})


def test_answer_takes_an_array_as_it_takes_the_same_pixels_in_a_png(colour_model):
    model, rgb = Model(colour_model), np.asarray(picture("green", 77))
    grey = rgb[..., 1]
    for array in (rgb, rgb[:, ::-1], np.dstack([rgb, grey]), grey, grey.astype(np.uint16) * 16):
        assert model.answer(array) == model.answer(encoded(Image.fromarray(array), "PNG"))
    assert model.answer(grey[..., None]) == model.answer(grey)
    for array in (rgb / 255, rgb.transpose(2, 0, 1), rgb[None], grey / 255, grey[0]):
        with pytest.raises(PhotoError, match="uint8 RGB"):
            model.answer(array)
    with pytest.raises(PhotoError, match="no pixels"):
        model.answer(rgb[:0])


def test_a_bad_row_of_features_is_named_and_costs_no_other(tmp_path, capsys):
    stored, rows = ROOT / "tests/stored/model-2.onnx", np.random.default_rng(0).random((600, 16))
    expected = Model(stored).answer_features(rows)
    assert Model(stored).answer(rows[0])["top"][0] == pytest.approx(expected[0]["top"][0])
    rows[300, 2] = np.nan
    np.save(tmp_path / "f.npy", np.asfortranarray(rows))
    assert run("predict", stored, tmp_path / "f.npy", "--json") == 1
    printed = json_lines(capsys.readouterr().out)
    assert [one["path"] for one in printed] == [f"{tmp_path}/f.npy[{n}]" for n in range(600)]
    assert "NaN" in printed.pop(300)["error"] and expected.pop(300)
    assert [one["label"] for one in printed] == [one["label"] for one in expected]


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads /proc")
@pytest.mark.parametrize("command", [["predict", "--csv", "a.csv"], ["drift"]], ids=lambda c: c[0])
def test_memory_does_not_grow_with_the_rows(tmp_path, command):
    code = (
        "import sys; from lastlayer.cli.main import main\n"
        "from lastlayer.serve_min import answer_table; answer_table._DRIFT_SAMPLE = 1000\n"
        "main(sys.argv[1:]); print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    call, peaks = [sys.executable, "-c", code, *command, ROOT / "tests/stored/model-2.onnx"], []
    # The second file has 5 MB more. Both are larger than the 2 MB that Linux may map at once.
    for rows in (20_000, 60_000):
        np.save(tmp_path / "f.npy", np.random.default_rng(0).random((rows, 16)))
        printed = subprocess.check_output([*call, "f.npy"], cwd=tmp_path, text=True)
        assert f"n = {rows:,}" in printed or (tmp_path / "a.csv").read_text().count("\n") > rows
        peaks.append(1024 * int(printed.split()[-1]))
    assert peaks[1] - peaks[0] < 3e6


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", READABLE)
def test_an_image_follows_the_rules_of_its_file(name):
    data = READABLE[name][0]
    image = Image.open(io.BytesIO(data))
    assert np.array_equal(preprocess(image, SPEC), preprocess(data, SPEC))
    assert image.tobytes() == Image.open(io.BytesIO(data)).tobytes()  # left as it was


def test_format_1_answers_with_a_decision():
    model = Model(ROOT / "tests/stored/model-1.onnx")
    known = make_cache(["ant", "bee"], each=1, noise=1e-3).features[:]
    answers = model.answer_features(
        np.concatenate([known, np.random.default_rng(0).normal(size=(4, 16))[3:]])
    )
    assert [answer["decision"] for answer in answers] == ["answer", "answer", "refuse"]


def test_a_stored_format_2_model_decides_and_finds_drift(tmp_path, capsys):
    stored, x = ROOT / "tests/stored/model-2.onnx", make_cache(["ant", "bee"], each=25).features[:]
    between = (x[:25] + x[25:]) / 2
    answers = Model(stored).answer_features(np.concatenate([x, between, np.eye(16)]))
    assert {answer["decision"] for answer in answers} == {"answer", "review", "refuse"}
    for features in (x, between):
        np.save(tmp_path / "f.npy", features)
        assert run("drift", stored, tmp_path / "f.npy", "--json") == 0
    assert [one["drifted"] for one in json_lines(capsys.readouterr().out)] == [False, True]


def saved(layer, folder, **metadata):
    onnx = pytest.importorskip("onnx")
    from lastlayer.export.graph import compose

    metadata |= {"format": 2, "classes": list(map(str, layer.classes)), "preprocessing": None}
    onnx.save(compose(None, layer, metadata), folder / "model.onnx")


def test_a_single_class_is_answered_without_a_percentage(tmp_path, capsys):
    known = np.random.default_rng(0).normal(3, size=(300, 8))
    layer = Classifier().fit(known, ["good"] * 300).layer_
    saved(layer, tmp_path, threshold=layer.policy.gate)
    np.save(tmp_path / "f.npy", [known.mean(axis=0), -known[0]])
    assert run("predict", tmp_path, tmp_path / "f.npy") == 0
    answered, refused = capsys.readouterr().out.splitlines()
    assert answered.endswith("[0]: good") and "refused (gate score" in refused


def test_a_model_of_no_labels_says_that_it_reviews_everything(tmp_path, capsys):
    features, labels = clusters()
    layer = Classifier().fit(features, labels).layer_
    layer = replace(layer, policy=replace(layer.policy, gate=ACCEPT_ALL, min_confidence=2.0))
    saved(layer, tmp_path, threshold=None, min_confidence=2, reference=None)
    np.save(tmp_path / "f.npy", [features[0], -9 * features[0]])
    assert run("predict", tmp_path, tmp_path / "f.npy") == 0
    printed = capsys.readouterr()
    assert printed.out.count("for review") == 2 and "a person checks each" in printed.err
    model = Model(tmp_path)
    assert model.about()["reviews_everything"]
    assert model.answer(features[0])["gate"]["threshold"] is None
    assert run("drift", tmp_path, tmp_path / "f.npy") == 1
    assert "too few labels" in capsys.readouterr().err
