import itertools

import numpy as np
import pytest
from scipy import integrate, stats

from lastlayer.analysis.statistics.confidence_sequence import confidence_sequence


@pytest.mark.parametrize(("events", "n"), [(3, 12), (7, 140), (60, 100)])
def test_each_bound_is_where_the_mixture_of_likelihood_ratios_reaches_twenty(events, n):
    def evidence(rate, sign):
        def weighted_ratio(step):
            odds = rate / (1 - rate) * np.exp(sign * step)
            likelihoods = stats.binom.pmf(events, n, [odds / (1 + odds), rate])
            return likelihoods[0] / likelihoods[1] * stats.rayleigh.pdf(step, scale=1.2)

        return integrate.quad(weighted_ratio, 0, 12)[0]

    low, high = confidence_sequence(events, n)
    assert [evidence(low, 1), evidence(high, -1)] == pytest.approx([20, 20], rel=0.02)


@pytest.mark.parametrize("rate", [0.05, 0.3])
def test_a_look_after_every_draw_crosses_each_bound_in_at_most_one_run_of_twenty(rate):
    """Exact: the chance of each count is carried forward, and removed where a bound is wrong."""
    for is_wrong, side in ((lambda low: low > rate, 0), (lambda high: high < rate, 1)):
        chances = np.ones(1)
        for n in range(1, 151):
            chances = np.convolve(chances, [1 - rate, rate])
            for events in np.flatnonzero(chances)[:: 1 if side else -1]:
                if not is_wrong(confidence_sequence(int(events), n)[side]):
                    break
                chances[events] = 0
        assert 0.015 < 1 - chances.sum() <= 0.05


def test_no_draws_say_nothing_and_many_say_much():
    assert confidence_sequence(0, 0) == (0, 1)
    assert confidence_sequence(0, 30)[0] == 0 and confidence_sequence(30, 30)[1] == 1
    assert confidence_sequence(5_000, 100_000) == pytest.approx((0.05, 0.05), abs=0.005)
    with pytest.raises(ValueError, match="cannot come from"):
        confidence_sequence(2, 1)


@pytest.mark.parametrize(("events", "n", "population"), [(9, 30, 100), (40, 150, 400)])
def test_without_replacement_the_ratio_is_to_the_hypergeometric(events, n, population):
    def evidence(count, sign):
        def weighted(step):
            odds = count / (population - count) * np.exp(sign * step)
            return stats.binom.pmf(events, n, odds / (1 + odds)) * stats.rayleigh.pdf(step, 0, 1.2)

        return integrate.quad(weighted, 0, 12)[0] / stats.hypergeom.pmf(
            events, population, count, n
        )

    low, high = population * np.array(confidence_sequence(events, n, population - n))
    assert evidence(np.floor(low), 1) > 20 > evidence(np.ceil(low), 1)
    assert evidence(np.ceil(high), -1) > 20 > evidence(np.floor(high), -1)


@pytest.mark.parametrize(("count", "more_assumed"), [(6, 0), (25, 0), (25, 15)])
def test_drawing_a_whole_population_crosses_each_bound_in_at_most_one_run_of_twenty(
    count, more_assumed
):
    """Exact, as above. `more_assumed`: only an upper limit of the population's size is known."""
    population = 80
    rate = count / population
    for is_wrong, side in (
        (lambda low: low > rate + 1e-9, 0),
        (lambda high: high < rate - 1e-9, 1),
    ):
        chances = np.ones(1)
        for n in range(1, population + 1):
            of_an_event = ((count - np.arange(n)) / (population - n + 1)).clip(0, 1)
            chances = np.r_[chances * (1 - of_an_event), 0] + np.r_[0, chances * of_an_event]
            for events in np.flatnonzero(chances)[:: 1 if side else -1]:
                bounds = confidence_sequence(int(events), n, population - n + more_assumed)
                if not is_wrong(bounds[side]):
                    break
                chances[events] = 0
        assert 0.005 < 1 - chances.sum() <= 0.05


def test_bounds_are_exact_once_all_is_drawn_and_widen_with_what_is_unseen():
    assert confidence_sequence(21, 236, 0) == (21 / 236, 21 / 236)
    assert confidence_sequence(0, 0, 0) == (0, 1)
    for n in (1, 2, 5, 12, 60):
        for events in {0, 1, n // 3, n - 1, n}:
            unseen = 0, 1, 2, 5, 20, 200, 10**7, np.inf
            lows, highs = np.array([confidence_sequence(events, n, one) for one in unseen]).T
            assert np.diff(lows).max() < 1e-6 and np.diff(highs).min() > -1e-6
            assert (lows[-2], highs[-2]) == pytest.approx((lows[-1], highs[-1]), abs=1e-4)


def test_a_lower_bound_rises_with_an_event_and_falls_with_any_other_draw():
    """An audit relies on this where it assumes the worst of a photo that nobody could check."""
    for events, others, unseen in itertools.product((0, 1, 3, 20), (0, 1, 4, 50), (1, 9, 300)):
        low, n = confidence_sequence(events, events + others, unseen)[0], events + others + 1
        assert confidence_sequence(events, n, unseen)[0] <= low
        assert confidence_sequence(events + 1, n, unseen)[0] >= low
