"""The head and the gates on rows that end in columns from the middle layers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from helpers import clusters
from lastlayer import Classifier, LastLayer
from lastlayer.analysis.core.default_split import split_rows
from lastlayer.analysis.gates import METHODS
from lastlayer.analysis.gates.base import GateInputs
from lastlayer.analysis.heads.class_mix import MixFit
from lastlayer.analysis.heads.linear import LinearHead
from lastlayer.analysis.heads.probe import Probe, ProbeProblem
from lastlayer.analysis.heads.probe_tuning import _Trial, _weighted_mean, tune_probe
from lastlayer.export import export_model
from lastlayer.serve_min.model import Model

LAST, MIDDLE = 16, 200


def rows(each, telling, seed=0):
    """Only if `telling` do the middle columns show the class. They are small, as real ones are."""
    last, y = clusters(4, each, LAST, noise=2.5, seed=seed)
    signs = np.random.default_rng(0).choice([-1, 1], (4, MIDDLE))
    middle = np.random.default_rng(seed + 50).normal(size=(len(y), MIDDLE))
    middle += 0.3 * telling * signs[y]
    return np.hstack([last, 1 + middle / 1000]).astype(np.float32), y


def as_data(x, y):
    return replace(split_rows(x, y, np.arange(len(y)), 0), n_middle=x.shape[1] - LAST)


def accuracy(head, telling):
    x, y = rows(500, telling, seed=1)
    return (head.logits(x[:, : head.weight.shape[1]]).argmax(axis=1) == y).mean()


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("telling", [False, True])
def test_the_middle_is_trusted_only_where_it_helps(telling, streamed, monkeypatch):
    if streamed:
        monkeypatch.setattr("lastlayer.analysis.core.data._MAX_PROBE_ROWS", 100)
        monkeypatch.setattr("lastlayer.analysis.heads.probe_tuning._LARGE_PASSES", (2, 2))
    x, y = rows(200 if streamed else 40, telling)
    probe, without = (tune_probe(as_data(one, y)).final_fit for one in (x, x[:, :LAST]))
    gain = accuracy(probe, telling) - accuracy(without, telling)
    assert probe.middle_share == pytest.approx(float(telling), abs=0.05)
    assert gain > 0.1 if telling else abs(gain) < 0.005


def test_the_units_of_the_middle_do_not_matter():
    x, y = rows(40, True)
    rescaled = x * np.repeat([1, 1e5], [LAST, MIDDLE])
    before, after = (
        ProbeProblem(one, y, 4, n_middle=MIDDLE).solve(0.05).logits(one) for one in (x, rescaled)
    )
    assert after == pytest.approx(before, abs=0.01)


def test_two_penalties_that_nearly_tie_count_nearly_alike():
    def mean(gap):
        trials = [
            _Trial(Probe(np.full((2, 1), weight), np.zeros(2), penalty), MixFit(1, 1, loss), 400)
            for weight, penalty, loss in [(0.0, 1.0, 0.3), (1.0, 0.01, 0.3 + gap)]
        ]
        return _weighted_mean(trials)[0]

    assert mean(1e-5).weight == pytest.approx(mean(-1e-5).weight, abs=1e-3)
    assert mean(0).penalty == pytest.approx(0.1)
    assert mean(0.1).weight == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    "name", sorted(METHODS.keys() - {"vim"})
)  # ViM reads all that the head does
def test_a_gate_reads_the_middle_only_through_the_head(name):
    (x, y), queries = rows(40, True), rows(10, False, seed=2)[0]
    random = np.random.default_rng(0)
    heads = [LinearHead(random.normal(size=(n, LAST)), np.zeros(n)) for n in (4, 4, 3)]
    last, outside = x[:, :LAST], x[:30] + 1
    plain = GateInputs(last, y, last, outside[:, :LAST], 10, *heads)
    whole = GateInputs(last, y, x, outside, 10, *(h.padded(x.shape[1]) for h in heads), MIDDLE)
    gates = [METHODS[name].fit(given) for given in (plain, whole)]
    if getattr(gates[0], "floor", None):  # the length is that of the whole row
        gates = [replace(gate, floor=None) for gate in gates]
    assert gates[1].score(queries) == pytest.approx(gates[0].score(queries[:, :LAST]), abs=1e-3)


def test_a_layer_with_middle_columns_is_saved_whole(tmp_path):
    x, y = rows(20, True)
    classifier = Classifier()
    classifier.fit_split(as_data(x, y), np.arange(4))
    classifier.layer_.save(tmp_path / "layer.npz")
    asked = np.vstack([x, 100 * x])
    loaded = LastLayer.load(tmp_path / "layer.npz").answer(asked)
    assert (loaded.gate_score == classifier.layer_.answer(asked).gate_score).all()
    assert not loaded.accepted[len(x) :].any()


@pytest.mark.parametrize("gate", ["hybrid", "knn"])
def test_the_graph_skips_the_middle_and_checks_the_length_too(gate, tmp_path):
    x, y = rows(20, True)
    names = [f"feature{n}" for n in range(LAST)] + [f"middle{n}" for n in range(MIDDLE)]
    classifier = Classifier(gate=gate).fit(pd.DataFrame(x, columns=names), y)
    export_model(classifier, tmp_path / "model")
    asked = np.vstack([x, 100 * x, x / 100])
    scores = Model(tmp_path / "model").run(asked)["gate_score"]
    assert scores == pytest.approx(classifier.layer_.answer(asked).gate_score, abs=2e-3)
