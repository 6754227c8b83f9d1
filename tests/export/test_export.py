import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

onnx = pytest.importorskip("onnx")

from helpers import clusters, json_lines, make_cache, run, save_checkpoint, write_photos
from lastlayer import Classifier
from lastlayer.analysis.calibration.temperature import Temperature
from lastlayer.analysis.gates import METHODS
from lastlayer.analysis.gates.weighted_sum import WeightedSum
from lastlayer.cache import from_arrays, read_cache, write_cache
from lastlayer.export import export_model
from lastlayer.export import run as exporter
from lastlayer.export.comparison import Comparison
from lastlayer.export.trials import Trial
from lastlayer.serve_min.model import Model
from lastlayer.serve_min.runtime import onnxruntime
from lastlayer.study import Settings, fit_study, open_study
from lastlayer.study.rows.split import Role
from lastlayer.study.settings import Confidence, Gate


@pytest.mark.parametrize("method", METHODS)
def test_every_gate_gives_the_analysis_answers_in_the_graph(tmp_path, method):
    x, y = clusters(each=150, noise=1.5)
    x, y = np.concatenate([x, -x[::20]]), np.append(y, np.full(30, 9))
    logits = x @ np.concatenate([clusters(4, 1, noise=0)[0], x[:3] * -1]).T
    cache = from_arrays(x, y, logits=logits, columns={"source": np.where(y < 9, "home", "other")})
    study = open_study(
        cache, Settings(head="own", gate=Gate(method), confidence=Confidence(max_error=0.05))
    )
    assert assert_graph_is_the_analysis(study, tmp_path)["in_set"].sum() > len(x)


def degenerate(name):
    x, y = clusters(3, 30)
    split = np.array(["train", "val", "test"] * 30)
    return {
        "a class without training rows": lambda: (
            x,
            y,
            np.where((y == 2) & (split == "train"), "val", split),
        ),
        "a class with one row": lambda: (x[:61], y[:61], None),
        "three rows a class": lambda: (x[::10], y[::10], None),
        "never wrong": lambda: (x + 1e3 * np.eye(16)[y], y, None),
        "labels that mean nothing": lambda: (x, np.arange(90) % 3, None),
        "constant columns": lambda: (np.column_stack([x, np.ones(90), np.zeros(90)]), y, None),
        "wider than long": lambda: (*clusters(2, 10, 768), None),
        "tiny values": lambda: (x * 1e-4, y, None),
        "huge values": lambda: (x * 1e4, y, None),
    }[name]()


@pytest.mark.parametrize(
    "name",
    [
        *("a class without training rows", "a class with one row", "three rows a class"),
        *("never wrong", "labels that mean nothing", "constant columns", "wider than long"),
        *("tiny values", "huge values"),
    ],
)
def test_degenerate_studies_serve_what_they_report(tmp_path, name):
    x, y, split = degenerate(name)
    study = open_study(from_arrays(x, y, columns={} if split is None else {"split": split}))
    in_set, test = (
        assert_graph_is_the_analysis(study, tmp_path)["in_set"],
        study.split.has(Role.TEST),
    )
    served = fit_study(study).final_fit
    assert (in_set[test, y[test]] & served.accepted[test] != served.covered[test]).sum() <= 1


def assert_graph_is_the_analysis(study, folder):
    export_model(study, folder)
    features = study.data.features
    layer, outputs = fit_study(study).layer, Model(folder).run(features)
    expected = vars(layer.answer(features))
    assert " ".join(outputs) == "logits probabilities in_set gate_score accepted automatic"
    for name in ("logits", "probabilities", "gate_score"):
        assert outputs[name] == pytest.approx(expected[name], rel=1e-3, abs=1e-3)
    for name in ("in_set", "accepted", "automatic"):
        assert (outputs[name] != expected[name]).sum() <= 3  # rows that set a threshold
    return outputs


def test_features_in_from_report_to_a_folder_that_runs_alone(tmp_path, capsys):
    cache = make_cache(["a", "b"], each=10, outside=3)  # too few rows for any quantile
    write_cache(cache, tmp_path / "c.h5")
    np.save(tmp_path / "f.npy", cache.features)
    assert run("report", tmp_path / "c.h5", "--out", tmp_path / "r") == 0
    assert run("export", tmp_path / "c.h5", "--out", tmp_path / "m") == 0
    alone = [
        sys.executable,
        "-c",
        "import sys, runpy; sys.modules['lastlayer'] = None; runpy.run_module('serve_min')",
    ]
    printed = subprocess.check_output(
        [*alone, "predict", ".", "../f.npy", "--json"], cwd=tmp_path / "m", text=True
    )
    tops, rows = (
        [a["top"][0] for a in json_lines(printed)],
        pd.read_csv(tmp_path / "r/tables/predictions.csv"),
    )
    assert [top["label"] for top in tops] == rows["predicted"].tolist()
    assert [top["probability"] for top in tops] == pytest.approx(
        rows["confidence"].tolist(), abs=1e-5
    )
    assert "cannot support calibration" in (tmp_path / "m" / "MODEL_CARD.md").read_text()
    np.save(tmp_path / "f.npy", np.ones((2, 5)))
    assert run("predict", tmp_path / "m", tmp_path / "f.npy") == 1
    assert "rows of 16 numbers" in capsys.readouterr().err


def test_another_threshold_does_not_refit_and_gives_the_graph_of_a_fresh_fit(tmp_path, monkeypatch):
    def export(out, *options):
        assert run("export", tmp_path / "c.h5", "--out", tmp_path / out, *options) == 0
        return (tmp_path / out / "model.onnx").read_bytes()

    write_cache(make_cache(shifted=20, outside=30), tmp_path / "c.h5")
    monkeypatch.setenv("LASTLAYER_HOME", str(tmp_path / "c.h5"))  # no folder can be made there
    fresh = export("fresh", "--max-error", "0.1")
    monkeypatch.setenv("LASTLAYER_HOME", str(tmp_path / "home"))
    first = export("model")
    with monkeypatch.context() as patch:
        patch.setattr("lastlayer.analysis.heads.probe.minimise", None)
        assert export("model", "--max-error", "0.1") == fresh != first
    write_cache(make_cache(each=20), tmp_path / "c.h5", overwrite=True)
    export("model")
    assert len([*tmp_path.glob("home/latest-export/tune_probe-*")]) == 1


FAULTS = {
    "logits": lambda a: replace(a, head=replace(a.head, bias=a.head.bias + 0.01)),
    "probabilities": lambda a: replace(a, calibrator=Temperature(9.0)),
    "gate score": lambda a: replace(a, gate=WeightedSum([a.gate], [1.0], 0.1)),
    "prediction set": lambda a: replace(
        a, policy=replace(a.policy, min_set_probabilities=np.full(4, 1e-9))
    ),
    "gate decision": lambda a: replace(a, policy=replace(a.policy, gate=0.0)),
    "review decision": lambda a: replace(a, policy=replace(a.policy, min_confidence=0.9)),
}


@pytest.mark.parametrize("output", FAULTS)
def test_a_failed_check_leaves_no_model_and_an_earlier_export_intact(tmp_path, monkeypatch, output):
    study = open_study(make_cache())
    export_model(study, tmp_path / "old")
    (tmp_path / "old" / "mine.txt").write_text("keep")
    export_model(study, tmp_path / "old")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    compose = exporter.compose
    monkeypatch.setattr(
        exporter, "compose", lambda b, layer, m: compose(b, FAULTS[output](layer), m)
    )
    for name in ("old", "new"):
        with pytest.raises(ValueError, match=f"differ in the {output}"):
            export_model(study, tmp_path / name)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before
    assert before[tmp_path / "old" / "mine.txt"] == b"keep"


def test_a_users_own_files_are_not_replaced(tmp_path):
    (tmp_path / "Dockerfile").write_text("mine")
    with pytest.raises(ValueError, match="Dockerfile is not on record"):
        export_model(open_study(make_cache()), tmp_path)


def test_format_1_still_answers():
    model = Model(Path(__file__).parents[1] / "stored" / "model-1.onnx")
    answers = model.answer_features(clusters(2, 1, noise=0)[0])
    assert [answer["label"] for answer in answers] == ["ant", "bee"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    pytest.importorskip("timm")
    return write_photos(tmp_path_factory.mktemp("photos"), each=60)


def extracted(folder, photos, model, *options):
    weights = save_checkpoint(folder / "w.safetensors", model)
    assert (
        run(
            "extract",
            photos,
            "--out",
            folder / "c.h5",
            "--model",
            model,
            "--checkpoint",
            weights,
            "--view",
            "size=32",
            *options,
        )
        == 0
    )
    return folder / "c.h5"


@pytest.mark.parametrize("model", ["test_convnext", "test_resnet", "test_efficientnet", "test_vit"])
def test_architectures_export_verified_reproducibly_and_with_a_dynamic_batch(
    tmp_path, photos, model, capsys
):
    cache = extracted(tmp_path, photos, model)
    assert run("export", cache, "--out", tmp_path / "a") == 0
    assert "the cache's own float32 rows for 24 of them" in capsys.readouterr().out
    assert run("export", cache, "--out", tmp_path / "b", "--photos", photos) == 0
    assert "on 120 photos" in capsys.readouterr().out
    assert (tmp_path / "a/model.onnx").read_bytes() == (tmp_path / "b/model.onnx").read_bytes()
    graph = onnx.load(tmp_path / "a/model.onnx")
    onnx.checker.check_model(graph)
    assert (graph.ir_version, graph.opset_import[0].version) == (8, 18)
    batch, served = (
        np.random.default_rng(0).random((3, 3, 32, 32), np.float32),
        Model(tmp_path / "a"),
    )
    assert served.run(batch)["logits"][2] == pytest.approx(
        served.run(batch[2:])["logits"][0], rel=1e-3, abs=1e-3
    )
    assert run("explain", cache, photos / "red" / "0.jpg", "--out", tmp_path) == 0
    assert "red" in capsys.readouterr().out.split(": ")[1] and (tmp_path / "0.map.png").exists()
    save_checkpoint(tmp_path / "w.safetensors", model, seed=1)
    assert run("export", cache, "--out", tmp_path / "a") == 1
    assert "not the weights that made the cache" in capsys.readouterr().err


def test_int8_needs_photos_and_is_verified(tmp_path, photos, capsys, monkeypatch):
    cache = extracted(tmp_path, photos, "test_resnet")
    study = tmp_path / "s.toml"
    study.write_text(f"cache = '{cache.name}'\n[gate]\nmethod = 'max_softmax'\n")
    assert (
        run("export", study, "--out", tmp_path / "m", "--int8", "--photos", photos / "red/0.jpg")
        == 1
    )
    assert "--photos" in capsys.readouterr().err
    with monkeypatch.context() as patch:
        patch.setattr("lastlayer.export.comparison.LEAST_SAME", 1.01)
        assert run("export", study, "--out", tmp_path / "m", "--int8", "--photos", photos) == 1
    assert "changes too much" in capsys.readouterr().err and not (tmp_path / "m").exists()
    assert run("export", study, "--out", tmp_path / "m", "--int8", "--photos", photos) == 0
    assert "not of this int8 graph" in (tmp_path / "m" / "MODEL_CARD.md").read_text()
    served = Model(tmp_path / "m")
    assert served.answer((photos / "green" / "3.jpg").read_bytes())["top"][0]["label"] == "green"
    assert len(served.run(np.zeros((2, 3, 32, 32), np.float32))["logits"]) == 2
    assert (tmp_path / "m/model.onnx").stat().st_size < (
        tmp_path / "w.safetensors"
    ).stat().st_size / 2


def test_an_int8_cache_is_served_as_it_was_measured(tmp_path, photos):
    cache = read_cache(extracted(tmp_path, photos, "test_vit", "--precision", "int8"))
    study = open_study(cache)
    served = Model(export_model(study, tmp_path / "m", int8=True).graph)
    answers = served.answer([photos / path for path in cache.rows["path"]])
    measured = fit_study(study).final_fit.gate_score
    assert [one["gate"]["score"] for one in answers] == pytest.approx(measured, abs=2e-3)


def test_the_caches_own_rows_are_compared_in_any_precision(tmp_path, photos):
    cache = read_cache(extracted(tmp_path, photos, "test_resnet"))
    made = cache.provenance
    half = replace(
        cache, provenance=replace(made, recipe=replace(made.recipe, precision="bfloat16"))
    )
    said = export_model(open_study(half), tmp_path / "m").summary
    assert "the cache's own bfloat16 rows for 120 of them" in said
    assert "of the bfloat16 backbone" in (tmp_path / "m" / "MODEL_CARD.md").read_text()
    moved = [replace(source, root=tmp_path / "gone") for source in cache.sources]
    for broken, cause in [
        (replace(half, sources=moved), "none of the cache's photos was found"),
        (replace(half, features=cache.features[:][::-1]), "bfloat16 changes too much"),
        (replace(cache, features=cache.features[:][::-1]), "differ in the logits"),
    ]:
        with pytest.raises(ValueError, match=cause):
            export_model(open_study(broken), tmp_path / "n")


def test_edits_and_additions_survive_another_export_or_it_stops(tmp_path):
    export_model(open_study(make_cache()), tmp_path)
    mine = {"Dockerfile": "edited", "serve_min/auth.py": "added"}
    for name, text in mine.items():
        (tmp_path / name).write_text(text)
    before = (tmp_path / "model.onnx").read_bytes()
    other = open_study(make_cache(noise=1))
    assert "Kept your edit of Dockerfile." in export_model(other, tmp_path).summary
    assert (tmp_path / "model.onnx").read_bytes() != before
    mine["MODEL_CARD.md"] = "my notes"
    (tmp_path / "MODEL_CARD.md").write_text("my notes")
    with pytest.raises(ValueError, match=r"MODEL_CARD\.md was changed after"):
        export_model(open_study(make_cache()), tmp_path)
    assert {name: (tmp_path / name).read_text() for name in mine} == mine


def test_the_folder_is_sealed_quiet_and_names_its_gpl_code(tmp_path):
    graph = export_model(open_study(make_cache()), tmp_path).graph
    assert "ORT_DISABLE_TELEMETRY=1" in (tmp_path / "Dockerfile").read_text()
    assert "GPL" in (tmp_path / "NOTICE.txt").read_text()
    weight = fit_study(open_study(make_cache())).layer.head.weight.tobytes()
    graph.write_bytes(graph.read_bytes().replace(weight, bytes(len(weight))))
    with pytest.raises(ValueError, match="damaged"):
        Model(tmp_path)


@pytest.mark.parametrize("classes", [1, 3])
def test_a_classifier_exports_its_own_answers(tmp_path, classes):
    x, y = clusters(classes, 150, noise=1.5)
    guarded = {10: 0.03} if classes > 1 else None
    classifier = Classifier(0.1, max_missed=guarded).fit(x, 10 + y)
    export_model(classifier, tmp_path)
    new = clusters(classes, 200, noise=2, seed=1)[0]
    expected, served = classifier.answer(new), Model(tmp_path).answer_features(new)
    assert [one["decision"] for one in served] == expected.decision.tolist()
    assert [one["top"][0]["label"] for one in served] == expected.label.astype(str).tolist()
    assert expected.rivalled.any() == (classes > 1) and not expected.accepted.all()
    assert "Right on test photos" in (tmp_path / "MODEL_CARD.md").read_text()


def test_a_single_photo_a_class_exports_and_is_always_reviewed(tmp_path):
    x, y = clusters(3, 1)
    export_model(Classifier().fit(x, y), tmp_path)
    assert {one["decision"] for one in Model(tmp_path).answer_features(x + 0.1)} == {"review"}
    with pytest.raises(ValueError, match="not fitted"):
        export_model(Classifier(), tmp_path)


@pytest.mark.parametrize(("method", "stored"), [("knn", True), ("auto", False)])
def test_the_export_and_the_card_say_what_training_data_they_hold(tmp_path, method, stored):
    done = export_model(open_study(make_cache(each=30), Settings(gate=Gate(method))), tmp_path)
    for text in (done.summary, (tmp_path / "MODEL_CARD.md").read_text()):
        assert "class means" in text and ("features of 120 training photos" in text) == stored


def test_a_change_of_precision_may_not_move_the_gates_decisions():
    x, y = clusters(each=50)
    layer = Classifier().fit(x, y).layer_
    same = {name: getattr(layer.answer(x), name) for name in ("logits", "accepted")}
    refusing = same | {"accepted": np.arange(200) >= 10}
    Comparison(layer, [(Trial("a photo", x), same, x)]).check_alike("int8", "")
    with pytest.raises(ValueError, match="changes too much"):
        Comparison(layer, [(Trial("a photo", x), refusing, x)]).check_alike("int8", "")


def test_gelu_is_written_in_the_order_that_onnx_runtime_fuses(tmp_path, photos):
    graph = export_model(
        open_study(read_cache(extracted(tmp_path, photos, "test_vit"))), tmp_path / "m"
    ).graph
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(graph, options)
    written, fused = (
        {node.op_type for node in onnx.load(path).graph.node}
        for path in (graph, tmp_path / "fused.onnx")
    )
    assert "Erf" in written - fused
