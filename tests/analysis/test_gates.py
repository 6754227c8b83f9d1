import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from sklearn.covariance import LedoitWolf
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from helpers import clusters
from lastlayer.analysis import Classifier, auroc, fit_mahalanobis, fit_probe
from lastlayer.analysis.core.covariance import inverse_root
from lastlayer.analysis.gates import METHODS, default_method
from lastlayer.analysis.gates.base import GateInputs
from lastlayer.analysis.heads.linear import LinearHead

X, Y = clusters(each=600)  # more than one block
QUERIES = np.random.default_rng(5).normal(size=(60, 16)) * 2
HEAD = fit_probe(X, Y)
UNUSED = LinearHead(np.random.default_rng(6).normal(size=(7, 16)), np.zeros(7))
NO_ROWS = UNUSED.rows([])
HELD_OUT = clusters(seed=3)[0]
STRANGERS = np.random.default_rng(7).normal(size=(40, 16)) + 2
OWN = LinearHead(HEAD.weight + 0.3 * UNUSED.weight[:4], HEAD.bias)
INPUTS = GateInputs(X, Y, X, STRANGERS, 10, HEAD, OWN, UNUSED)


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
        OWN.logits(x) / softening, axis=1
    )


def naive_blend(queries):
    nearest = cdist(queries, means_of(normalize(X), Y), "cosine").min(axis=1)
    return 0.6 * odds(queries, 3) + 0.4 * nearest


def within(x):
    return LedoitWolf(assume_centered=True).fit(x - means_of(x, Y)[Y]).covariance_


def naive_relative(queries):
    of_all = within(X) + np.cov(means_of(X, Y).T, bias=True)
    to_all = cdist(queries, [X.mean(axis=0)], "mahalanobis", VI=np.linalg.inv(of_all))[:, 0]
    return naive_mahalanobis(X, Y, queries) ** 2 - to_all**2


def naive_length(queries):
    seen, lengths = np.linalg.norm(X, axis=1), np.linalg.norm(queries, axis=1)
    return 10 * np.log2(np.maximum(seen.min() / 2 / lengths, lengths / 2 / seen.max()))


def naive_hybrid(queries):
    x, q = normalize(X), normalize(queries)
    root, means = np.linalg.cholesky(np.linalg.inv(within(x))), means_of(x, Y)
    angle = cdist(*((side - means.mean(axis=0)) @ root for side in (q, means)), "cosine").min(
        axis=1
    )
    margins = HEAD.logits(queries) / np.linalg.norm(HEAD.weight * X.std(axis=0), axis=1)
    plain = (naive_mahalanobis(x, Y, q) + angle - margins.max(axis=1)) / 3
    skill = balanced_accuracy_score(Y, OWN.logits(X).argmax(axis=1), adjusted=True)
    assert 0.2 < skill < 0.9
    return plain + skill * 7 / 11 * (naive_blend(queries) - plain)


def naive_learned(queries):
    x, outside = np.concatenate([X[::3], STRANGERS]), np.repeat([0, 1], [800, 40])
    # Two rows of weights, each half of the one here, bear half of its penalty.
    model = LogisticRegression(C=2 / (0.2 * len(x)), class_weight="balanced", tol=1e-10)
    probe = make_pipeline(StandardScaler(), model).fit(x, outside)
    return 0.7 * naive_hybrid(queries) + 0.3 * probe.decision_function(queries)


NAIVE = {
    "mahalanobis": lambda q: naive_mahalanobis(X, Y, q),
    "mahalanobis++": lambda q: naive_mahalanobis(normalize(X), Y, normalize(q)),
    "relative_mahalanobis": naive_relative,
    "knn": lambda q: np.sort(cdist(normalize(q), normalize(X)), axis=1)[:, 9],
    "vim": naive_vim,
    "max_softmax": lambda q: -softmax(HEAD.logits(q), axis=1).max(axis=1),
    "energy": lambda q: -logsumexp(HEAD.logits(q), axis=1),
    "log_odds": odds,
    "blend": naive_blend,
    "hybrid": lambda q: np.maximum(naive_hybrid(q), naive_length(q)),
    "learned": lambda q: np.maximum(naive_learned(q), naive_length(q)),
}


@pytest.mark.parametrize("name", METHODS)
def test_gate_equals_its_formula(name):
    tolerance = {"vim": 1e-4, "learned": 1e-3}.get(name, 1e-8)
    assert METHODS[name].fit(INPUTS).score(QUERIES) == pytest.approx(
        NAIVE[name](QUERIES), abs=tolerance
    )


def test_default_needs_neither_outside_rows_nor_the_backbones_head():
    assert default_method(INPUTS) == "hybrid"
    probed = GateInputs(X, Y, X, X[:0], 10, HEAD, NO_ROWS, NO_ROWS)
    assert default_method(probed) == "hybrid"
    gate = METHODS["mahalanobis++"].fit(probed)
    assert auroc(gate.score(HELD_OUT), gate.score(QUERIES)).value > 0.85


@pytest.mark.parametrize("classes", [1, 4])
@pytest.mark.parametrize(
    ("fitted", "asked"),
    [(normalize, np.asarray), (np.asarray, normalize), (np.asarray, lambda x: 100 * x)],
)
def test_the_default_gate_refuses_features_that_were_scaled_otherwise(classes, fitted, asked):
    (x, y), fresh = clusters(classes, 60, 64), clusters(classes, 50, 64, seed=1)[0]
    classifier = Classifier().fit(fitted(x), y)
    assert classifier.answer(fitted(fresh)).accepted.mean() > 0.9
    assert not classifier.answer(asked(fresh)).accepted.any()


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
    inputs = GateInputs(x, y, x, x + 1, 10, fit_probe(x, y), NO_ROWS, NO_ROWS)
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


def test_a_sum_is_standardised_part_by_part():
    gate = METHODS["hybrid"].fit(GateInputs(X, Y, X, X[:0], 10, HEAD, NO_ROWS, NO_ROWS))
    inside, asked = (
        np.transpose([term for part in gate.parts for term in part.terms(x)])
        for x in (HELD_OUT, QUERIES)
    )
    expected = ((asked - inside.mean(axis=0)) / inside.std(axis=0)).mean(axis=1)
    expected = np.maximum(expected, naive_length(QUERIES))
    assert gate.standardised(inside).score(QUERIES) == pytest.approx(expected)


def test_relative_mahalanobis_ranks_forwards_with_few_rows_for_the_width():
    x, y = clusters(5, 12, 400, noise=0.5)
    gate = METHODS["relative_mahalanobis"].fit(
        GateInputs(x, y, x, x[:0], 0, HEAD, NO_ROWS, NO_ROWS)
    )
    far = 2 * np.random.default_rng(3).normal(size=(100, 400))
    assert auroc(gate.score(clusters(5, 20, 400, 0.5, seed=1)[0]), gate.score(far)).value > 0.95


@pytest.mark.parametrize("normalized", [False, True])
def test_few_wide_rows_give_the_same_distances_in_low_rank(normalized):
    (x, y), queries = clusters(3, 10, 200), clusters(3, 5, 200, seed=1)[0]
    gate, scaled = fit_mahalanobis(x, y, normalized), normalize if normalized else np.asarray
    assert gate.whitening.axes.shape == (27, 200)
    assert gate.score(queries) == pytest.approx(naive_mahalanobis(scaled(x), y, scaled(queries)))


@pytest.mark.parametrize("width", [1, 48, 49, 301])
def test_the_inverse_root_is_that_of_cholesky(width):
    x = np.random.default_rng(0).normal(size=(2 * width, width)) + 1
    expected = np.linalg.inv(np.linalg.cholesky(x.T @ x).T)
    assert inverse_root(x.T @ x) == pytest.approx(expected, abs=1e-9)


def test_rows_that_vary_along_one_line_still_give_a_float32_gate():
    """Every residual is the same but for its sign, so Ledoit and Wolf shrink nothing."""
    random = np.random.default_rng(0)
    centres, line, y = random.normal(size=(2, 400)), random.normal(size=400), np.arange(800) // 400
    x = (centres[y] + np.resize([1, -1], 800)[:, None] * line).astype(np.float32)
    gate = fit_mahalanobis(x, y)
    assert gate.score(x) == pytest.approx(1, abs=0.05)
    assert (gate.score(x + 0.01 * random.normal(size=x.shape)) > 2).all()
