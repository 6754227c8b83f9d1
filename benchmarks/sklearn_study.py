"""The dog study's analyses as a plain scikit-learn script, with no intervals, plots or page.

python benchmarks/sklearn_study.py CACHE PREDICTIONS.csv    (the second only lends its roles)
"""

import json
import sys

import h5py
import numpy as np
import pandas as pd
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp, softmax
from sklearn.covariance import LedoitWolf
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import balanced_accuracy_score, pairwise_distances_argmin_min, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize


def class_means(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.stack([x[y == label].mean(axis=0) for label in range(y.max() + 1)])


def whitened(x: np.ndarray, y: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The queries and the class means, about the means' centre, where the classes are spheres."""
    means = class_means(x, y)
    # Its own `precision_` is a pseudo-inverse, which takes many times as long as this.
    covariance = LedoitWolf(store_precision=False, assume_centered=True).fit(x - means[y])
    whitening = solve_triangular(
        cholesky(covariance.covariance_), np.eye(x.shape[1], dtype=x.dtype)
    )
    return (queries - means.mean(axis=0)) @ whitening, (means - means.mean(axis=0)) @ whitening


def mahalanobis(x: np.ndarray, y: np.ndarray, queries: np.ndarray) -> np.ndarray:
    return pairwise_distances_argmin_min(*whitened(x, y, queries))[1]


def hybrid_parts(
    x: np.ndarray,
    y: np.ndarray,
    queries: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    n_middle: int = 0,
) -> np.ndarray:
    last = slice(x.shape[1] - n_middle)
    white = whitened(normalize(x[:, last]), y, normalize(queries[:, last]))
    nearest = [pairwise_distances_argmin_min(*white, metric=m)[1] for m in ("euclidean", "cosine")]
    margins = (queries @ weight.T + bias) / np.linalg.norm(weight * x.std(axis=0), axis=1)
    return np.column_stack([*nearest, -margins.max(axis=1)])


def outside_probe(x: np.ndarray, train: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """Inside against outside. An outside row is scored by the fold that lacks its kind."""
    scores = np.zeros(len(x))
    for fold in range(-1, 5):
        outside = (kinds >= 0) & ((kinds % 5 != fold) | (fold < 0))
        sides = [x[rows][:: -(-rows.sum() // 1000)] for rows in (train, outside)]
        labels = np.repeat([0, 1], [*map(len, sides)])
        model = LogisticRegression(C=2 / (0.2 * len(labels)), class_weight="balanced")
        fitted = make_pipeline(StandardScaler(), model).fit(np.concatenate(sides), labels)
        judged = ~train if fold < 0 else (kinds >= 0) & ~outside
        scores[judged] = fitted.decision_function(x[judged])
    return scores


def temperature(logits: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    def nll(t: float) -> float:
        return -log_softmax(logits / t, axis=1)[np.arange(len(y)), y].mean()

    best = minimize_scalar(nll, bounds=(0.05, 20), method="bounded")
    return best.x, best.fun


def ece(p: np.ndarray, y: np.ndarray) -> float:
    bins = np.ceil(p.max(axis=1) * 15).astype(int)
    return np.abs(np.bincount(bins, p.max(axis=1) - (p.argmax(axis=1) == y))).sum() / len(y)


def gate_scores(
    x: np.ndarray,
    y: np.ndarray,
    train: np.ndarray,
    validation: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    columns: list[int],
    kinds: np.ndarray,
) -> dict[str, np.ndarray]:
    """Scores of the rows outside `train`."""
    unit, rest, logits = normalize(x), ~train, x @ weight.T + bias
    used, unused = logits[rest][:, columns], np.delete(logits[rest], columns, axis=1)
    white, means = whitened(x[train], y[train], x[rest])
    plain, centred = pairwise_distances_argmin_min(white, means)[1], white - means[y[train]].mean(0)
    of_all = np.eye(x.shape[1]) + np.cov(means[y[train]].T, bias=True)
    to_all = (centred @ np.linalg.inv(of_all).astype(x.dtype) * centred).sum(axis=1)
    hybrid = hybrid_parts(x[train], y[train], x[rest], weight[columns], bias[columns])
    shifted = x + np.linalg.pinv(weight[columns]) @ bias[columns]
    minor = np.linalg.eigh(shifted[train].T @ shifted[train])[1][:, : x.shape[1] // 2]
    residual = np.linalg.norm(shifted @ minor, axis=1)
    alpha = logits[train][:, columns].max(axis=1).mean() / residual[train].mean()
    parts = np.column_stack(
        [
            logsumexp(unused / 3, axis=1) - logsumexp(used / 3, axis=1),
            pairwise_distances_argmin_min(
                unit[rest], class_means(unit[train], y[train]), metric="cosine"
            )[1],
        ]
    )
    learned = outside_probe(x, train, kinds)[rest, None]

    def standardised(scores: np.ndarray) -> np.ndarray:
        return StandardScaler().fit(scores[validation[rest]]).transform(scores)

    skill = balanced_accuracy_score(y[train], logits[train][:, columns].argmax(1), adjusted=True)
    blend = standardised(parts) @ [0.6, 0.4]
    share = skill * unused.shape[1] / len(bias)
    default = (1 - share) * standardised(hybrid).mean(axis=1) + share * blend
    return {
        "Mahalanobis": plain,
        "Mahalanobis++": hybrid[:, 0],
        "Relative Mahalanobis": plain**2 - to_all,
        "kNN": NearestNeighbors(n_neighbors=10).fit(unit[train]).kneighbors(unit[rest])[0][:, -1],
        "ViM": alpha * residual[rest] - logsumexp(used, axis=1),
        "Max softmax": -softmax(used, axis=1).max(axis=1),
        "Energy": -logsumexp(used, axis=1),
        "Unused-row log-odds": logsumexp(unused, axis=1) - logsumexp(used, axis=1),
        "Blend": blend,
        "Hybrid": default,
        "Learned from outside photos": 0.7 * default + 0.3 * standardised(learned)[:, 0],
    }


def main(cache: str, predictions: str) -> dict[str, float]:
    with h5py.File(cache) as file:
        x, labels = file["features"][:].astype(np.float32), file["rows/label"].asstr()[:]
        weight, bias = file["outputs/weight"][:], file["outputs/bias"][:]
        ids = file["outputs/wordnet_id"].asstr()[:].tolist()
    rows = pd.read_csv(predictions)
    roles = ("train", "validation", "test", "shifted", "outside")
    train, validation, test, shifted, outside = (
        (rows["role"] == role).to_numpy() for role in roles
    )
    classes = sorted(set(labels[train]))
    y = rows["label"].map({name[10:]: n for n, name in enumerate(classes)}).fillna(-1).to_numpy(int)
    columns = [ids.index(name[:9]) for name in classes]
    logits = x @ weight[columns].T + bias[columns]
    t = temperature(logits[validation], y[validation])[0]
    crossed, away, away_y = np.empty_like(logits[shifted]), logits[shifted], y[shifted]
    folds = list(StratifiedKFold(5, shuffle=True, random_state=0).split(away, away_y))
    for fit, held in folds:
        crossed[held] = softmax(away[held] / temperature(away[fit], away_y[fit])[0], axis=1)
    figures = {
        "test_accuracy": (logits.argmax(axis=1) == y)[test].mean(),
        "shifted_accuracy": (logits.argmax(axis=1) == y)[shifted].mean(),
        "temperature": t,
        "test_ece_raw": ece(softmax(logits[test], axis=1), y[test]),
        "test_ece": ece(softmax(logits[test] / t, axis=1), y[test]),
        "shifted_ece": ece(crossed, away_y),
    }
    kinds = pd.factorize(rows["label"].where(outside), sort=True)[0]
    gates = gate_scores(x, y, train, validation, weight, bias, columns, kinds)
    for name, scores in gates.items():
        inside, cats = scores[shifted[~train]], scores[outside[~train]]
        figures[f"AUROC {name}"] = roc_auc_score(
            [0] * len(inside) + [1] * len(cats), [*inside, *cats]
        )
        figures[f"outside {name}"] = (cats <= np.percentile(inside, 98)).mean()

    z = StandardScaler().fit(x[train]).transform(x)
    model = LogisticRegression(class_weight="balanced", warm_start=True, max_iter=2000)
    least = np.inf
    for penalty in (1.0, 0.2, 0.05, 0.01, 2e-3, 5e-4, 1e-4):
        model.set_params(C=1 / (penalty * train.sum())).fit(z[train], y[train])
        if (loss := temperature(model.decision_function(z[validation]), y[validation])[1]) >= least:
            break
        least, chosen, figures["probe"] = loss, model.C, model.score(z[test], y[test])
    supply = shifted & (np.arange(len(y)) % 2 == 0)
    for shots in (5, 25):
        mixed = train | (supply & (pd.Series(y).groupby([y, supply]).cumcount() < shots).to_numpy())
        model.set_params(C=chosen).fit(
            z[mixed], y[mixed], sample_weight=np.where(train, 1, 3)[mixed]
        )
        figures[f"mixed {shots}"] = model.score(z[shifted & ~supply], y[shifted & ~supply])
    for parts in (4, 2):
        part = train & (np.arange(len(y)) % parts == 0)
        fresh = LogisticRegression(C=chosen * parts, class_weight="balanced", max_iter=2000)
        figures[f"1/{parts} of the rows"] = fresh.fit(z[part], y[part]).score(z[test], y[test])
    for seed in range(3):
        order = np.random.default_rng(seed).permutation(np.flatnonzero(train))
        for shots in (1, 5, 10, 25):
            few = order[pd.Series(order).groupby(y[order]).cumcount() < shots]
            ridge = make_pipeline(StandardScaler(), RidgeClassifier(1024)).fit(x[few], y[few])
            figures[f"{shots} shots, seed {seed}"] = ridge.score(x[test], y[test])
    distances = NearestNeighbors(n_neighbors=4).fit(normalize(x - x.mean(axis=0))).kneighbors()[0]
    figures["rows with a near copy"] = (
        distances[:, 0] < np.minimum(0.6 * distances[:, 3], 0.26)
    ).sum()
    return {name: float(value) for name, value in figures.items()}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
