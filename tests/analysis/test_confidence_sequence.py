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
