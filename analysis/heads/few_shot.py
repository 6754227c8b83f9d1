"""Few-shot linear evaluation as in the ViT paper (Dosovitskiy et al., 2020)."""

import numpy as np

from ..core.arrays import Floats, Ints
from .linear import LinearHead
from .probe import standardiser

RIDGE_PENALTY = 1024.0


def fit_ridge(
    features: Floats, labels: Ints, classes: int, penalty: float = RIDGE_PENALTY
) -> LinearHead:
    """Minimise |X W + b - Y|^2 + penalty |W|^2: X standardised, Y in {-1, 1}, b unpenalised."""
    centre, scale = standardiser(features)
    x = (features - centre) / scale
    targets = np.where(labels[:, None] == np.arange(classes), 1, -1).astype(x.dtype)
    intercept = targets.mean(axis=0)
    targets -= intercept
    wide = len(x) < x.shape[1]  # solve whichever system is smaller
    gram = x @ x.T if wide else x.T @ x
    gram[np.diag_indices_from(gram)] += penalty
    solved = x.T @ np.linalg.solve(gram, targets) if wide else np.linalg.solve(gram, x.T @ targets)
    weight = solved.T / scale
    return LinearHead(weight, intercept - weight @ centre)
