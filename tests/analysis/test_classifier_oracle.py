"""`Classifier` against a naive transcription of docs/method.md, from arrays to decisions.

It takes each row's fold from lastlayer, and nothing else.
"""

import math

import numpy as np
import pytest
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax
from scipy.stats import binom, poisson
from sklearn.covariance import LedoitWolf
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler, normalize

from helpers import clusters
from lastlayer import Classifier
from lastlayer.analysis.core.default_split import split_rows

X, Y = clusters(3, 260, noise=1.8)
KEPT = (Y < 2) | (np.arange(len(Y)) % 2 == 0)  # unequal classes
X, Y = (X[KEPT] + 2).astype(np.float32), Y[KEPT]
FRESH = (
    np.concatenate([clusters(3, 700, noise=1.8, seed=1)[0], clusters(3, 100, noise=4, seed=2)[0]])
    + 2
)
FOLDS, FINAL = split_rows(X, Y, None, 0).folds, 10
PENALTIES = (1.0, 0.2, 0.05, 0.01, 2e-3)
LOG_SHARES = np.log(np.bincount(Y) / len(Y))
TARGET, FLOOR = 0.05, 0.8


def outside(fold):
    return fold != FOLDS


def held_out(fits, answer):
    """For each row, `answer(the fit that did not see it, its features)`."""
    parts = [answer(fits[fold], X[~outside(fold)]) for fold in range(10)]
    return np.concatenate(parts)[np.argsort(np.argsort(FOLDS, kind="stable"))]


def probe(rows, penalty):
    scaler, weights = StandardScaler().fit(X[rows]), 1 / np.bincount(Y[rows])[Y[rows]] / 3
    fit = LogisticRegression(C=1 / penalty, tol=1e-8, max_iter=999)
    # A smoothed label is the row once for each class, weighted by that class's target.
    targets = 0.99 * np.eye(3)[Y[rows]] + 0.01 / 3
    x = np.repeat(scaler.transform(X[rows].astype(float)), 3, axis=0)
    fit.fit(x, np.tile(range(3), len(targets)), (weights[:, None] * targets).ravel())
    weight = fit.coef_ / scaler.scale_
    return weight, fit.intercept_ - weight @ scaler.mean_


def logits(head, x):
    return x @ head[0].T + head[1]


def nll(z, labels):
    return -log_softmax(z, axis=1)[np.arange(len(labels)), labels].sum()


def class_mix(z, labels):
    """The scale of the logits, the power of the classes' shares, and their loss."""
    spread = z.std(axis=1).mean()

    def loss(at):
        prior = 0.01 * at[0] ** 2 / 2 + (at[1] - 1) ** 2 / 2
        return prior + nll(at[0] * z / spread + at[1] * LOG_SHARES, labels)

    found = minimize(loss, [1, 1])
    return found.x[0] / spread, found.x[1], found.fun


def fit_heads():
    """By fold: the head for equal classes, and the head that is served."""
    paths = [[probe(outside(fold), penalty) for fold in range(11)] for penalty in PENALTIES]
    path_logits = [held_out(path, logits) for path in paths]

    def weighted_mean(fold):
        """The calibrated head, its scale and its power."""
        rows = outside(fold)
        mixes = np.array([class_mix(z[rows], Y[rows]) for z in path_logits])
        steps = next((n + 1 for n in range(1, 5) if mixes[n, 2] >= mixes[n - 1, 2]), 5)
        scales, powers, losses = mixes[:steps].T
        shares = softmax(-5 * losses / np.sqrt(rows.sum()))
        parts = zip(*(path[fold] for path in paths[:steps]), strict=True)
        head = [np.tensordot(shares * scales, part, 1) for part in parts]
        return *head, shares @ scales, shares @ powers

    common, balanced, served = weighted_mean(FINAL)[2], [], []
    for fold in range(11):
        weight, bias, _, power = weighted_mean(fold)
        balanced.append((weight / common, bias / common))
        served.append((weight / common, (bias + power * LOG_SHARES) / common))
    return balanced, served


def gate_terms(fold, head):
    rows = outside(fold)
    unit = normalize(X[rows].astype(float))
    means = np.stack([unit[Y[rows] == label].mean(axis=0) for label in range(3)])
    precision = LedoitWolf(assume_centered=True).fit(unit - means[Y[rows]]).precision_
    whiten, centre = np.linalg.cholesky(precision), means.mean(axis=0)
    lengths, white_means = (
        np.linalg.norm(head[0] * X[rows].std(axis=0), axis=1),
        (means - centre) @ whiten,
    )

    def terms(x):
        white = (normalize(x) - centre) @ whiten
        distance = np.linalg.norm(white[:, None] - white_means, axis=2).min(axis=1)
        angle = 1 - (normalize(white) @ normalize(white_means).T).max(axis=1)
        return np.column_stack([distance, angle, -(logits(head, x) / lengths).max(axis=1)])

    return terms


def learn_then_test(confidence, correct):
    ordered = np.sort(confidence[confidence >= FLOOR])[::-1]
    steps = [*ordered[np.linspace(0, len(ordered) - 1, 200).astype(int)[:-1]], FLOOR]
    above = [confidence >= step for step in steps]
    allowed = [(binom.cdf(range(99), one.sum(), TARGET) <= 0.1).sum() - 1 for one in above]
    checkpoints = [allowed.index(most) for most in sorted(set(allowed) - {-1})]
    start = max(
        checkpoints,
        key=lambda n: poisson.cdf(allowed[n], (1 - confidence[above[n]] + TARGET / 5).sum()),
    )
    cutoff = 2
    for n in range(start, len(steps)):
        if (~correct[above[n]]).sum() <= allowed[n]:
            cutoff = steps[n]
        elif n in checkpoints:
            break
    return cutoff


def test_the_whole_default_procedure():
    balanced, served = fit_heads()
    z = held_out(served, logits)
    temperature = minimize_scalar(lambda t: nll(z / t, Y), bounds=(0.01, 10)).x
    p, correct = softmax(z / temperature, axis=1), z.argmax(axis=1) == Y

    gates = [gate_terms(fold, balanced[fold]) for fold in range(11)]
    terms = held_out(gates, lambda gate, x: gate(x))

    def score(of, fold):
        return ((of - terms[outside(fold)].mean(axis=0)) / terms[outside(fold)].std(axis=0)).mean(1)

    scores = np.choose(FOLDS, [score(terms, fold) for fold in range(10)])
    limits = np.array([np.quantile(scores[outside(k)], 0.98, method="weibull") for k in range(11)])
    accepted = scores <= limits[FOLDS]
    cutoff = learn_then_test(p.max(axis=1)[accepted], correct[accepted])
    own = np.sort(p[accepted, Y[accepted]])[::-1]
    in_set_from = own[math.ceil((len(own) + 1) * 0.95 / accepted.mean()) - 1]

    fresh_p = softmax(logits(served[FINAL], FRESH) / temperature, axis=1)
    refused = score(gates[FINAL](FRESH), FINAL) > limits[FINAL]
    decisions = np.select([refused, fresh_p.max(axis=1) < cutoff], ["refuse", "review"], "answer")
    assert min(np.unique(decisions, return_counts=True)[1]) > 100

    classifier = Classifier(max_error=TARGET).fit(X, Y)
    answers, thresholds = classifier.answer(FRESH), classifier.layer_.policy
    assert answers.probabilities == pytest.approx(fresh_p, abs=0.025)
    assert (thresholds.gate, thresholds.min_confidence) == pytest.approx(
        (limits[FINAL], cutoff), abs=0.02
    )
    assert thresholds.min_set_probabilities == pytest.approx([in_set_from] * 3, abs=0.005)
    assert (answers.decision == decisions).mean() > 0.985
    assert (classifier.held_out_.correct == correct).mean() > 0.99
    assert (classifier.held_out_.accepted == accepted).mean() > 0.99
