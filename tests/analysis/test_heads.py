import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import scale

from helpers import clusters
from lastlayer.analysis import fit_probe, fit_ridge, probe_path
from lastlayer.analysis.heads.probe import PENALTIES, ProbeProblem


def oracle(x, y, penalty, smoothing=0.0):
    """A smoothed label is the row once for each class, weighted by that class's target."""
    y, k = np.unique(y, return_inverse=True)[1], len(np.unique(y))
    targets = (1 - smoothing) * np.eye(k)[y] + smoothing / k
    weights = targets / (k * np.bincount(y)[y, None])
    model = LogisticRegression(C=1 / penalty, tol=1e-9, max_iter=5000)
    model.fit(np.repeat(scale(x), k, axis=0), np.tile(range(k), len(y)), weights.ravel())
    return model.predict_proba(scale(x))


@pytest.mark.parametrize(("each", "width"), [(80, 12), (8, 100)])
def test_path_reaches_scikit_learns_optimum_on_unbalanced_classes(each, width):
    x, y = clusters(4, each, width, noise=3)
    x, y = x[each * 3 // 4 :] * np.linspace(1, 5, width) + 7, y[each * 3 // 4 :]
    for penalty, probe in zip(PENALTIES, probe_path(x, y), strict=True):
        assert softmax(probe.logits(x), axis=1) == pytest.approx(oracle(x, y, penalty), abs=0.02)


def test_weights_and_warm_starts():
    x, y = clusters(noise=3)
    weights = (np.arange(len(y)) % 3 > 0).astype(float)
    problem = ProbeProblem(x, y, None, smoothing=0)
    problem.start_from(fit_probe(x, y, 1.0))
    warm = softmax(problem.solve(1e-4, weights, tolerance=1e-4).logits(x), axis=1)
    without = softmax(fit_probe(x[weights > 0], y[weights > 0], 1e-4).logits(x), axis=1)
    assert warm == pytest.approx(without, abs=0.02)


@pytest.mark.parametrize("outlier", [1, 100])
def test_a_subsets_probe_is_that_of_its_rows_alone(outlier):
    """Both lack the outlier. The first lacks a class, so its columns have other deviations."""
    x, y = clusters(4, 60, 20, noise=3)
    x[y == 3] *= np.linspace(1, 6, 20)
    x[-1] *= outlier
    subsets = np.array([y < 3, np.arange(len(y)) % 2 == 0])
    problem = ProbeProblem(x, y, None, subsets, smoothing=0.1)
    for penalty in PENALTIES[:4]:
        probes = problem.solve_subsets(penalty, tolerance=1e-7)
        for rows, probe in zip(subsets, probes, strict=True):
            p = softmax(probe.logits(x[rows]), axis=1)[:, np.unique(y[rows])]
            assert p == pytest.approx(oracle(x[rows], y[rows], penalty, 0.1), abs=0.003)


def test_a_subsets_probe_learns_nothing_from_the_labels_outside_it():
    x, y = clusters(noise=3)
    kept = np.arange(len(y)) % 5 > 0
    before, after = (
        ProbeProblem(x, labels, None, np.array([kept, y >= 0])).solve_subsets(0.01)
        for labels in (y, np.where(kept, y, 3 - y))
    )
    assert before[0].weight == pytest.approx(after[0].weight, abs=1e-6)
    assert before[1].weight != pytest.approx(after[1].weight, abs=0.01)


def test_a_class_without_rows_is_never_predicted_and_the_input_is_untouched():
    x, y = clusters(noise=0.3)
    before = x.copy()
    logits = fit_probe(x, 2 * y, classes=9).logits(x)
    assert logits.shape[1] == 9 and (logits.argmax(axis=1) == 2 * y).all()
    assert (x == before).all()


@pytest.mark.parametrize("each", [2, 40])
def test_ridge_equals_scikit_learn(each):
    x, y = clusters(each=each)
    expected = Ridge(alpha=30).fit(scale(x), 2 * np.eye(4)[y] - 1).predict(scale(x))
    assert fit_ridge(x, y, 4, penalty=30).logits(x) == pytest.approx(expected)
