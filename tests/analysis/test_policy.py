import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from helpers import clusters
from lastlayer import Classifier
from lastlayer.analysis.calibration.temperature import calibrate
from lastlayer.analysis.core.default_split import split_rows
from lastlayer.analysis.errors import PromiseWarning
from lastlayer.analysis.policy import risk_control
from lastlayer.analysis.policy.risk_control import NEVER, choose_cutoff

RANDOM = np.random.default_rng


def fit(x, y, groups=None, **params):
    data = split_rows(x.astype("f4"), y, groups, 0)
    return (classifier := Classifier(**params)), classifier.fit_split(data, np.unique(y)).policy


def test_a_failure_between_checkpoints_does_not_end_the_search():
    assert binom.cdf(2, 91, 0.05) > 0.1 > binom.cdf(2, 105, 0.05)
    confidence = np.append(np.ones(80) - np.arange(80) * 1e-6, np.linspace(0.9, 0.8, 30))
    correct = ~np.isin(range(110), [20, 90])
    assert choose_cutoff(confidence, correct, np.arange(110), 0.05, floor=0.8).value == 0.8
    correct[100] = False
    assert choose_cutoff(confidence, correct, np.arange(110), 0.05).value == confidence[89]


@pytest.mark.parametrize(
    ("easy", "early", "late"), [(0, 0, 0.0501), (40, 0.04, 0.08), (50, 0, 0.15), (90, 0.02, 0.2)]
)
def test_the_search_keeps_its_chance_of_failure(easy, early, late):
    """The error rate steps from `early` to `late`, and the search may start at any checkpoint."""
    rates, counts = np.where(np.arange(200) < easy, early, late), np.arange(1, 201)
    over = rates.cumsum() / counts > 0.05
    allowed = risk_control.allowed_failures(1.0 * counts, 0.05)
    passes = (RANDOM(0).random((3000, 200)) < rates).cumsum(axis=1) <= allowed
    for start in range(3):
        steps = [risk_control._last_step_passed(one, allowed, allowed == start) for one in passes]
        assert np.mean([step is not None and over[step] for step in steps]) < 0.11


def test_held_out_rows_are_answered_where_the_rows_are_just_enough():
    x, y = clusters(2, 24, noise=0.2)
    classifier = Classifier(max_error=0.05).fit(x, y)
    assert classifier.held_out_.automatic.mean() > 0.9


def test_no_coin_flip_is_answered_under_a_target():
    x, y = clusters(2, 150, noise=0.4)
    first, second = x[y == 0].mean(axis=0), x[y == 1].mean(axis=0)
    between = first + np.linspace(0, 1, 400)[:, None] * (second - first)

    def least_answered(**params):
        layer = Classifier(**params).fit(x, y).layer_
        answers = replace(layer, policy=replace(layer.policy, gate=np.inf)).answer(between)
        return answers.confidence[answers.automatic].min()

    assert 0.8 <= least_answered(max_error=0.05) < 0.83
    assert 0.6 <= least_answered(max_error=0.1) < 0.63
    assert least_answered(max_error=0.05, min_confidence=0) < 0.53 > least_answered()
    assert 0.9 <= least_answered(min_confidence=0.9) < 0.93


@pytest.mark.parametrize("scale", [0.01, 1, 100])
@pytest.mark.parametrize("rows", [8, 224])
def test_a_flawless_model_has_the_confidence_of_its_count(scale, rows):
    labels = np.arange(rows) % 4
    logits = scale * (np.eye(4)[labels] + 0.1 * RANDOM(0).normal(size=(rows, 4)))
    fitted = calibrate(logits, labels)
    confidence = fitted.calibrator.probabilities(logits).max(axis=1)
    assert confidence.mean() == pytest.approx((rows + 1) / (rows + 2), abs=1e-3)
    assert fitted.supported == (rows > 30)


def test_another_policy_equals_another_fit():
    x, y = clusters(3, 80, noise=1.5)
    targets = {"max_error": 0.1, "accept": 0.9, "max_missed": {1: 0.05}}
    again, another = fit(x, y, **targets)[0], fit(x, y)[1].another(**targets)
    assert repr(another.served) == repr(again.layer_.policy)
    assert (another.held_out.decision == again.held_out_.decision).all()
    assert len(set(another.held_out.decision)) == 3


def test_an_unproven_target_warns_with_the_verdict():
    x, y = clusters(2, 15, noise=0.3)
    with pytest.warns(PromiseWarning, match=r"5% wrong cannot be .* about \d+ more") as caught:
        classifier = Classifier(max_error=0.05).fit(x, y)
    assert str(caught[0].message) == str(classifier.verdict_) and not classifier.verdict_.ready
    assert not classifier.verdict_.shortfalls[0].related


@pytest.mark.filterwarnings("error")
def test_an_unproven_max_missed_says_what_can_be_proven():
    x, y = clusters(3, 60, noise=0.8)
    asked = fit(x, y, max_error=0.05, max_missed={1: 0.01})[0]
    (short,) = asked.verdict_.shortfalls
    assert (asked.held_out_.predicted[asked.held_out_.automatic] == 1).all()
    assert binom.cdf(0, 60, short.provable) <= 0.1 < binom.cdf(0, 60, short.provable - 0.001)
    assert re.search(rf"170 more photos .* at {short.provable} for 1", short.step)
    advised = Classifier(max_error=0.05, max_missed={1: short.provable}).fit(x, y)
    assert advised.verdict_.ready and advised.held_out_.automatic.mean() == short.automatic > 0.8


def test_related_rows_are_named_as_the_cause():
    x, y = clusters(3, 80, noise=0.3)
    (short,) = fit(x, y, y * 100 + np.arange(240) % 7, max_error=0.05)[0].verdict_.shortfalls
    assert short.related and "these would be enough" in short.step


def test_wrong_labels_can_be_tried_as_the_cause():
    x, y = clusters(3, 60, noise=0.3)
    wrong = np.arange(0, 180, 12)
    y[wrong] = (y[wrong] + 1) % 3
    policy = fit(x, y, max_error=0.05)[1]
    assert policy.cutoff_if_right(wrong).value < NEVER == policy.cutoff_if_right(wrong + 1).value


@pytest.mark.parametrize(("mistakes", "promised"), [(0, True), (2, True), (8, False)])
def test_a_small_later_source_proves_the_target_alone_only_if_it_is_worse(mistakes, promised):
    x, y = clusters(3, 160, noise=0.5)
    later = np.arange(480) % 8 == 0
    wrong = np.flatnonzero(later)[::7][:mistakes]
    y[wrong] = (y[wrong] + 1) % 3
    data = replace(split_rows(x.astype("f4"), y, None, 0), sources=1 * later)
    policy = Classifier(max_error=0.05).fit_split(data, np.arange(3)).policy
    assert len(policy.table.row_sets) == 2 and (policy.served.min_confidence < 0.9) == promised


def test_a_few_unsure_answers_ask_for_more_rows_and_many_for_a_better_model():
    few, many = ((np.full(n, 0.7), np.ones(n, bool), np.arange(n)) for n in (5, 500))
    assert choose_cutoff(*few, 0.05, floor=0.8).more_rows == 40
    assert choose_cutoff(*many, 0.05, floor=0.8).more_rows is None


@pytest.mark.parametrize("rows", [1, 45, 84.6, 229.9])
def test_the_limit_that_is_called_provable_is_provable(rows):
    assert risk_control.rows_to_prove(risk_control.provable_target(rows) * (1 + 1e-9)) <= rows
