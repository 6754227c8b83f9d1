"""The headline and the main tables against a naive transcription of docs/method.md.

It takes each row's role and fold from lastlayer, and nothing else.
"""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp, softmax
from scipy.stats import binom
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler
from statsmodels.stats.proportion import proportion_confint

from helpers import clusters
from lastlayer.cache import from_arrays
from lastlayer.study import Settings, fit_study, open_study, write_report
from lastlayer.study.rows.split import Role
from lastlayer.study.settings import Confidence, Gate, Splits

CENTRES = clusters(8, 1, noise=0)[0]
PARTS = {
    "home": clusters(8, 150, noise=2.0),
    "away": [part[:560] for part in clusters(8, 120, noise=2.2, seed=1)],  # five of the classes
    "other": (np.random.default_rng(2).normal(size=(400, 16)) * 1.5, np.repeat([8, 9], 200)),
    "new": (clusters(8, 10, noise=3, seed=3)[0], np.full(80, 10)),
    "loose": (clusters(8, 10, noise=3, seed=4)[0], np.full(80, 11)),
}
X = np.concatenate([x for x, _ in PARTS.values()]).astype(np.float32)
Y = np.concatenate([y for _, y in PARTS.values()])
Z = (X @ CENTRES.T - (CENTRES**2).sum(axis=1) / 2) / 2.5
BOXES = np.random.default_rng(5).random(len(X))
CACHE = from_arrays(
    X,
    np.array([*"abcdefghxyz", ""])[Y],
    logits=Z,
    classes=list("abcdefgh"),
    columns={
        "source": np.repeat(list(PARTS), [len(y) for _, y in PARTS.values()]),
        "box_fraction": BOXES,
    },
)
SETTINGS = Settings(
    head="own",
    class_mix="equal",
    serve_from="shifted",
    roles=replace(Settings().roles, unseen=("z",)),
    splits=Splits(validation=0.3, test=0.3, near_copies=False),
    gate=Gate("max_softmax", accept=0.9),
    confidence=Confidence(bins=10, coverage=0.85),
)
SPLIT = open_study(CACHE, SETTINGS).split
STUDY_FOLDS = open_study(CACHE, SETTINGS).data.folds
TRAIN, VALIDATION, TEST, SHIFTED, OUTSIDE, UNSEEN, UNLABELLED = (
    SPLIT.roles == role for role in list(Role)[:7]
)
RIGHT, SCORES = Z.argmax(axis=1) == Y, -softmax(Z, axis=1).max(axis=1)


def temperature(rows):
    def loss(t):
        return (logsumexp(Z[rows] / t, axis=1) - Z[rows, Y[rows]] / t).mean()

    return minimize_scalar(loss, bounds=(0.1, 10), options={"xatol": 1e-8}).x


def quantile(values, level):
    return sorted(values)[min(math.ceil((len(values) + 1) * level - 1e-9), len(values)) - 1]


def crossed(fit, shape=Y.shape):
    """For each row, `fit(rows that it may use)`: all, less its own fold if it helps to fit."""
    values = np.array(np.broadcast_to(fit(np.ones(len(X), bool)), shape), float)
    for fold in range(5):
        held = (SHIFTED | VALIDATION) & (fold == STUDY_FOLDS)
        values[held] = np.broadcast_to(fit(fold != STUDY_FOLDS), shape)[held]
    return values


def failed(missed, rows, level):
    """The rows of each class that is missed clearly too often."""
    classes = [rows & (label == Y) for label in range(8)]
    return [
        one for one in classes if binom.sf(missed[one].sum() - 1, one.sum(), 1 - level) < 0.1 / 8
    ]


def threshold(kept, level=0.9):
    sources = (kept & VALIDATION, kept & SHIFTED)
    common = max(np.quantile(SCORES[rows], level, method="weibull") for rows in sources)
    by_class = np.full(8, common)
    for rows in failed(common < SCORES, sources[0], level):
        for label in {Y[rows][0], *Z.argmax(axis=1)[rows & (common < SCORES)]}:
            by_class[label] = max(by_class[label], quantile(SCORES[rows], level) + 1e-6)
    return by_class[Z.argmax(axis=1)]


def set_limits(kept):
    p = softmax(Z / temperature(kept & SHIFTED), axis=1)
    own = p[np.arange(len(X)), Y.clip(max=7)]

    def limit(rows):
        return -quantile(-own[rows & ACCEPTED], min(0.85 / ACCEPTED[rows].mean(), 0.97))

    by_class = np.full(8, min(limit(kept & VALIDATION), limit(kept & SHIFTED)))
    for rows in failed(~(ACCEPTED & (RIGHT | (own >= by_class[0]))), kept & VALIDATION, 0.85):
        by_class[Y[rows][0]] = min(by_class[Y[rows][0]], limit(rows))
    return by_class


def ece(temperatures, rows):
    confidence = softmax(Z / np.reshape(temperatures, (-1, 1)), axis=1).max(axis=1)
    bins = [rows & (low / 10 < confidence) & (confidence <= (low + 1) / 10) for low in range(10)]
    return sum(abs((confidence - RIGHT)[one].sum()) for one in bins) / rows.sum()


def rate(outcomes):
    low, high = proportion_confint(outcomes.sum(), len(outcomes), method="wilson")
    return pytest.approx({"value": outcomes.mean(), "low": low, "high": high, "n": len(outcomes)})


TEMPERATURES = crossed(lambda kept: temperature(kept & SHIFTED))
ACCEPTED = crossed(threshold) >= SCORES
P = softmax(Z / TEMPERATURES[:, None], axis=1)
MEMBERS = (crossed(set_limits, Z.shape) <= P) | (P.max(axis=1, keepdims=True) == P)
MEMBERS &= ACCEPTED[:, None]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return write_report(open_study(CACHE, SETTINGS), tmp_path_factory.mktemp("oracle")).results


def row(results, table, **cells):
    (found,) = (one for one in results["tables"][table] if cells.items() <= one.items())
    return found


def test_the_whole_headline(results):
    headline = dict(results["headline"])
    recalls = [RIGHT[TEST & (label == Y)].mean() for label in range(8)]
    shared = np.average(recalls, weights=np.bincount(Y[SHIFTED], minlength=8))
    assert headline.pop("set_coverage") == rate(MEMBERS[TEST, Y[TEST]])
    assert headline.pop("automatic_share") == rate(ACCEPTED[TEST])
    assert headline.pop("automatic_error") == rate(~RIGHT[TEST & ACCEPTED])
    assert headline.pop("shifted_automatic_share") == rate(ACCEPTED[SHIFTED])
    assert headline.pop("shifted_automatic_error") == rate(~RIGHT[SHIFTED & ACCEPTED])
    for name, rows in {"test": TEST, "shifted": SHIFTED}.items():
        assert headline.pop(f"{name}_accuracy") == rate(RIGHT[rows])
    rates = {"test": TEST, "small": TEST & (BOXES < 0.1), "shifted": SHIFTED, "outside": OUTSIDE}
    for name, rows in (rates | {"unseen": UNSEEN, "unlabelled": UNLABELLED}).items():
        assert headline.pop(f"{name}_accepted") == rate(ACCEPTED[rows])
    for name, value in {
        "balanced_accuracy": np.mean(recalls),
        "shared_accuracy": shared,
        "source_gap": shared - RIGHT[SHIFTED].mean(),
        "test_ece_raw": ece(1.0, TEST),
        "test_ece": ece(temperature(VALIDATION), TEST),
        "test_ece_served": ece(TEMPERATURES, TEST),
        "shifted_ece": ece(TEMPERATURES, SHIFTED),
    }.items():
        assert headline.pop(name)["value"] == pytest.approx(value, abs=1e-5)
    assert headline == {
        "temperature": pytest.approx(temperature(VALIDATION), rel=1e-4),
        "served_temperature": pytest.approx(temperature(SHIFTED), rel=1e-4),
        "served_from": "shifted",
    }


def test_heads_classes_and_losses(results):
    top_5 = (np.argsort(-Z, axis=1)[:, :5] == Y[:, None]).any(axis=1)
    p = softmax(Z / TEMPERATURES[:, None], axis=1)
    for name, rows in {"test": TEST, "shifted": SHIFTED}.items():
        own = row(results, "heads", head="own (served)", rows=name)
        assert (own["top_1"], own["top_5"]) == (rate(RIGHT[rows]), rate(top_5[rows]))
        second = row(results, "classes", **{"class": "b"})[f"{name}_accuracy"]
        assert second == rate(RIGHT[rows & (Y == 1)])
        losses = row(results, "calibration", rows=name, scaling="from shifted (served)")
        nll, brier = -np.log(p[rows, Y[rows]]), ((p[rows] - np.eye(8)[Y[rows]]) ** 2).sum(axis=1)
        assert losses["nll"]["value"] == pytest.approx(nll.mean(), rel=1e-4)
        assert losses["brier"]["value"] == pytest.approx(brier.mean(), rel=1e-4)


def test_each_class_has_its_precision_confidence_acceptance_and_coverage(results):
    second, own, named = (
        row(results, "classes", **{"class": "b"}),
        TEST & (Y == 1),
        TEST & (Z.argmax(axis=1) == 1),
    )
    assert (second["precision"], second["accepted"]) == (rate(RIGHT[named]), rate(ACCEPTED[own]))
    assert second["confidence"]["value"] == pytest.approx(P[named, 1].mean(), abs=1e-4)
    assert second["set_coverage"] == rate(MEMBERS[own, 1])


def test_prediction_sets(results):
    for name, rows in {"test": TEST, "shifted": SHIFTED}.items():
        served = row(results, "sets", method="LAC (served)", rows=name)
        assert served["coverage"] == rate(MEMBERS[rows, Y[rows]])
        assert served["mean_size"]["value"] == pytest.approx(MEMBERS[rows].sum(axis=1).mean())


def test_the_gate_and_its_sweep(results):
    served, both = row(results, "gates", gate="Max softmax (served)"), SHIFTED | OUTSIDE
    assert served["auroc"]["value"] == pytest.approx(roc_auc_score(OUTSIDE[both], SCORES[both]))
    at_95 = served["outside_accepted_when_95%_of_inside_are"]["value"]
    assert at_95 == (SCORES[OUTSIDE] <= quantile(SCORES[SHIFTED], 0.95)).mean()
    looser = crossed(lambda kept: threshold(kept, 0.96)) >= SCORES
    swept = row(results, "sweep", gate="Max softmax", set_on="shifted", level=0.96)
    assert swept["shifted_accepted"] == rate(looser[SHIFTED])
    assert swept["outside_accepted"] == rate(looser[OUTSIDE])


def test_a_budgets_threshold_judges_no_row_that_set_it():
    def limit(rows):
        return sorted(SCORES[rows])[math.floor((rows.sum() + 1) * 0.2) - 1]

    settings = replace(SETTINGS, gate=Gate("max_softmax", max_outside=0.2))
    accepted = fit_study(open_study(CACHE, settings)).held_out.accepted
    for fold in range(5):
        held = OUTSIDE & (fold == STUDY_FOLDS)
        assert (accepted == (limit(OUTSIDE & ~held) > SCORES))[held].all()
    assert (accepted != (limit(OUTSIDE) > SCORES))[OUTSIDE].any()


def test_mixing_is_scored_on_the_half_that_supplied_no_photo(results):
    supply = SHIFTED & (SPLIT.positions < 0.5)
    held, added = SHIFTED & ~supply, np.zeros(len(X), bool)
    for label in range(5):
        rows = np.flatnonzero(supply & (label == Y))
        added[rows[np.argsort(SPLIT.keys[rows])[:25]]] = True
    weights = TRAIN + 3.0 * added
    weights /= np.bincount(Y, weights).clip(1)[Y] * 8
    penalty = fit_study(open_study(CACHE, SETTINGS)).heads["probe"].fits.final_fit.penalty
    x, used = StandardScaler().fit(X[TRAIN | added]).transform(X), TRAIN | added
    model = LogisticRegression(C=1 / penalty, tol=1e-8).fit(x[used], Y[used], weights[used])
    mixed = row(results, "mixing", shifted_photos_a_class=25)["held_out_shifted_accuracy"]
    assert mixed["value"] == pytest.approx(model.score(x[held], Y[held]), abs=2.01 / held.sum())
