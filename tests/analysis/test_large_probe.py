import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from lastlayer.analysis.heads.large_probe import descend, fit_discriminant
from lastlayer.cache import from_arrays
from lastlayer.study import Settings, fit_study, open_study
from lastlayer.study.settings import Splits


def lumpy(rows):
    """Sorted by class, unbalanced, and too far from Gaussian for a discriminant."""
    random = np.random.default_rng(0)
    y = np.sort(random.choice(8, rows, p=np.arange(1, 9) / 36))
    centres, spreads = random.normal(size=(8, 3, 12)), np.exp(random.normal(size=(8, 1)) / 2)
    x = centres[y, random.integers(3, size=rows)] + 0.6 * spreads[y] * random.normal(
        size=(rows, 12)
    )
    return np.maximum(x, 0).astype(np.float32) * np.arange(1, 13, dtype=np.float32), y


def test_a_few_passes_reach_scikit_learns_optimum():
    x, y = lumpy(40_000)
    x = x.astype(float)
    model = LogisticRegression(C=1 / (1e-3 * len(y)), class_weight="balanced", tol=1e-7)
    expected, start = model.fit(scale(x), y).predict_proba(scale(x)), fit_discriminant(x, y, 8)
    before, after = (
        np.abs(softmax(probe.logits(x), axis=1) - expected).max(axis=1).mean()
        for probe in (start.probe(1e-3), descend(start, x, y, 1e-3, 12).probe(1e-3))
    )
    assert after < 0.02 and before > 0.1


@pytest.mark.parametrize("rows", [12, 1000])  # the rows are whitened, or else the classes' weights
def test_the_gradient_equals_its_formula(rows):
    x, y = lumpy(1000)
    head, weights = fit_discriminant(x, y, 8), np.linspace(0, 1, rows, dtype=np.float32)
    x, y = x[:: len(x) // rows][:rows], y[:: len(y) // rows][:rows]
    z = np.column_stack([(x - head.centre) @ head.axes, np.ones(rows)])
    residual = softmax(z @ head.w.T, axis=1) - np.eye(8)[y]
    expected = np.einsum("i,ik,ij->kj", weights, residual, z)
    assert head.gradient(x, y, weights) == pytest.approx(expected, abs=1e-4)


def test_a_study_too_large_to_hold_still_learns_from_every_row(monkeypatch):
    cache, settings = from_arrays(*lumpy(30_000)), Settings(splits=Splits(near_copies=False))
    whole = fit_study(open_study(cache, settings))
    monkeypatch.setattr("lastlayer.analysis.core.data._MAX_PROBE_ROWS", 100)
    streamed = fit_study(open_study(cache, settings))
    assert streamed.head.fits.final_fit.penalty != whole.head.fits.final_fit.penalty
    assert streamed.final_fit.correct.mean() == pytest.approx(
        whole.final_fit.correct.mean(), abs=0.005
    )
