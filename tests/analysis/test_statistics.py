import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from lastlayer.analysis import auroc, fisher_exact, holm, mcnemar_exact, wilson_interval
from lastlayer.analysis.statistics.intervals import difference, proportion, rate
from lastlayer.analysis.statistics.significance import detectable_paired, detectable_unpaired


def test_known_values():
    assert mcnemar_exact(2, 9) == pytest.approx(0.065, abs=5e-4)
    assert mcnemar_exact(0, 7) == pytest.approx(0.016, abs=5e-4)
    assert fisher_exact(5, 92, 2, 92) == pytest.approx(0.44, abs=5e-3)
    assert wilson_interval(2, 92) == pytest.approx((0.006, 0.076), abs=5e-4)


@pytest.mark.parametrize("seed", range(25))
def test_equal_to_scipy_and_statsmodels(seed):
    random = np.random.default_rng(seed)
    n, m = random.integers(1, 10 ** (1 + seed % 4), 2).tolist()
    a, b = int(random.integers(n + 1)), int(random.integers(m + 1))
    assert wilson_interval(a, n) == pytest.approx(proportion_confint(a, n, method="wilson"))
    assert mcnemar_exact(a, b) == pytest.approx(mcnemar([[0, a], [b, 0]]).pvalue)
    assert fisher_exact(a, n, b, m) == pytest.approx(
        stats.fisher_exact([[a, n - a], [b, m - b]]).pvalue
    )
    gap = difference(proportion(a, n), proportion(b, m))
    assert (gap.low, gap.high) == pytest.approx(
        confint_proportions_2indep(a, n, b, m, method="newcomb")
    )
    low, high = random.integers(0, 9, n), random.integers(2, 12, m)
    assert auroc(low, high).value == pytest.approx(roc_auc_score([0] * n + [1] * m, [*low, *high]))


def test_holm_equals_statsmodels():
    p = np.random.default_rng(0).random(12) ** 4
    assert holm(p) == pytest.approx(multipletests(p, method="holm")[1])


def test_no_rows_and_impossible_counts():
    assert rate([]) is None
    assert wilson_interval(0, 0) == (0, 1)
    with pytest.raises(ValueError, match="5 successes cannot come from 3"):
        wilson_interval(5, 3)


def test_auroc_interval_covers_and_never_collapses():
    random, truth = np.random.default_rng(0), stats.norm.cdf(1.5 / np.sqrt(2))
    found = [auroc(random.normal(size=80), random.normal(1.5, size=60)) for _ in range(400)]
    assert 0.92 < np.mean([one.low <= truth <= one.high for one in found]) < 0.98
    assert auroc(np.arange(3.0), np.arange(3.0) + 9).low < 0.5


def test_detectable_differences_are_found_four_times_in_five():
    random = np.random.default_rng(0)
    share = (1 + detectable_paired(100, 1000) * 1000 / 100) / 2
    wins = random.binomial(100, share, 3000)
    assert np.mean([mcnemar_exact(w, 100 - w) < 0.05 for w in wins]) == pytest.approx(0.8, abs=0.03)
    assert detectable_paired(5, 1000) is None
    half = detectable_unpaired(0.8, 900, 900) / 2
    pairs = zip(
        random.binomial(900, 0.8 + half, 500), random.binomial(900, 0.8 - half, 500), strict=True
    )
    assert np.mean([fisher_exact(a, 900, b, 900) < 0.05 for a, b in pairs]) == pytest.approx(
        0.8, abs=0.06
    )
