import numpy as np
import pytest

from lastlayer.analysis.policy import conformal


def test_threshold_keeps_its_finite_sample_promise():
    draws = np.random.default_rng(0).normal(size=(4000, 20))
    accepted = [row[0] <= conformal.conformal_threshold(row[1:], 0.9).value for row in draws]
    assert np.mean(accepted) == pytest.approx(0.9, abs=0.015)


def test_too_few_rows_give_the_largest_score_and_its_true_level():
    assert conformal.conformal_threshold(np.arange(9.0), 0.98) == conformal.Threshold(8, 0.9, 9)
    assert conformal.rows_needed(0.98) == 49


def test_budget_threshold_is_the_loosest_within_the_budget():
    scores = np.arange(99, dtype=np.float32)
    assert 3.999 < conformal.budget_threshold(scores, 0.05).value < 4
    with pytest.raises(ValueError, match="needs 999 outside rows"):
        conformal.budget_threshold(scores, 0.001)


@pytest.mark.parametrize("threshold", [1.0, 0.3, 0.0])
def test_a_certain_answer_is_a_set_of_one(threshold):
    certain = np.array([[1.0, 0, 0]])
    assert conformal.lac_sets(certain, threshold).tolist() == [[True, False, False]]
    assert conformal.aps_sizes(certain, np.array([0.5]), 1.0).tolist() == [1]


def test_sets_cover_and_aps_sizes_equal_the_definition():
    random = np.random.default_rng(0)
    p, uniform = random.dirichlet(np.full(8, 0.4), 6000), random.random(6000)
    labels = (np.log(p) + random.gumbel(size=p.shape)).argmax(axis=1)
    lac = -conformal.conformal_threshold(-p[np.arange(3000), labels[:3000]], 0.9).value
    assert conformal.lac_sets(p, lac)[np.arange(6000), labels][3000:].mean() == pytest.approx(
        0.9, abs=0.02
    )
    scores = conformal.aps_scores(p, labels, uniform)
    assert (scores <= 0.9).mean() == pytest.approx(0.9, abs=0.02)
    naive = sum(conformal.aps_scores(p, np.full(6000, c), uniform) <= 0.9 for c in range(8))
    assert (conformal.aps_sizes(p, uniform, 0.9) == naive).all()
