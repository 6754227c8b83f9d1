import numpy as np
import pytest

from helpers import clusters
from lastlayer.analysis.checks.label_selection import uncertainty_herding


@pytest.mark.parametrize("seed", range(5))
def test_herding_is_the_naive_greedy_search(seed):
    rng = np.random.default_rng(seed)
    pool, labelled = rng.normal(3, size=(40, 6)), rng.normal(3, size=(seed, 6))
    uncertainty = rng.uniform(0.05, 1, 40)

    def unit(x):
        return (x - pool.mean(axis=0)) / np.linalg.norm(x - pool.mean(axis=0))

    def coverage(picks):
        chosen = [*labelled, *pool[picks]]
        nearest = [min(np.sum((unit(x) - unit(one)) ** 2) for one in chosen) for x in pool]
        return uncertainty @ np.exp(-np.array(nearest))

    picks = []
    for _ in range(5):
        left = [row for row in range(40) if row not in picks]
        picks.append(max(left, key=lambda row: coverage([*picks, row])))
    assert uncertainty_herding(pool, uncertainty, labelled, 5).tolist() == picks


def test_a_model_that_is_sure_of_everything_still_gets_one_of_each_cluster():
    x, y = clusters(classes=6, noise=0.3)
    picks = uncertainty_herding(x, np.zeros(len(x)), x[:0], 6)
    assert sorted(y[picks]) == list(range(6))


def test_equal_rows_are_each_picked_once():
    x = np.ones((5, 3))
    assert sorted(uncertainty_herding(x, np.ones(5), x[:1], 9)) == list(range(5))
