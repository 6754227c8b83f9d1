import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.metrics import brier_score_loss, log_loss

from lastlayer.analysis import calibration_error, expected_calibration_error, fit_temperature
from lastlayer.analysis.calibration.temperature import calibrate
from lastlayer.analysis.statistics.calibration_error import (
    brier_scores,
    debiased_calibration_error,
    reliability,
)
from lastlayer.analysis.statistics.selective import risk_coverage


def drawn(temperature, n=4000, classes=6, seed=0):
    random = np.random.default_rng(seed)
    logits = random.normal(size=(n, classes))
    return logits, (logits / temperature + random.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("scale", [3, 1e-4, 1e4])
def test_temperature_is_recovered_and_follows_the_logits_scale(scale):
    logits, labels = drawn(0.5)
    assert fit_temperature(logits, labels) == pytest.approx(0.5, abs=0.03)
    assert fit_temperature(scale * logits, labels) == pytest.approx(
        scale * fit_temperature(logits, labels)
    )


@pytest.mark.parametrize(("temperature", "n"), [(0.1, 300), (1, 40), (5, 3000)])
def test_temperature_minimises_the_nll(temperature, n):
    logits, labels = drawn(temperature, n)
    best = minimize_scalar(
        lambda t: log_loss(labels, softmax(logits / np.exp(t), axis=1), labels=range(6)), (-1, 0)
    )
    assert fit_temperature(logits, labels) == pytest.approx(np.exp(best.x), rel=1e-4)
    assert fit_temperature(logits.astype(np.float32), labels) == pytest.approx(
        np.exp(best.x), rel=1e-4
    )


@pytest.mark.parametrize(("pick", "most"), [(np.argmax, 11 / 12), (np.argmin, 1 / 6)])
def test_all_right_or_all_wrong_cannot_make_it_overconfident(pick, most):
    logits = 30 * drawn(1, n=10)[0]
    labels = pick(logits, axis=1)
    assert fit_temperature(logits, labels) == 1
    cautious = calibrate(logits, labels)
    assert not cautious.supported
    assert (
        softmax(logits / cautious.calibrator.temperature, axis=1).max(axis=1).mean() <= most + 0.01
    )


def test_mismatches_quote_both_sizes():
    with pytest.raises(ValueError, match=r"5 rows.*\(4,\)"):
        fit_temperature(np.zeros((5, 3)), np.zeros(4, int))
    with pytest.raises(ValueError, match="not probabilities"):
        expected_calibration_error(*drawn(1, 5))


def test_confidence_of_one_has_no_bin_of_its_own_and_bins_close_on_the_right():
    assert expected_calibration_error([[0.95, 0.05], [1, 0]], [0, 1]) == pytest.approx(0.475)
    assert reliability(np.array([0.6, 0.61]), np.array([True, True]), 10).bins.tolist() == [5, 6]


@pytest.mark.parametrize("bins", [1, 15, 40])
def test_errors_equal_their_formulas(bins):
    logits, labels = drawn(0.6, 500)
    p = softmax(logits, axis=1)
    confidence, right = p.max(axis=1), p.argmax(axis=1) == labels
    inside = [(confidence > b / bins) & (confidence <= (b + 1) / bins) for b in range(bins)]
    gaps = [(m.mean(), abs(right[m].mean() - confidence[m].mean())) for m in inside if m.any()]
    assert expected_calibration_error(p, labels, bins) == pytest.approx(
        sum(w * gap for w, gap in gaps)
    )
    assert reliability(confidence, right, bins).mce == pytest.approx(max(gap for _, gap in gaps))
    assert brier_scores(p, labels).mean() == pytest.approx(brier_score_loss(labels, p))


@pytest.mark.parametrize("true_error", [0, 0.1])
def test_interval_floor_and_debiased_error_by_simulation(true_error):
    random = np.random.default_rng(0)
    confidence = random.uniform(0.4, 1, 1500)
    outcomes = [random.random(1500) < confidence - true_error for _ in range(150)]
    found = [calibration_error(confidence, right) for right in outcomes]
    assert (
        np.mean([one.low <= true_error <= one.high for one in found]) >= 0.92
    )  # 95%, less this simulation's noise
    assert max(one.high - one.low for one in found) < 0.1
    assert np.mean([one.value for one in found]) == pytest.approx(
        true_error or found[0].floor, rel=0.1
    )
    debiased = [debiased_calibration_error(confidence, right) for right in outcomes]
    assert np.median(debiased) == pytest.approx(true_error, abs=0.006)


def test_risk_coverage_by_hand_and_with_ties():
    curve = risk_coverage(np.array([0.9, 0.5, 0.7]), np.array([True, True, False]))
    assert curve.accuracy == pytest.approx([1, 1 / 2, 2 / 3])
    assert (curve.aurc, curve.best_aurc) == pytest.approx(((1 / 2 + 1 / 3) / 3, 1 / 9))
    assert risk_coverage(np.ones(2), np.array([True, False])).aurc == 0.5
