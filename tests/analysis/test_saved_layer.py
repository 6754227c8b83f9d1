import io
import json
import pickle

import numpy as np
import pytest

from helpers import ROOT, clusters
from lastlayer import Classifier, LastLayer
from lastlayer.analysis.gates import METHODS

STORED = ROOT / "tests/stored"
X, Y = clusters(3, 60, noise=1.5)
GATES = sorted(name.replace("++", "_plus") for name in METHODS)


def assert_answers_as_in_version_0_4(layer, gate):
    expected = np.load(STORED / "layers-1-answers.npz")
    answers = layer.answer(expected["features"])
    for name in ("decision", "in_set"):
        assert (getattr(answers, name) == expected[f"{gate}.{name}"]).all()
    for name in ("probabilities", "gate_score"):
        assert getattr(answers, name) == pytest.approx(expected[f"{gate}.{name}"], abs=1e-3)


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_layer_answers_as_it_did(gate, version):
    assert_answers_as_in_version_0_4(LastLayer.load(STORED / f"layers-{version}/{gate}.npz"), gate)


def test_the_first_stored_layer_still_opens():
    far = -X[:1] + 9 * np.eye(16)[:1]
    answers = LastLayer.load(STORED / "layer-1.npz").answer(np.vstack([X, far]))
    assert (answers.label[:-1] == Y).mean() > 0.9 and answers.decision[-1] == "refuse"


@pytest.mark.parametrize("gate", GATES)
def test_a_file_names_its_arrays_and_none_of_our_modules(gate, tmp_path):
    LastLayer.load(STORED / f"layers-1/{gate}.npz").save(tmp_path / "layer.npz")
    with np.load(tmp_path / "layer.npz") as stored:
        assert stored["layer.head.weight"].shape == (3, 8)
        assert b"lastlayer" not in stored["layout"].tobytes()
    assert_answers_as_in_version_0_4(LastLayer.load(tmp_path / "layer.npz"), gate)


@pytest.mark.parametrize("gate", sorted(METHODS.keys() - {"log_odds", "blend", "learned"}))
def test_a_layer_is_saved_and_loaded_without_pickle(gate, monkeypatch):
    names, new = np.array(["ant", "bee", "cow"], object)[Y], clusters(3, 50, noise=2, seed=1)[0]
    layer, file = Classifier(0.1, gate=gate).fit(X, names).layer_, io.BytesIO()
    monkeypatch.setattr(pickle, "dump", None)
    layer.save(file)
    before, after = layer.answer(new), LastLayer.load(io.BytesIO(file.getvalue())).answer(new)
    assert all(np.array_equal(one, vars(after)[name]) for name, one in vars(before).items())


def test_other_files_are_refused(tmp_path):
    def write(name, version, layout):
        text = np.frombuffer(json.dumps(layout).encode(), np.uint8)
        np.savez(tmp_path / name, format=version, layout=text)

    (tmp_path / "text.npz").write_text("no layer")
    write("newer", 3, {})
    write("part", 2, {"kind": "temperature", "temperature": 1.0})
    write("foreign", 2, {"kind": "os.system"})
    causes = {"text": "damaged", "newer": "upgrade", "part": "no LastLayer", "foreign": "damaged"}
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            LastLayer.load(tmp_path / f"{name}.npz")
