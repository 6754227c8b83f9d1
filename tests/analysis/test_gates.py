import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from sklearn.covariance import LedoitWolf
from sklearn.preprocessing import normalize

from helpers import clusters
from lastlayer.analysis import auroc, fit_mahalanobis, fit_probe
from lastlayer.analysis.gates import METHODS, default_method
from lastlayer.analysis.gates.base import GateInputs
from lastlayer.analysis.heads import LinearHead

X, Y = clusters(each=600)  # more than one block
QUERIES = np.random.default_rng(5).normal(size=(60, 16)) * 2
HEAD = fit_probe(X, Y)
UNUSED = LinearHead(np.random.default_rng(6).normal(size=(7, 16)), np.zeros(7))
NO_ROWS = UNUSED.rows([])
HELD_OUT = clusters(seed=3)[0]
INPUTS = GateInputs(X, Y, X, HELD_OUT, HEAD, UNUSED)


def means_of(x, y):
    return np.stack([x[y == c].mean(axis=0) for c in np.unique(y)])


def naive_mahalanobis(x, y, queries):
    means = means_of(x, y)
    precision = LedoitWolf(assume_centered=True).fit(x - means[y]).precision_
    return cdist(queries, means, "mahalanobis", VI=precision).min(axis=1)


def naive_vim(queries):
    origin = -np.linalg.pinv(HEAD.weight.astype(float), rcond=1e-5) @ HEAD.bias
    minor = np.linalg.svd(X - origin, full_matrices=False)[2][8:].T
    alpha = HEAD.logits(X).max(axis=1).mean() / np.linalg.norm((X - origin) @ minor, axis=1).mean()
    return alpha * np.linalg.norm((queries - origin) @ minor, axis=1) - logsumexp(
        HEAD.logits(queries), axis=1
    )


def odds(x, softening=1):
    return logsumexp(UNUSED.logits(x) / softening, axis=1) - logsumexp(
        HEAD.logits(x) / softening, axis=1
    )


def naive_blend(queries):
    parts = {
        0.6: lambda x: odds(x, 3),
        0.4: lambda x: cdist(x, means_of(normalize(X), Y), "cosine").min(axis=1),
    }
    return sum(w * (f(queries) - f(HELD_OUT).mean()) / f(HELD_OUT).std() for w, f in parts.items())


NAIVE = {
    "mahalanobis": lambda q: naive_mahalanobis(X, Y, q),
    "mahalanobis++": lambda q: naive_mahalanobis(normalize(X), Y, normalize(q)),
    "relative_mahalanobis": lambda q: (
        naive_mahalanobis(X, Y, q) ** 2 - naive_mahalanobis(X, 0 * Y, q) ** 2
    ),
    "knn": lambda q: np.sort(cdist(normalize(q), normalize(X)), axis=1)[:, 9],
    "vim": naive_vim,
    "max_softmax": lambda q: -softmax(HEAD.logits(q), axis=1).max(axis=1),
    "energy": lambda q: -logsumexp(HEAD.logits(q), axis=1),
    "log_odds": odds,
    "blend": naive_blend,
}


@pytest.mark.parametrize("name", METHODS)
def test_gate_equals_its_formula(name):
    tolerance = 1e-4 if name == "vim" else 1e-8
    assert METHODS[name].fit(INPUTS).score(QUERIES) == pytest.approx(
        NAIVE[name](QUERIES), abs=tolerance
    )


def test_default_needs_neither_outside_rows_nor_the_backbones_head():
    assert default_method(INPUTS) == "blend"
    probed = GateInputs(X, Y, X, HELD_OUT, HEAD, NO_ROWS)
    assert default_method(probed) == "mahalanobis++"
    gate = METHODS["mahalanobis++"].fit(probed)
    assert auroc(gate.score(HELD_OUT), gate.score(QUERIES)).value > 0.85


AWKWARD = {
    "constant column": (np.column_stack([X, np.ones(len(X))]), Y),
    "20 rows of 768": clusters(2, 10, 768),
    "a class with one row": (X[:601], Y[:601]),
    "one row a class": clusters(3, 1),
    "one pair": (X[[0, 1, 600]], np.array([0, 0, 1])),
    "a class with no rows": (X, 2 * Y),
    "all rows alike": (np.zeros((6, 5)), np.arange(6) % 2),
}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_features_give_finite_scores(case, dtype):
    x, y = AWKWARD[case][0].astype(dtype), AWKWARD[case][1]
    inputs = GateInputs(x, y, x, x, fit_probe(x, y), NO_ROWS)
    for method in METHODS.values():
        if not method.lacks(inputs):
            assert np.isfinite(
                method.fit(inputs).score(np.concatenate([x[:5], x[:5] + 1, 0 * x[:1]]))
            ).all()


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_scale_does_not_change_the_ranking(scale, normalized):
    x, queries = X.astype(np.float32), QUERIES.astype(np.float32)
    plain = fit_mahalanobis(x, Y, normalize=normalized).score(queries)
    scaled = fit_mahalanobis(x * scale, Y, normalize=normalized).score(queries * scale)
    assert (plain.argsort() == scaled.argsort()).all()


@pytest.mark.parametrize("fit", [fit_mahalanobis, fit_probe])
def test_nan_and_infinity_are_named_by_row(fit):
    x = X.copy()
    x[7, 1], x[2300, 0] = np.nan, np.inf
    with pytest.raises(ValueError, match="rows 7, 2300"):
        fit(x, Y)


def test_wrong_width_quotes_both():
    with pytest.raises(ValueError, match="15 wide, but 16"):
        fit_mahalanobis(X, Y).score(QUERIES[:, :15])
