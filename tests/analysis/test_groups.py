"""Intervals, tests, thresholds and cut-offs keep their promises when rows come in groups."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.stats import binom, norm

from lastlayer.analysis import conformal_threshold
from lastlayer.analysis.heads.class_mix import fit_mix
from lastlayer.analysis.policy.conformal import failed_classes
from lastlayer.analysis.policy.risk_control import NEVER, _effective_sizes, choose_cutoff
from lastlayer.analysis.statistics.intervals import accepted_at, auroc, effective_rows, rate
from lastlayer.analysis.statistics.significance import paired_tests

RANDOM = np.random.default_rng


def scores(random, groups=60, size=20):
    """Standard normal, with half of the variance shared by a group; and the groups."""
    numbers = np.repeat(np.arange(groups), size)
    return (
        random.normal(size=groups)[numbers] + random.normal(size=len(numbers))
    ) / 2**0.5, numbers


def holds(estimates, truth):
    return np.mean([one.low <= truth <= one.high for one in estimates])


def test_effective_rows_follow_the_cluster_robust_variance():
    values, groups = scores(RANDOM(0), 400)
    fit = sm.OLS(values, np.ones(len(values))).fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert effective_rows(values, groups) == pytest.approx(values.var() / fit.bse[0] ** 2, rel=0.03)
    assert effective_rows(values, np.arange(len(values))) == len(values)


@pytest.mark.parametrize("share", [0.5, 0.9, 0.99])
def test_a_rates_interval_covers(share):
    draws = [scores(RANDOM(seed)) for seed in range(300)]
    assert holds([rate(x < norm.ppf(share), groups) for x, groups in draws], share) >= 0.93
    assert holds([rate(x < norm.ppf(share)) for x, _ in draws], share) < 0.85


def test_a_weighted_rate_covers_when_a_rare_class_weighs_half():
    truth, weights = np.repeat([0.97, 0.7], [500, 10]), np.repeat([1, 50.0], [500, 10])
    estimates = [rate(RANDOM(seed).random(510) < truth, None, weights) for seed in range(300)]
    assert holds(estimates, 0.835) >= 0.92  # as Wilson's own does for 7 in 10


def test_auroc_and_acceptance_at_95_cover():
    draws = [
        (scores(RANDOM(seed), 40, 5), scores(RANDOM(-seed % 999), 300, 5)) for seed in range(1, 301)
    ]
    sides = [(a, b + 2, (g, h)) for (a, g), (b, h) in draws]
    assert holds([auroc(*one) for one in sides], norm.cdf(2**0.5)) >= 0.92
    assert holds([accepted_at(0.95, *one) for one in sides], norm.cdf(norm.ppf(0.95) - 2)) >= 0.92


def test_equal_models_are_seldom_told_apart():
    def p_value(seed):
        (a, groups), (b, _) = scores(random := RANDOM(seed)), scores(random)
        return paired_tests([(a < 1, b < 1, groups)])[0].p_value

    assert np.mean([p_value(seed) < 0.05 for seed in range(300)]) <= 0.07


def test_a_threshold_needs_groups_and_not_rows():
    few = [scores(RANDOM(seed), 12)[0] for seed in range(500)]
    assert np.mean([norm.cdf(conformal_threshold(x, 0.9, 20).value) for x in few]) >= 0.9
    assert conformal_threshold(few[0], 0.98, 20).level == 12 / 13


def test_an_interpolated_threshold_keeps_its_level_on_average_and_no_more():
    draws = RANDOM(0).normal(size=(3000, 120))
    levels = [
        np.mean([norm.cdf(conformal_threshold(x, 0.98, interpolate=on).value) for x in draws])
        for on in (True, False)
    ]
    assert levels[0] == pytest.approx(0.98, abs=0.001) and levels[1] > 0.983


def test_only_a_class_that_is_clearly_failed_is_singled_out():
    labels, missed = np.repeat([3, 5, 8], 100), np.zeros(300, bool)
    missed[:5] = missed[100:106] = True
    assert binom.sf(4, 100, 0.02) > 0.1 / 3 > binom.sf(5, 100, 0.02)
    assert failed_classes(missed, labels, np.ones(300), 0.98) == [5]
    assert failed_classes(missed, labels, np.full(300, 10), 0.98) == []


@pytest.mark.parametrize(("groups", "size"), [(800, 1), (150, 10)])
def test_a_cutoff_exceeds_its_target_at_most_one_time_in_ten(groups, size):
    def error(seed):
        (luck, numbers), random = scores(RANDOM(seed), groups, size), RANDOM(seed + 999)
        confidence = 1 - 0.4 * random.random(len(luck)) ** 3
        cutoff = choose_cutoff(confidence, norm.cdf(luck) < confidence, numbers, 0.05)
        return 0 if cutoff.value == NEVER else min(1 - cutoff.value, 0.4) / 4

    errors = np.array([error(seed) for seed in range(300)])
    assert (errors > 0.05).mean() <= 0.11 and np.median(errors) > 0.025


def test_the_surest_rows_count_for_less_the_more_groups_they_share():
    luck, groups = scores(RANDOM(0), 30, 10)
    order, counts = RANDOM(1).permutation(300), np.array([1, 20, 150, 300])
    correct, groups = luck[order] < 1, groups[order]
    mates = np.array([(groups[:n] == groups[:n, None]).sum() / n - 1 for n in counts])
    correlation = (300 / effective_rows(1.0 * correct, groups) - 1) / 9
    expected = counts / (1 + mates * correlation)
    assert correlation > 0.1 and _effective_sizes(correct, groups, counts) == pytest.approx(
        expected
    )


def test_a_target_out_of_reach_says_what_it_takes():
    flawless = np.ones(44), np.ones(44, bool), np.arange(44)
    assert binom.cdf(0, 44, 0.05) > 0.1 > binom.cdf(0, 45, 0.05)
    lax, near, far = (choose_cutoff(*flawless, target) for target in [0.1, 0.05, 0.01])
    assert (lax.value, near.value) == (0, NEVER) and 0 < near.more_rows < 30 and far.more_rows > 180
    hopeless = choose_cutoff(np.ones(400), np.arange(400) % 2 == 0, np.arange(400), 0.05)
    assert (hopeless.value, hopeless.more_rows) == (NEVER, None)


def test_the_class_mix_of_two_classes_is_logistic_regression():
    random, shares = RANDOM(0), np.array([0.95, 0.05])
    labels = 1 * (random.random(20_000) < 0.05)
    margin = labels + 0.6 * random.normal(size=20_000) - 0.9
    logits = np.outer(margin, [0, 1.0])
    expected = sm.Logit(labels, sm.add_constant(margin)).fit(disp=0).predict()
    found = fit_mix(logits, labels, shares).probabilities(logits, shares)[:, 1]
    assert found == pytest.approx(expected, abs=2e-3)


def test_the_interval_of_cross_validated_accuracy_allows_for_its_folds():
    """Ten folds of a weak nearest-mean model, on 75 groups of 14 rows."""
    random, centres = RANDOM(0), 0.7 * np.eye(24)[:3]
    fresh_y = np.arange(6000) % 3
    fresh = centres[fresh_y] + random.normal(size=(6000, 24))
    groups, covered = np.repeat(np.arange(75), 14), []
    y, folds = groups % 3, groups // 3 % 10

    def predict(x, rows, new):
        means = np.stack([x[rows & (y == label)].mean(axis=0) for label in range(3)])
        return (new @ means.T - np.square(means).sum(axis=1) / 2).argmax(axis=1)

    for _ in range(400):
        shared = random.normal(size=(75, 24))[groups]
        x = centres[y] + 0.92 * shared + 0.39 * random.normal(size=shared.shape)
        correct = np.choose(folds, [predict(x, folds != k, x) for k in range(10)]) == y
        true = np.mean(predict(x, folds >= 0, fresh) == fresh_y)
        both = (rate(correct, groups, cross_validated=flag) for flag in (False, True))
        covered.append([one.low <= true <= one.high for one in both])
    plain, widened = np.mean(covered, axis=0)
    assert plain < 0.92 <= widened < 0.99
