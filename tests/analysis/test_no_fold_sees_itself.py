"""Over the whole fit: nothing that is fitted for a fold depends on that fold's rows.

The method makes these exceptions on purpose, and the test holds each still.

1. A fold's rows train the other folds' fits, whose held-out answers then tune this fold's penalty,
   temperature and thresholds. So in the second fit, each step is handed the first fit's results.
2. All folds share one temperature, so they take the scale of the final fit's choice of head and
   of penalties.
3. Class counts are taken from all rows: for the class mix, for which classes are rare, and for
   which `max_missed` can be proven. So labels are only swapped within the fold.
4. Groups, folds and strays are found once, from all rows.
5. Where the final fit has no cut-off, no fold has one.
6. Solvers start from what all rows give, and stop early. Here they start afresh, or converge.
"""

from dataclasses import fields, is_dataclass, replace

import numpy as np
import pytest

from helpers import clusters
from lastlayer import Classifier, analysis
from lastlayer.analysis.checks.strays import NO_STRAYS
from lastlayer.analysis.core.cross_fitting import NO_FOLD, CrossFit
from lastlayer.analysis.core.data import OwnHead
from lastlayer.analysis.core.default_split import split_rows
from lastlayer.analysis.heads import combined, probe, probe_tuning
from lastlayer.analysis.heads.class_mix import fit_mix
from lastlayer.analysis.heads.fitting import HeadKind
from lastlayer.analysis.heads.lbfgs import minimise
from lastlayer.analysis.heads.linear import LinearHead
from lastlayer.analysis.heads.probe import Probe
from lastlayer.analysis.policy.held_out import Predictions
from lastlayer.analysis.policy.risk_control import NEVER

RANDOM = np.random.default_rng


def study(with_own_head):
    """Three common classes, and a rare one so near another that its guard hits its budget."""
    x, y = clusters(4, 130, noise=1.7)
    x[y == 3] += 0.4 * (x[y == 2].mean(axis=0) - x[y == 3].mean(axis=0))
    kept = (y < 3) | (np.arange(len(y)) % 5 == 0)
    data = split_rows(x[kept].astype("f4"), y[kept], np.arange(kept.sum()), 0)
    means = np.stack([x[y == label].mean(axis=0) for label in range(4)])
    weight = (means + 0.5 * RANDOM(1).normal(size=means.shape)).astype("f4")
    own = OwnHead(LinearHead(weight, np.zeros(4, "f4")), np.arange(4))
    return replace(data, own_head=own if with_own_head else None)


def with_other_labels(data, rows):
    labels = data.labels.copy()
    labels[rows] = RANDOM(2).permutation(labels[rows])
    return replace(data, labels=labels, train_labels=labels)


def with_other_features(data, rows):
    features = data.features.copy()
    features[rows] = 3 * RANDOM(3).normal(size=features[rows].shape) + 1
    return replace(data, features=features)


def assert_alike(new, old, tolerance, path):
    if is_dataclass(old):
        for field in fields(old):
            parts = getattr(new, field.name), getattr(old, field.name)
            assert_alike(*parts, tolerance, f"{path}.{field.name}")
    elif isinstance(old, list | tuple):
        for pair in zip(new, old, strict=True):
            assert_alike(*pair, tolerance, path)
    elif isinstance(old, np.ndarray | np.number | float):
        error = np.abs(np.subtract(new, old, dtype=float))
        assert (error <= tolerance * np.abs(old) + tolerance * np.abs(old).mean()).all(), path
    else:
        assert new == old, path


def fit(data):
    classifier = Classifier(max_error=0.15, min_confidence=0, max_missed={0: 0.06})
    return classifier.fit_split(data, np.arange(4))


@pytest.fixture(autouse=True)
def exceptions(monkeypatch):
    choose_share = combined._choose_share

    def with_a_fixed_final_share(data, own_head, held_out, skill):
        share, mix = choose_share(data, own_head, held_out, skill)
        return (0.9 if len(held_out.rows) == len(data) else share), mix

    monkeypatch.setattr(combined, "_choose_share", with_a_fixed_final_share)
    monkeypatch.setattr(analysis.classifier, "stray_rows", lambda head: NO_STRAYS)
    monkeypatch.setattr(
        probe, "minimise", lambda loss, start, tolerance: minimise(loss, start, 1e-9)
    )
    monkeypatch.setattr(probe_tuning, "fit_mix", lambda *arrays, start: fit_mix(*arrays))


@pytest.mark.parametrize("change", [with_other_labels, with_other_features])
@pytest.mark.parametrize(("with_own_head", "fold"), [(False, 2), (True, 7)])
def test_nothing_fitted_for_a_fold_depends_on_its_rows(monkeypatch, change, with_own_head, fold):
    data, create, recorded, compared = study(with_own_head), CrossFit.__init__, [], set()
    rows = np.flatnonzero(data.folds == fold)

    def record(self, fits, fold_of):
        recorded.append((fits, fold_of))
        create(self, fits, fold_of)

    def compare_and_replay(self, fits, fold_of):
        old_fits, old_fold_of = recorded.pop(0)
        new, old = fits[fold_of[rows[0]]], old_fits[old_fold_of[rows[0]]]
        if isinstance(old, Predictions):  # answers to all rows, and not a fit
            create(self, fits, fold_of)
            return
        if fold_of[rows[0]] != NO_FOLD:
            # The probes descend together, and float32 limits how far.
            assert_alike(new, old, 0.02 if type(old) is Probe else 1e-3, type(old).__name__)
            compared.add(type(old).__name__)
        create(self, old_fits, old_fold_of)

    monkeypatch.setattr(CrossFit, "__init__", record)
    first = fit(data)
    monkeypatch.setattr(CrossFit, "__init__", compare_and_replay)
    second = fit(change(data, rows))

    head = "CombinedHead" if with_own_head else "TunedProbe"
    assert compared >= {head, "Calibration", "WeightedSum", "Reviews", "Cutoff", "Policy"}
    assert first.head.kind == (HeadKind.COMBINED if with_own_head else HeadKind.PROBE)
    guards = first.policy.reviews.without(fold).probabilities
    assert 0 < guards[0] < 1 and 0 < guards[3] < 1 and first.policy.served.min_confidence < NEVER
    before, after = first.policy.held_out, second.policy.held_out
    assert not recorded and after.correct[rows].mean() < before.correct[rows].mean() - 0.3
    if change is with_other_labels:
        assert (after.decision[rows] == before.decision[rows]).all()
        assert (after.confidence[rows] == before.confidence[rows]).all()
